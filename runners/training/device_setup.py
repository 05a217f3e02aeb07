"""Choosing a worker's kernels and the precision of its products, before it computes anything."""

import platform
from dataclasses import replace

import torch

from runners.base import events
from runners.base.errors import UserError
from runners.context import Context
from runners.kernels.gpu.trial import Outcome, choose_kernels
from runners.settings.spec import RunSpec
from runners.tasks.table import task_for

_FIRST_CAPABILITY_WITH_TF32 = 8


def with_device_set_up(context: Context, for_training: bool) -> Context:
    """Return `context` with the outcome of each GPU kernel's trial."""
    device, wants_tf32 = context.topology.device, context.spec.dtype == "tfloat32"
    if wants_tf32 and for_training and not _has_tf32(device):
        raise UserError(
            "--dtype tfloat32 needs GPUs of compute capability 8.0 or more, and a worker on "
            f"{platform.node()} has none. Give --dtype float32."
        )
    if device.type == "cpu":
        return context
    _allow_tf32(False)
    outcomes = _try_kernels(context)
    _allow_tf32(wants_tf32)
    return replace(context, kernels=outcomes)


def _has_tf32(device: torch.device) -> bool:
    if device.type == "cpu":
        return False
    properties = torch.get_device_module(device).get_device_properties(device)
    return bool(properties.major >= _FIRST_CAPABILITY_WITH_TF32)


def _allow_tf32(is_allowed: bool) -> None:
    """Set both ways: cuDNN allows it by default, and NVIDIA's containers do so for cuBLAS."""
    torch.backends.cuda.matmul.allow_tf32 = is_allowed
    torch.backends.cudnn.allow_tf32 = is_allowed


def _needed_kernels(spec: RunSpec) -> list[str]:
    """Return the kernels that the run may launch. Each other would only take time to compile."""
    names = ["aggregation", "dropout", "activation", "cross_entropy"]
    if spec.model == "gat" or spec.model_source:
        names.append("attention")
    if spec.model_source:
        names.append("attention_v2")
    if spec.sampler == "sage":
        names.append("subsets")
    return names


def _try_kernels(context: Context) -> dict[str, Outcome]:
    topology, num_classes = context.topology, max(task_for(context).num_outputs, 1)
    names, width = _needed_kernels(context.spec), context.spec.n_hidden
    outcomes = choose_kernels(names, topology.device, context.dtype, width, num_classes)
    failed = {name: outcome["reason"] for name, outcome in outcomes.items() if outcome["failed"]}
    if failed and topology.rank == topology.leader:
        events.note(
            f"Warning: on {platform.node()}, torch's slower version replaces the Triton kernel for "
            f"{', '.join(failed)}: {next(iter(failed.values()))}. See docs/devices.md."
        )
    return outcomes
