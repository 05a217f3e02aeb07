"""Feature rows as messages that leave out their zeros. Every bit arrives as it was."""

import numpy as np
import torch
from torch import Tensor

_INTEGERS = {2: torch.int16, 4: torch.int32, 8: torch.int64}
_MAX_PACKED_SHARE = 0.5  # A smaller gain is not worth the time that packing takes.


def message_bytes(rows: Tensor) -> int:
    """Return the size of `pack(rows)`."""
    num_values = np.count_nonzero(rows.view(_INTEGERS[rows.itemsize]).numpy())
    size = int(num_values) * rows.itemsize + _mask_bytes(rows.numel())
    return size if size <= _MAX_PACKED_SHARE * rows.nbytes else rows.nbytes


def pack(rows: Tensor) -> Tensor:
    """Return uint8: the non-zero values and then a bit per entry, or else the rows as they are."""
    if message_bytes(rows) == rows.nbytes:
        return as_bytes(rows)
    entries = rows.view(_INTEGERS[rows.itemsize]).numpy().ravel()
    is_set = entries != 0
    return torch.from_numpy(np.concatenate([entries[is_set].view(np.uint8), np.packbits(is_set)]))


def unpack(message: Tensor, num_rows: int, like: Tensor) -> Tensor:
    """Return the rows of a message from `pack` or `as_bytes`, with the width and type of `like`."""
    shape, size = (num_rows, like.shape[1]), num_rows * like.shape[1]
    if len(message) == size * like.itemsize:
        return message.view(like.dtype).view(shape)
    values, mask = message.tensor_split([len(message) - _mask_bytes(size)])
    entries = torch.zeros(size, dtype=_INTEGERS[like.itemsize]).numpy()
    is_set = np.unpackbits(mask.numpy(), count=size).view(bool)
    entries[is_set] = values.numpy().view(entries.dtype)
    return torch.from_numpy(entries).view(like.dtype).view(shape)


def as_bytes(rows: Tensor) -> Tensor:
    return rows.view(-1).view(torch.uint8)


def _mask_bytes(num_entries: int) -> int:
    return -(-num_entries // 8)
