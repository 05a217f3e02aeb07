"""Setting up NCCL, and its transfers."""

import os
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from runners.base.errors import UserError, first_line


def configure(host_id: str | None) -> None:
    """Set NCCL's environment, before the first group is made. Ranks with different `host_id`s count
    as being on different hosts, so they talk over sockets, and may share a GPU."""
    os.environ.setdefault("TORCH_NCCL_HIGH_PRIORITY", "1")  # Transfers start ahead of arithmetic.
    if host_id is not None:
        os.environ.update(NCCL_HOSTID=host_id, NCCL_NET="Socket")


def new_group(device: torch.device, timeout: timedelta) -> Any:
    """Create a communicator of all ranks, with a stream of its own. Collective."""
    try:
        group = dist.new_group(backend="nccl", timeout=timeout)
        # Every rank must take part in a group's first operation; later ones may be pairwise.
        dist.all_reduce(torch.zeros(1, device=device), group=group)
    except RuntimeError as error:
        raise UserError(
            f"NCCL cannot connect the workers: {first_line(error)}. NCCL_DEBUG=INFO in `env` makes "
            "the logs say why, and --backend gloo trains without it."
        ) from None
    return group


def begin(sends: Mapping[int, Tensor], receives: Mapping[int, Tensor], group: Any) -> list[Any]:
    """Queue the transfers as one operation. A group runs its operations in order, and waiting for
    one holds up the current stream, not the host."""
    operations = [dist.P2POp(dist.irecv, tensor, peer, group) for peer, tensor in receives.items()]
    operations += [dist.P2POp(dist.isend, tensor, peer, group) for peer, tensor in sends.items()]
    return list(dist.batch_isend_irecv(operations))
