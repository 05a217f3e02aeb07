"""Drawing a subset for each row on a device, as `runners.sampling.neighbours` does on the host."""

import torch
from torch import Tensor

from runners.base.keys import keyed_hash


def draw_subsets(sizes: Tensor, streams: Tensor, count: int) -> Tensor:
    """Draw `count` distinct numbers below each of `sizes` by Floyd's algorithm, as [rows, count].

    A row's numbers follow from its entry of `streams`. If its size is at most `count`, they are
    0 to `count` - 1, of which the caller takes the first.
    """
    steps = torch.arange(count, device=sizes.device)
    lasts = sizes[:, None] - count + steps
    drawn: Tensor = (keyed_hash(steps, streams[:, None]) * (lasts + 1)) >> 32
    for step in range(1, count):
        is_taken = (drawn[:, :step] == drawn[:, step, None]).any(1)
        drawn[:, step] = torch.where(is_taken, lasts[:, step], drawn[:, step])
    return torch.where(sizes[:, None] > count, drawn, steps)
