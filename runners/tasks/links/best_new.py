"""Each source's best new targets, for `predict --top-k`.

Sources go a block at a time: every worker ranks its own targets for the block, and rank 0 merges
and writes the results. So memory grows with neither the sources nor the file.
"""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from runners.base import events
from runners.comm.topology import Topology
from runners.formats.records import RunFiles
from runners.graph.csr import Ids, as_ids, where
from runners.kernels.base.host import upload
from runners.tasks.gathering import refuse_non_finite
from runners.tasks.links.evaluation import PairEvaluator
from runners.tasks.links.table import PairTable

SOURCES_AT_ONCE, CANDIDATES_AT_ONCE, _RESULTS_AT_ONCE = 512, 4096, 1 << 17

Best = tuple[Tensor, Tensor]
"""Scores and their targets, as [sources, count] in no order. A score of -inf means no target."""


def write_best_new(
    files: RunFiles, evaluator: PairEvaluator, outputs: Tensor, count: int, users: Ids | None = None
) -> None:
    """Write the `count` best new targets of the `users`, or of all sources, in their order and
    then by rank. Collective."""
    context, links = evaluator.context, evaluator.links
    topology, sources = context.topology, links.sources if users is None else users
    width, ranking = min(count, len(links.targets)), _LocalRanking(evaluator, outputs)
    size = min(SOURCES_AT_ONCE, max(_RESULTS_AT_ONCE // width, 1))
    progress, num_found = events.Progress.counting("Ranking for", "sources", len(sources)), []
    with PairTable.writing(files, context, ("rank",)) as table:
        for start in range(0, len(sources), size):
            block = sources[start : start + size]
            best = ranking.best(block, width)
            refuse_non_finite(topology, best[0].clamp(min=0).numpy())
            best = _merged_on_first_rank(topology, best)
            if topology.rank == 0:
                num_found.append(_add_lines(table, block, best))
                progress.update(start + len(block))
    if topology.rank == 0:
        _note_short_lists(np.concatenate(num_found), count)


class _LocalRanking:
    """Ranks the targets that this worker owns."""

    def __init__(self, evaluator: PairEvaluator, outputs: Tensor) -> None:
        context, graph = evaluator.context, evaluator.view.graph
        self._evaluator, self._outputs, self._topology = evaluator, outputs, context.topology
        fits = outputs.nbytes <= context.memory_budget // 2
        self._table = upload(outputs, self._topology.device) if fits else outputs
        rows = np.flatnonzero(graph.mask(evaluator.links.targets)[evaluator.vertices])
        self._targets = evaluator.vertices[rows]
        self._target_rows = upload(rows, self._table.device)
        self._known = _known(evaluator, self._targets)

    @torch.no_grad()
    def best(self, sources: Ids, count: int) -> Best:
        """Leave out each source itself, and its known edges of any split. Collective."""
        device, excluded = self._topology.device, self._known[sources].tocsc()
        rows = upload(self._rows_of(sources), device)
        nothing = rows.new_full((len(sources), count), -torch.inf)
        best = nothing, torch.zeros_like(nothing, dtype=torch.int32)
        for start in range(0, len(self._targets), CANDIDATES_AT_ONCE):
            tile = slice(start, start + CANDIDATES_AT_ONCE)
            candidates = upload(self._table.index_select(0, self._target_rows[tile]), device)
            scores = self._evaluator.decoder.all_pairs(rows, candidates)
            places = (upload(at.astype(np.int64), device) for at in excluded[:, tile].nonzero())
            scores[tuple(places)] = -torch.inf
            scores, columns = scores.topk(min(count, len(candidates)), sorted=False)
            best = _merged(best, (scores, upload(self._targets[tile], device)[columns]))
        return best[0].cpu(), best[1].cpu()

    def _rows_of(self, vertices: Ids) -> Tensor:
        """Return their rows on every worker. Collective."""
        topology, outputs = self._topology, self._outputs
        owners = self._evaluator.view.owners[vertices]
        places = {rank: where(owners == rank) for rank in topology.ranks}
        local = outputs[np.searchsorted(self._evaluator.vertices, vertices[places[topology.rank]])]
        peers = (rank for rank in topology.ranks if rank != topology.rank)
        others = {peer: outputs.new_empty(len(places[peer]), outputs.shape[1]) for peer in peers}
        topology.transfer(dict.fromkeys(others, local), others)
        rows = outputs.new_empty(len(vertices), outputs.shape[1])
        for rank, piece in {topology.rank: local, **others}.items():
            rows[places[rank]] = piece
        return rows


def _known(evaluator: PairEvaluator, targets: Ids) -> sparse.csr_array:
    """Return a matrix with a column for each of `targets`, which marks it and its partners."""
    graph, pairs = evaluator.view.graph, evaluator.links.known()
    is_wanted = graph.mask(targets)
    parts = [ends[:, is_wanted[ends[1]]] for ends in (pairs, pairs[::-1])]
    sources, ends = np.concatenate([np.stack([targets, targets]), *parts], axis=1)
    entries = np.ones(len(sources), bool), (sources, targets.searchsorted(ends).astype(np.int32))
    return sparse.csr_array(entries, shape=(graph.num_vertices, len(targets)))


def _merged(best: Best, more: Best) -> Best:
    scores, targets = (torch.cat(parts, 1) for parts in zip(best, more, strict=True))
    scores, chosen = scores.topk(best[0].shape[1], sorted=False)
    return scores, targets.gather(1, chosen)


def _merged_on_first_rank(topology: Topology, best: Best) -> Best:
    if topology.rank != 0:
        for part in best:
            topology.transfer({0: part.contiguous()}, {})
        return best
    arriving = torch.empty_like(best[0]), torch.empty_like(best[1])
    for rank in topology.ranks[1:]:
        for part in arriving:
            topology.transfer({}, {rank: part})
        best = _merged(best, arriving)
    return best


def _add_lines(table: PairTable, sources: Ids, best: Best) -> Ids:
    """Return how many lines each source got."""
    scores, targets = (part.numpy() for part in best)
    order = np.lexsort([targets, -scores])
    scores, targets = (np.take_along_axis(part, order, 1) for part in (scores, targets))
    rows, ranks = np.nonzero(scores > -np.inf)
    table.add(np.stack([sources[rows], targets[rows, ranks]]), scores[rows, ranks], ranks + 1)
    return as_ids(np.bincount(rows, minlength=len(sources)))


def _note_short_lists(num_found: Ids, count: int) -> None:
    if num_short := np.count_nonzero((num_found > 0) & (num_found < count)):
        events.note(f"Sources with fewer than {count:,} new targets, all listed: {num_short:,}.")
    if num_empty := np.count_nonzero(num_found == 0):
        events.note(f"Sources with no row, as they have an edge to every target: {num_empty:,}.")
