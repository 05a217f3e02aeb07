"""Choosing a worker's device, and proving that torch can use it."""

import os

import torch

from runners.base.errors import UserError, first_line
from runners.machine.torch_builds import advice, driver_fault, visible_gpus

GPU_TYPE = "cuda"

_VISIBLE = "CUDA_VISIBLE_DEVICES"


class UnusableGpuError(Exception):
    """torch cannot compute on the GPU. The message is the cause, as a clause."""


def choose_device(wanted: str, in_sandbox: bool) -> torch.device:
    """Return the device for `--device wanted`. `auto` takes the CPU if the host shows no GPU, and
    in the sandbox if the GPU is unusable, since the launcher has warned of that."""
    if wanted == "cpu":
        return torch.device("cpu")
    try:
        # The sandbox's servers are one machine, so they take its GPUs in turn.
        return claim_gpu(int(os.environ.get("RANK" if in_sandbox else "LOCAL_RANK", 0)))
    except UnusableGpuError as error:
        if not in_sandbox and (fault := driver_fault()):
            raise UserError(
                f"nvidia-smi fails: {fault}. Mend the NVIDIA driver, often by a restart, or give "
                "--device cpu."
            ) from None
        if wanted == "auto" and (in_sandbox or not visible_gpus()):
            return torch.device("cpu")
        fix = advice(str(torch.__version__), torch.version.cuda, visible_gpus())
        raise UserError(f"torch cannot use a GPU: {error}. {fix}") from None


def claim_gpu(number: int) -> torch.device:
    """Select visible GPU `number`, modulo their count, and test it with a matrix product.

    A build without code for a GPU still finds it, so only an operation tells whether it works.
    """
    if uses_mig():  # CUDA shows a process only the first instance that it is given.
        names = os.environ[_VISIBLE].split(",")
        os.environ[_VISIBLE] = names[number % len(names)].strip()
        number = 0
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # Makes cuBLAS repeatable.
    module = torch.get_device_module(GPU_TYPE)
    try:
        module.init()
        device = torch.device(GPU_TYPE, number % module.device_count())
        module.set_device(device)
        ones = torch.ones(8, 8, device=device)
        total = (ones @ ones).sum().item()
    except Exception as error:  # Which kind depends on the build, the driver and the card.
        raise UnusableGpuError(first_line(error)) from None
    if total != 512:
        raise UnusableGpuError(f"a matrix product gave {total}, not 512")
    # Scattered sums, as in attention and users' models, then add in a fixed order too.
    torch.set_deterministic_debug_mode("warn")
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    return device


def uses_mig() -> bool:
    """Return whether the visible devices are MIG instances, which are slices of a GPU."""
    return os.environ.get(_VISIBLE, "").strip().startswith("MIG-")
