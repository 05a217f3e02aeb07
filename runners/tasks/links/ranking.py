"""Recall@K and NDCG@K: each user's held-out items, ranked among all that are new to the user.

A candidate that scores as high as a held-out item, up to rounding, is ranked before it.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from runners.base.keys import make_key, shuffled
from runners.comm.topology import Topology
from runners.datasets.base.raw import TEST, VAL
from runners.datasets.links.stored import Links
from runners.graph.csr import Ids, Mask, as_ids
from runners.kernels.base.host import upload
from runners.settings.metrics import COLD, CUTOFFS, ERROR, WARM
from runners.tasks.base import Array, Scores
from runners.tasks.links.decoder import PairDecoder

CANDIDATES_AT_ONCE = 8192
MATRICES_PER_TILE = 4  # A tile of scores is this many times a decoder's piece.
MOST_PAIRS_IN_VALIDATION, FEWEST_USERS_IN_VALIDATION = 1 << 28, 2000
_GROUP, _ROUNDING_STEPS = 16, 8

Candidates = Iterator[tuple[Ids, Tensor]]
"""All targets and their rows, a block at a time."""


def ranked_users(links: Links, role: int) -> tuple[Ids, int]:
    """Return the users that a split ranks for, ascending, and how many have held-out items."""
    users = np.unique(_by_user(links, links.held_out[role].pairs)[0])
    most = max(MOST_PAIRS_IN_VALIDATION // len(links.targets), FEWEST_USERS_IN_VALIDATION)
    if role == VAL and len(users) > most:
        return np.sort(shuffled(users, make_key("ranked users"))[:most]), len(users)
    return users, len(users)


@dataclass(frozen=True)
class _Pairs:
    """Pairs of a local user's number and a vertex, ascending."""

    users: Array
    items: Ids

    @classmethod
    def of(cls, users: Ids, pairs: Ids) -> "_Pairs":
        first, second = pairs[:, np.isin(pairs[0], users)]
        codes = np.unique(np.searchsorted(users, first) << 32 | second)
        return cls(codes >> 32, as_ids(codes & 0xFFFFFFFF))

    def cells(
        self, column_of: Array, num_users: int, size: int, device: torch.device
    ) -> list[Tensor]:
        """Return for each block of `size` users [3, n]: the row, the column and the number of each
        pair whose item has a column."""
        found = np.flatnonzero(column_of[self.items] >= 0)
        users = self.users[found]
        cuts = np.searchsorted(users, range(size, num_users, size))
        cells = np.stack([users % size, column_of[self.items[found]], found])
        return list(upload(cells, device).tensor_split(cuts.tolist(), dim=1))


