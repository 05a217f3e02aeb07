"""Checking each Triton kernel against its torch version, when a run starts.

Nothing is timed: the two versions round differently, so a race would decide a seed's losses.
"""

import os
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pkgutil import resolve_name
from typing import Any

import torch

from runners.base.errors import UserError, first_line
from runners.kernels.base.chosen import replacements
from runners.kernels.gpu.cases import CASES, Case, KernelCall, Sample

KERNELS_VARIABLE = "HALOGRAPH_KERNELS"

_CHECKED_ROWS = 37
_TOLERANCES = {torch.float64: 1e-11, torch.float32: 1e-4, torch.bfloat16: 3e-2}

Outcome = dict[str, Any]
"""Which version `ran`, "triton" or "torch", the `reason`, and whether the kernel `failed`."""


def choose_kernels(
    names: Iterable[str],
    device: torch.device,
    dtype: torch.dtype,
    hidden_width: int,
    num_classes: int,
) -> dict[str, Outcome]:
    """Enable those of the named Triton kernels that are correct here. Return the outcomes."""
    wanted = os.environ.get(KERNELS_VARIABLE) or "auto"
    if wanted not in ("auto", "triton", "torch"):
        raise UserError(f"{KERNELS_VARIABLE} is {wanted!r}. Set it to triton or torch.")
    replacements.clear()
    if wanted == "torch":
        return {name: _outcome("torch", f"{KERNELS_VARIABLE}=torch") for name in names}
    sample = Sample(device, dtype, hidden_width, num_classes, _CHECKED_ROWS)
    outcomes = {name: _try(CASES[name], sample) for name in names}
    for name, outcome in outcomes.items():
        if outcome["ran"] == "triton":
            replacements[CASES[name].torch_version] = _load(CASES[name])
    return outcomes


def _outcome(ran: str, reason: str, failed: bool = False) -> Outcome:
    return {"ran": ran, "reason": reason, "failed": failed}


@cache
def _try(case: Case, sample: Sample) -> Outcome:
    try:
        run = case.prepare(replace(sample))  # A copy starts its random numbers anew.
        _check(run, _load(case), case.torch_version, _TOLERANCES[sample.dtype])
    except Exception as error:  # Triton may be missing, lack a C compiler, or not know this GPU.
        _require_working(sample.device)
        return _outcome("torch", first_line(error), failed=True)
    return _outcome("triton", "it gives torch's results")


def _load(case: Case) -> Any:
    module, function = case.kernel.split(".")
    return resolve_name(f"{__package__}.{module}:{function}")


def _check(run: KernelCall, kernel: Any, torch_version: Any, tolerance: float) -> None:
    for ours, theirs in zip(run(kernel), run(torch_version), strict=True):
        actual, expected = ours.cpu().double(), theirs.cpu().double()
        error = float((actual - expected).norm() / expected.norm().clamp_min(0.01))
        if not error <= (tolerance if theirs.is_floating_point() else 0):
            raise ValueError(f"its result differs from torch's by {error:.2g}")


def _require_working(device: torch.device) -> None:
    """Raise if CUDA refuses all further work, as it does after an illegal memory access."""
    try:
        torch.get_device_module(device).synchronize(device)
    except RuntimeError as error:
        raise UserError(
            f"A Triton kernel failed on this GPU: {first_line(error)}. To train without them, add "
            f'"env": {{"{KERNELS_VARIABLE}": "torch"}} to configs.py, or export that variable.'
        ) from None
