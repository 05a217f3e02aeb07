"""`python -m runners.gpu_check operation|exchange`: one rank of `doctor`'s checks of the GPUs."""

import json
import math
import os
import sys
import threading
from typing import Any, NoReturn

import torch

from runners.base import events
from runners.base.errors import UserError, first_line
from runners.base.events import JOB_VARIABLE
from runners.comm.rendezvous import join, leave
from runners.comm.topology import Topology
from runners.machine.devices import UnusableGpuError, claim_gpu, uses_mig
from runners.planning.network import measure_rates

_PATIENCE_SECONDS = 90
_NUMBERS_PER_PEER = 1 << 12


def try_operation() -> dict[str, Any]:
    """On the GPU that a worker of this local rank would take."""
    number = int(os.environ["LOCAL_RANK"])
    answer = {"number": number, "torch": str(torch.__version__), "cuda": torch.version.cuda}
    try:
        device = claim_gpu(number)
        if device.index != number and not uses_mig():
            raise UnusableGpuError("torch finds fewer GPUs than nvidia-smi lists")
    except UnusableGpuError as error:
        return answer | {"error": str(error)}
    name = torch.get_device_module(device).get_device_properties(device).name
    return answer | {"error": None, "name": name}


def try_exchange(backend: str | None, in_sandbox: bool) -> dict[str, Any]:
    """Swap known numbers with every other worker, and measure the rates inside and across."""
    try:
        topology, _ = join("doctor", "cuda", backend, in_sandbox)
        if not all(topology.all_gather(_arrives_intact(topology))):
            raise UserError(f"{topology.backend} delivered wrong values between GPUs")
        measured = measure_rates(topology)
        leave()
    except (UserError, RuntimeError) as error:
        _answer({"error": str(error) if isinstance(error, UserError) else first_line(error)}, 1)
    rates = [8 * rate if math.isfinite(rate) else None for rate in measured]
    return {"error": None, "backend": topology.backend, "rates": rates}


def _arrives_intact(topology: Topology) -> bool:
    def message(sender: int, receiver: int) -> torch.Tensor:
        first = sender * len(topology.ranks) + receiver
        return torch.arange(first, first + _NUMBERS_PER_PEER, device=topology.device)

    peers = [peer for peer in topology.ranks if peer != topology.rank]
    sent = {peer: message(topology.rank, peer) for peer in peers}
    received = {peer: torch.zeros_like(sent[peer]) for peer in peers}
    topology.transfer(sent, received)
    return all(
        torch.equal(tensor, message(peer, topology.rank)) for peer, tensor in received.items()
    )


def _answer(answer: dict[str, Any], code: int = 0) -> NoReturn:
    events.emit("answer", answer=answer)
    os._exit(code)


if __name__ == "__main__":
    # NCCL and a wedged driver can hang where no time-out of torch's applies.
    hung = {"error": f"the {sys.argv[1]} did not finish in {_PATIENCE_SECONDS} s"}
    timer = threading.Timer(_PATIENCE_SECONDS, _answer, [hung, 1])
    timer.daemon = True
    timer.start()
    job = json.loads(os.environ[JOB_VARIABLE])
    _answer(try_operation() if sys.argv[1] == "operation" else try_exchange(**job))