class Ranking:
    """A split's ranking, for the users that this worker owns. With one side, each vertex is both a
    user and an item."""

    def __init__(self, links: Links, role: int, owners: Ids, topology: Topology) -> None:
        self._topology, self._num_vertices = topology, len(owners)
        users = ranked_users(links, role)[0]
        self.users = users[owners[users] == topology.rank]
        earlier = [links.visible(), *([links.held_out[VAL].pairs] if role == TEST else [])]
        known = _by_user(links, np.concatenate(earlier, axis=1))
        self._known = _Pairs.of(self.users, np.c_[known, np.stack([self.users] * 2)])
        self._held_out = held = _Pairs.of(self.users, _by_user(links, links.held_out[role].pairs))
        self._is_cold = links.is_cold(np.stack([self.users[held.users], held.items]))

    @torch.no_grad()
    def scores(self, rows: Tensor, candidates: Candidates, decoder: PairDecoder) -> Scores:
        """`rows` are the users'. Wherever rows lie, they are scored on the device. Collective."""
        of_held_out, best_others = self._best(rows, candidates, decoder)
        users = self._held_out.users
        lowest_tie = of_held_out - _ROUNDING_STEPS * np.spacing(np.abs(of_held_out))
        num_ahead = sum(column[users] >= lowest_tie for column in best_others.T)
        scores: Scores = {}
        groups = {"": np.ones_like(self._is_cold), WARM: ~self._is_cold, COLD: self._is_cold}
        for prefix, is_member in groups.items():
            for name, (mean, error) in self._means(np.asarray(num_ahead), is_member).items():
                scores[prefix + name] = mean
                scores |= {} if prefix else {name + ERROR: error}
        return scores

    def _best(
        self, rows: Tensor, candidates: Candidates, decoder: PairDecoder
    ) -> tuple[Array, Array]:
        """Return the score of each held-out pair, and each user's best scores of other items."""
        device = self._topology.device
        size = max(MATRICES_PER_TILE * decoder.numbers_at_once // CANDIDATES_AT_ONCE, 1)
        of_held_out = rows.new_empty(len(self._held_out.users), device=device)
        best = rows.new_full((len(rows), max(CUTOFFS)), -torch.inf)
        column_of = np.full(self._num_vertices, -1)
        for ids, visiting in candidates:
            if not (len(ids) and len(rows)):
                continue
            column_of[ids] = np.arange(len(ids))
            blocks = zip(
                rows.split(size),
                best.split(size),
                self._held_out.cells(column_of, len(rows), size, device),
                self._known.cells(column_of, len(rows), size, device),
                strict=True,
            )
            column_of[ids], items = -1, upload(visiting, device)
            for users, best_so_far, held_out, known in blocks:
                scores = decoder.all_pairs(upload(users, device), items)
                of_held_out[held_out[2]] = scores[held_out[0], held_out[1]]
                scores[held_out[0], held_out[1]] = -torch.inf
                scores[known[0], known[1]] = -torch.inf
                contenders = [upload(best_so_far, device), *_contenders(scores, max(CUTOFFS))]
                best_so_far.copy_(torch.cat(contenders, 1).topk(max(CUTOFFS), sorted=False).values)
        return of_held_out.cpu().numpy(), best.cpu().numpy()

    def _means(self, num_ahead: Array, is_member: Mask) -> dict[str, tuple[float, float]]:
        """Return each metric's mean over the cluster's users, and its standard error, as if only
        the member pairs were held out. Nothing if there are none."""
        order = np.lexsort([num_ahead[is_member], self._held_out.users[is_member]])
        _, starts, users, counts = np.unique(
            self._held_out.users[is_member], True, return_inverse=True, return_counts=True
        )
        ranks = num_ahead[is_member][order] + np.arange(len(order)) - starts[users]
        ideal = np.cumsum(1 / np.log2(np.arange(max(CUTOFFS)) + 2))
        values = {}
        for k in CUTOFFS:
            values[f"recall-at-{k}"] = np.bincount(users, ranks < k) / counts
            gains = np.bincount(users, (ranks < k) / np.log2(ranks + 2))
            values[f"ndcg-at-{k}"] = gains / ideal[counts.clip(max=k) - 1]
        local = [[len(each), each.sum(), each @ each] for each in values.values()]
        sizes, totals, squares = np.sum(self._topology.all_gather(np.array(local).tolist()), 0).T
        if not sizes[0]:
            return {}
        means = totals / sizes
        errors = np.sqrt((squares / sizes - means**2).clip(0) / sizes)
        return dict(zip(values, zip(means.tolist(), errors.tolist(), strict=True), strict=True))


def _by_user(links: Links, pairs: Ids) -> Ids:
    return pairs if links.sides is not None else np.c_[pairs, pairs[::-1]]


def _contenders(scores: Tensor, count: int) -> list[Tensor]:
    """Return columns that hold each row's `count` highest scores.

    Those are all in the `count` groups with the highest maxima, which are much quicker to find.
    """
    num_groups = scores.shape[1] // _GROUP
    if num_groups <= count:
        return [scores]
    grouped = scores[:, : num_groups * _GROUP].unflatten(1, (_GROUP, num_groups))
    chosen = grouped.amax(1).topk(count, sorted=False).indices
    members = grouped.gather(2, chosen[:, None].expand(-1, _GROUP, -1))
    return [members.flatten(1), scores[:, num_groups * _GROUP :]]
