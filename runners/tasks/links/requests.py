"""What `halograph predict` asks of a model of links: given pairs' scores, or the best new ones."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from runners.base.errors import UserError
from runners.base.exits import advising_on_memory
from runners.datasets.base.columns import Chosen
from runners.datasets.base.raw import TEST
from runners.datasets.links.sides import source_first, within_a_side
from runners.formats.job import Job
from runners.formats.records import RunFiles
from runners.graph.csr import CsrGraph, Ids, as_ids
from runners.kernels.base.host import upload
from runners.tasks.base import Prediction, Scores
from runners.tasks.links.evaluation import PairEvaluator
from runners.tasks.links.table import PairTable
from runners.tasks.outputs import collected_rows, send_rows, write_rows

ROWS_AT_ONCE, CANDIDATES_AT_ONCE = 512, 8192


class PairPrediction(Prediction):
    """Answers `--pairs` or `--top-k`. Without either, it scores the held-out edges again."""

    evaluator: PairEvaluator
    outputs_are_embeddings = True

    def __init__(self, evaluator: PairEvaluator, files: RunFiles, job: Job) -> None:
        self.evaluator, self.warnings, self._files, self._job = evaluator, [], files, job
        self._pairs = given_pairs(evaluator, files, job.pairs) if job.pairs else None
        self._has_request = self._pairs is not None or job.top_k is not None

    def scores(self, outputs: Tensor) -> tuple[str, Scores] | None:
        scores = None if self._has_request else self.evaluator.scores(outputs, TEST)
        return ("test", scores) if scores else None

    def write(self, outputs: Tensor) -> None:
        evaluator, files, job = self.evaluator, self._files, self._job
        if job.embeddings and self._has_request:  # Without one, they are written anyway.
            write_rows(files.embeddings, evaluator.context, evaluator.view, outputs)
        if self._pairs is not None:
            write_scores(files, evaluator, outputs, self._pairs)
        elif job.top_k is not None:
            advice = "Lower --top-k, or use more servers."
            with advising_on_memory("finding new neighbours", advice):
                write_best_new(files, evaluator, outputs, job.top_k)
        else:
            evaluator.write(files, outputs)


def given_pairs(evaluator: PairEvaluator, files: RunFiles, name: str) -> Ids:
    """Return the pairs in rank 0's copy of the user's file `name`. Collective."""
    context = evaluator.context
    topology, dataset, spec = context.topology, context.dataset, context.spec
    content, problem, sides = b"", None, evaluator.links.sides
    if topology.rank == 0:
        from runners.datasets.tables.pairs import read_pairs  # Imports pyarrow, which is slow.

        path = files.pairs(name)
        chosen = Chosen(source=spec.source_column, target=spec.target_column)
        try:
            content = read_pairs(
                path, dataset.id_texts, len(dataset.split), chosen, sides, dataset.end_names
            ).tobytes()
        except UserError as error:
            problem = str(error).replace(str(path), name).replace(path.name, name)
    if problem := topology.all_gather(problem)[0]:
        raise UserError(problem)
    pairs = np.frombuffer(topology.broadcast_bytes(content), np.int32).reshape(2, -1)
    if sides is not None and len(wrong := np.flatnonzero(within_a_side(pairs, sides))):
        raise UserError(
            f"{name}: pair {wrong[0] + 1:,} has both ends on one side, but the model has learnt "
            "only pairs of a source and a target. Delete it, or train with --sides 1."
        )
    return pairs


def write_scores(files: RunFiles, evaluator: PairEvaluator, outputs: Tensor, pairs: Ids) -> None:
    """Write the scores of `pairs`, in their order. Collective."""
    sides = evaluator.links.sides
    scores = evaluator.score_pairs(outputs, pairs if sides is None else source_first(pairs, sides))
    with PairTable.writing(files, evaluator.context) as table:
        table.add(pairs, scores)


def write_best_new(files: RunFiles, evaluator: PairEvaluator, outputs: Tensor, count: int) -> None:
    """Write each source's `count` best new targets, by source and then by rank. Collective."""
    context, view = evaluator.context, evaluator.view
    packed = torch.cat([part.double() for part in _best_new(evaluator, outputs, count)], 1)
    if context.topology.rank != 0:
        send_rows(context, view, packed)
        return
    with PairTable.writing(files, context, ("rank",)) as table:
        for start, block in collected_rows(context, view, packed):
            scores, targets = np.hsplit(block, 2)
            order = np.lexsort([targets, -scores])
            scores, targets = (np.take_along_axis(part, order, 1) for part in (scores, targets))
            rows, ranks = np.nonzero(scores > -np.inf)
            table.add(
                as_ids(np.stack([start + rows, targets[rows, ranks]])),
                scores[rows, ranks],
                ranks + 1,
            )


@torch.no_grad()
def _best_new(evaluator: PairEvaluator, outputs: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return the scores and ids of each local vertex's `count` best targets. Collective.

    Known edges, held-out ones too, and the vertex itself score -inf, as does all of a vertex that
    is no source. Each block of scores is merged into the best so far and then dropped.
    """
    context, links = evaluator.context, evaluator.links
    device, graph = context.topology.device, context.dataset.train.graph
    is_source, count = graph.mask(links.sources)[evaluator.vertices], min(count, len(links.targets))
    source_rows = torch.from_numpy(np.flatnonzero(is_source))
    local, sources = upload(outputs, device), upload(outputs[source_rows], device)
    known = _known(links.known(), evaluator.vertices[is_source], graph)
    best_scores = sources.new_full((len(sources), count), -torch.inf)
    best_ids = torch.zeros(len(sources), count, dtype=torch.int64, device=device)
    for ids, visiting in evaluator.visit(local, graph.mask(links.targets), CANDIDATES_AT_ONCE):
        excluded, candidates = known[:, ids].tocsr(), upload(ids.astype(np.int64), device)
        for start in range(0, len(sources) if len(ids) else 0, ROWS_AT_ONCE):
            rows = slice(start, start + ROWS_AT_ONCE)
            scores = evaluator.decoder.all_pairs(sources[rows], visiting)
            places = (upload(at.astype(np.int64), device) for at in excluded[rows].nonzero())
            scores[tuple(places)] = -torch.inf
            scores, columns = scores.topk(min(count, len(ids)), sorted=False)
            best_scores[rows], chosen = torch.cat([best_scores[rows], scores], 1).topk(count)
            best_ids[rows] = torch.cat([best_ids[rows], candidates[columns]], 1).gather(1, chosen)
    all_scores = outputs.new_full((len(outputs), count), -torch.inf)
    all_ids = torch.zeros(len(outputs), count, dtype=torch.int64)
    all_scores[source_rows], all_ids[source_rows] = best_scores.cpu(), best_ids.cpu()
    return all_scores, all_ids


def _known(pairs: Ids, vertices: Ids, graph: CsrGraph) -> sparse.csc_array:
    """Return a matrix with a row for each of `vertices`, which marks it and its partners."""
    is_wanted = graph.mask(vertices)
    parts = [ends[:, is_wanted[ends[0]]] for ends in (pairs, pairs[::-1])]
    sources, targets = np.concatenate([np.stack([vertices, vertices]), *parts], axis=1)
    entries = np.ones(len(sources), bool), (np.searchsorted(vertices, sources), targets)
    return sparse.csc_array(entries, shape=(len(vertices), graph.num_vertices))
