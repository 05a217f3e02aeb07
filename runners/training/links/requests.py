"""What `halograph predict` asks of a model of links: given pairs' scores, or the best new ones."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from runners.base.errors import UserError
from runners.datasets.base.columns import Chosen
from runners.datasets.links.sides import source_first, within_a_side
from runners.formats.records import RunFiles
from runners.graph.csr import Graph, Ids, as_ids
from runners.kernels.base.host import upload
from runners.methods.context import Context
from runners.training.links.evaluation import PairEvaluator
from runners.training.links.table import PairTable
from runners.training.outputs import collected_rows, send_rows

ROWS_AT_ONCE, CANDIDATES_AT_ONCE = 512, 8192


def given_pairs(context: Context, files: RunFiles, name: str) -> Ids:
    """Return the pairs in rank 0's copy of the user's file `name`. Collective."""
    topology, dataset, spec = context.topology, context.dataset, context.spec
    assert dataset.links is not None
    content, problem, sides = b"", None, dataset.links.sides
    if topology.rank == 0:
        from runners.datasets.tables.pairs import read_pairs  # Imports pyarrow, which is slow.

        path = files.pairs(name)
        chosen = Chosen(source=spec.source_column, target=spec.target_column)
        try:
            content = read_pairs(
                path, dataset.id_texts, len(dataset.split), chosen, sides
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


def write_scores(
    files: RunFiles, context: Context, evaluator: PairEvaluator, logits: Tensor, pairs: Ids
) -> None:
    """Write the scores of `pairs`, in their order. Collective."""
    assert context.dataset.links is not None
    sides = context.dataset.links.sides
    scores = evaluator.score_pairs(logits, pairs if sides is None else source_first(pairs, sides))
    with PairTable.writing(files, context) as table:
        table.add(pairs, scores)


def write_best_new(
    files: RunFiles, context: Context, evaluator: PairEvaluator, logits: Tensor, count: int
) -> None:
    """Write each source's `count` best new targets, by source and then by rank. Collective."""
    best = _best_new(context, evaluator, logits, count)
    view, packed = (
        context.dataset.evaluation_views[1],
        torch.cat([part.double() for part in best], 1),
    )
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
def _best_new(
    context: Context, evaluator: PairEvaluator, logits: Tensor, count: int
) -> tuple[Tensor, Tensor]:
    """Return the scores and ids of each local vertex's `count` best targets. Collective.

    Known edges, held-out ones too, and the vertex itself score -inf, as does all of a vertex that
    is no source. Each block of scores is merged into the best so far and then dropped.
    """
    device, links, graph = (
        context.topology.device,
        context.dataset.links,
        context.dataset.train.graph,
    )
    assert links is not None
    is_source, count = graph.mask(links.sources)[evaluator.targets], min(count, len(links.targets))
    source_rows = torch.from_numpy(np.flatnonzero(is_source))
    local, sources = upload(logits, device), upload(logits[source_rows], device)
    known = _known(links.known(), evaluator.targets[is_source], graph)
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
    all_scores = logits.new_full((len(logits), count), -torch.inf)
    all_ids = torch.zeros(len(logits), count, dtype=torch.int64)
    all_scores[source_rows], all_ids[source_rows] = best_scores.cpu(), best_ids.cpu()
    return all_scores, all_ids


def _known(pairs: Ids, vertices: Ids, graph: Graph) -> sparse.csc_array:
    """Return a matrix with a row for each of `vertices`, which marks it and its partners."""
    is_wanted = graph.mask(vertices)
    parts = [ends[:, is_wanted[ends[0]]] for ends in (pairs, pairs[::-1])]
    sources, targets = np.concatenate([np.stack([vertices, vertices]), *parts], axis=1)
    entries = np.ones(len(sources), bool), (np.searchsorted(vertices, sources), targets)
    return sparse.csc_array(entries, shape=(len(vertices), graph.num_vertices))
