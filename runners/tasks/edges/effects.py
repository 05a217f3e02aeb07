"""A number for each source and each target, such as how high a user rates and an item is rated.

On a graph without features these explain most of an edge's target, and a network estimates them
badly: it learns the vertices with one edge by heart before it knows those with many. So they are
fitted first, as crossed random effects, and the network learns what is left.
"""

import hashlib
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from runners.datasets.loaded import Dataset
from runners.graph.csr import Ids
from runners.tasks.base import Array

_NUM_ROUNDS = 30
_PENALTIES = 1e-6, 1e9


def fit_effects(groups: list[Array], values: Array) -> tuple[list[Array], list[float]]:
    """Return an effect for each number in each of `groups`, and the ridge penalty of each kind.

    A penalty is the variance of the noise over that of the effects, by MacKay's (1992) updates.
    """
    counts = [np.bincount(members) for members in groups]
    effects, penalties = [np.zeros(len(each)) for each in counts], [1.0] * len(groups)
    residuals, freedoms = values.astype(np.float64), [0.0] * len(groups)
    for round_ in range(_NUM_ROUNDS):
        noise = float(residuals @ residuals) / max(len(values) - sum(freedoms), 1)
        for kind, members in enumerate(groups):
            if round_:
                spread = float(effects[kind] @ effects[kind]) / freedoms[kind]
                penalties[kind] = float(np.clip(noise / max(spread, 1e-300), *_PENALTIES))
            residuals += effects[kind][members]
            effects[kind] = np.bincount(members, residuals) / (counts[kind] + penalties[kind])
            residuals -= effects[kind][members]
            freedoms[kind] = float((counts[kind] / (counts[kind] + penalties[kind])).sum())
    return effects, penalties


class Effects(nn.Module):
    """They are stored with the weights, under a hash of each id, so new tables find theirs."""

    keys: Tensor
    values: Tensor
    """A row for each of the ascending `keys`, and then one of zeros."""

    def __init__(self, num_outputs: int) -> None:
        super().__init__()
        self.register_buffer("keys", torch.empty(0, dtype=torch.int64))
        self.register_buffer("values", torch.zeros(1, num_outputs))
        self.register_load_state_dict_pre_hook(_take_sizes)
        self._found: Array | None = None

    def fit(self, dataset: Dataset, ends: Ids, targets: Array) -> None:
        """Fit each column of the standardised `targets` on the edges where it is known."""
        keys = _keys(dataset)
        distinct, places = np.unique(np.take_along_axis(keys, ends, 1), return_inverse=True)
        places, values = places.reshape(ends.shape), np.zeros((len(distinct) + 1, targets.shape[1]))
        for column in np.flatnonzero(~np.isnan(targets).all(axis=0)):
            known = ~np.isnan(targets[:, column])
            for effects in fit_effects(list(places[:, known]), targets[known, column])[0]:
                values[: len(effects), column] += effects
        self.keys, self.values = torch.from_numpy(distinct), torch.from_numpy(values).float()

    def of_edges(self, dataset: Dataset, ends: Ids) -> Array:
        """Return the sum of both ends' effects."""
        of_sources, of_targets = self.of_vertices(dataset)
        return np.asarray(of_sources[ends[0]] + of_targets[ends[1]])

    def of_vertices(self, dataset: Dataset) -> Array:
        """Return [2, vertices, outputs]. A vertex that training did not have has no effects."""
        if self._found is None:
            keys, known = _keys(dataset), self.keys.cpu().numpy()
            rows = np.where(np.isin(keys, known), np.searchsorted(known, keys), len(known))
            self._found = self.values.cpu().numpy()[rows]
        return self._found


def _take_sizes(module: nn.Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
    for name, buffer in module.named_buffers():
        if prefix + name in state:
            setattr(module, name, buffer.new_empty(state[prefix + name].shape))


def _keys(dataset: Dataset) -> Array:
    """Return [2, vertices]: each vertex's key as a source, and as a target."""
    schema, texts, vertices = dataset.schema, dataset.id_texts, np.arange(len(dataset.split))
    assert schema is not None
    numbers = vertices - schema.starts[schema.type_of(vertices)]
    if texts is not None:
        digests = (hashlib.blake2b(name.encode(), digest_size=8) for name in texts.strings())
        numbers = np.frombuffer(b"".join(each.digest() for each in digests), "<i8")
    return np.stack([numbers << 1, numbers << 1 | 1])
