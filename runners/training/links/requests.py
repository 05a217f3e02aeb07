"""What `halograph predict` asks of a model of links: given pairs' scores, or the best new ones."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from runners.base.errors import UserError
from runners.datasets.base.columns import Chosen
from runners.formats.records import RunFiles
from runners.graph.csr import Ids, as_ids
from runners.kernels.base.host import upload
from runners.methods.context import Context
from runners.training.links.evaluation import PairEvaluator
from runners.training.links.table import PairTable
from runners.training.outputs import collected_rows, send_rows

ROWS_AT_ONCE, CANDIDATES_AT_ONCE = 512, 8192


def given_pairs(context: Context, files: RunFiles, name: str) -> Ids:
    """Return the pairs in rank 0's copy of the user's file `name`. Collective."""
    topology, dataset, spec = context.topology, context.dataset, context.spec
    content, problem = b"", None
    if topology.rank == 0:
        from runners.datasets.tables.pairs import read_pairs  # Imports pyarrow, which is slow.

        path, chosen = (
            files.pairs(name),
            Chosen(source=spec.source_column, target=spec.target_column),
        )
        try:
            content = read_pairs(path, dataset.id_texts, len(dataset.split), chosen).tobytes()
        except UserError as error:
            problem = str(error).replace(str(path), name).replace(path.name, name)
    if problem := topology.all_gather(problem)[0]:
        raise UserError(problem)
    return np.frombuffer(topology.broadcast_bytes(content), np.int32).reshape(2, -1)


def write_scores(
    files: RunFiles, context: Context, evaluator: PairEvaluator, logits: Tensor, pairs: Ids
) -> None:
    """Write the scores of `pairs`, in their order. Collective."""
    with PairTable.writing(files, context) as table:
        table.add(pairs, evaluator.score_pairs(logits, pairs))


def write_best_new(
    files: RunFiles, context: Context, evaluator: PairEvaluator, logits: Tensor, count: int
) -> None:
    """Write each vertex's `count` best new partners, by source and then by rank. Collective."""
    best = _best_new(context, evaluator, logits, count)
    view, packed = context.dataset.evaluation_views[1], torch.cat([own.double() for own in best], 1)
    if context.topology.rank != 0:
        send_rows(context, view, packed)
        return
    with PairTable.writing(files, context, ("rank",)) as table:
        for start, block in collected_rows(context, view, packed):
            scores, targets = np.hsplit(block, 2)
            order = np.lexsort([targets, -scores])
            scores, targets = (np.take_along_axis(own, order, 1) for own in (scores, targets))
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
    """Return the scores and ids of each own vertex's `count` best partners. Collective.

    Known edges, held-out ones too, and the vertex itself score -inf. Each block of scores is
    merged into the best so far and then dropped.
    """
    device, size = context.topology.device, len(context.dataset.split)
    own, known, count = upload(logits, device), _known(context, evaluator.targets), min(count, size)
    best_scores = own.new_full((len(own), count), -torch.inf)
    best_ids = torch.zeros(len(own), count, dtype=torch.int64, device=device)
    for ids, visiting in evaluator.visit(own, np.ones(size, bool), CANDIDATES_AT_ONCE):
        excluded, candidates = known[:, ids].tocsr(), upload(ids.astype(np.int64), device)
        for start in range(0, len(own), ROWS_AT_ONCE):
            rows = slice(start, start + ROWS_AT_ONCE)
            scores = evaluator.decoder.all_pairs(own[rows], visiting)
            places = (upload(at.astype(np.int64), device) for at in excluded[rows].nonzero())
            scores[tuple(places)] = -torch.inf
            scores, columns = scores.topk(min(count, len(ids)), sorted=False)
            best_scores[rows], chosen = torch.cat([best_scores[rows], scores], 1).topk(count)
            best_ids[rows] = torch.cat([best_ids[rows], candidates[columns]], 1).gather(1, chosen)
    return best_scores.cpu(), best_ids.cpu()


def _known(context: Context, own: Ids) -> sparse.csc_array:
    """Return a matrix with a row for each of `own`, which marks it and its known neighbours."""
    assert context.dataset.links is not None
    pairs, graph = context.dataset.links.known(), context.dataset.train.graph
    is_own = graph.mask(own)
    parts = [np.stack([own, own]), *(ends[:, is_own[ends[0]]] for ends in (pairs, pairs[::-1]))]
    sources, targets = np.concatenate(parts, axis=1)
    entries = np.ones(len(sources), bool), (np.searchsorted(own, sources), targets)
    return sparse.csc_array(entries, shape=(len(own), graph.num_vertices))
