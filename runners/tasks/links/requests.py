"""What `halograph predict` asks of a model of links: given pairs' scores, or the best new ones."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from torch import Tensor

from runners.base.errors import UserError
from runners.comm.topology import Topology
from runners.datasets.base.columns import Chosen
from runners.datasets.base.raw import TEST
from runners.datasets.base.texts import Texts
from runners.datasets.links.sides import Sides, source_first, within_a_side
from runners.formats.job import Job
from runners.formats.records import RunFiles
from runners.graph.csr import Ids, as_ids
from runners.tasks.base import Prediction, Scores
from runners.tasks.links.best_new import write_best_new
from runners.tasks.links.evaluation import PairEvaluator
from runners.tasks.links.table import PairTable
from runners.tasks.outputs import write_rows

_PAIRS_AT_ONCE = 1 << 19


class PairPrediction(Prediction):
    """Answers `--pairs` or `--top-k`. Without either, it scores the held-out edges again."""

    evaluator: PairEvaluator
    outputs_are_embeddings = True

    def __init__(self, evaluator: PairEvaluator, files: RunFiles, job: Job) -> None:
        self.evaluator, self.warnings, self._files, self._job = evaluator, [], files, job
        self._pairs = given_pairs(evaluator, files, job.pairs) if job.pairs else None
        self._users = given_users(evaluator, files, job.users) if job.users else None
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
            write_best_new(files, evaluator, outputs, job.top_k, self._users)
        else:
            evaluator.write(files, outputs)


def given_pairs(evaluator: PairEvaluator, files: RunFiles, name: str) -> Ids:
    """Return the pairs in rank 0's copy of the user's file `name`. Collective."""
    context = evaluator.context
    dataset, spec, sides = context.dataset, context.spec, evaluator.links.sides

    def read(path: Path) -> Ids:
        from runners.datasets.tables.pairs import read_pairs  # Imports pyarrow, which is slow.

        chosen = Chosen(source=spec.source_column, target=spec.target_column)
        members, ids, their_sides = _nameable(evaluator)
        return members[read_pairs(path, ids, len(members), chosen, their_sides, dataset.end_names)]

    pairs = _read_on_first_rank(context.topology, files, name, read).reshape(2, -1)
    if sides is not None and len(wrong := np.flatnonzero(within_a_side(pairs, sides))):
        raise UserError(
            f"{name}: pair {wrong[0] + 1:,} has both ends on one side, but the model has learnt "
            "only pairs of a source and a target. Delete it, or train with --sides 1."
        )
    return pairs


def given_users(evaluator: PairEvaluator, files: RunFiles, name: str) -> Ids:
    """Return the sources in rank 0's copy of the user's file `name`. Collective."""

    def read(path: Path) -> Ids:
        from runners.datasets.tables.pairs import vertices_by_id
        from runners.datasets.tables.users import read_users

        members, ids, sides = _nameable(evaluator)
        vertices = vertices_by_id(ids, len(members), sides)
        return members[read_users(path, vertices, sides, evaluator.context.dataset.end_names)]

    return _read_on_first_rank(evaluator.context.topology, files, name, read)


def _nameable(evaluator: PairEvaluator) -> tuple[Ids, Texts | None, Sides | None]:
    """Return the vertices that a file may name, their ids and their sides. A typed graph's other
    types may have the same ids."""
    dataset, links = evaluator.context.dataset, evaluator.links
    if dataset.schema is None or dataset.id_texts is None:
        return as_ids(np.arange(len(dataset.split))), dataset.id_texts, links.sides
    members = np.union1d(links.sources, links.targets)
    sides = None if links.sides is None else links.sides[members]
    return members, Texts.of(dataset.id_texts.take(members)), sides


def _read_on_first_rank(
    topology: Topology, files: RunFiles, name: str, read: Callable[[Path], Ids]
) -> Ids:
    content, problem, path = b"", None, files.pairs(name)
    if topology.rank == 0:
        try:
            content = read(path).tobytes()
        except UserError as error:
            problem = str(error).replace(str(path), name).replace(path.name, name)
    if problem := topology.all_gather(problem)[0]:
        raise UserError(problem)
    return np.frombuffer(topology.broadcast_bytes(content), np.int32)


def write_scores(files: RunFiles, evaluator: PairEvaluator, outputs: Tensor, pairs: Ids) -> None:
    """Write the scores of `pairs`, in their order. Collective."""
    sides = evaluator.links.sides
    with PairTable.writing(files, evaluator.context) as table:
        for start in range(0, pairs.shape[1], _PAIRS_AT_ONCE):
            piece = pairs[:, start : start + _PAIRS_AT_ONCE]
            turned = piece if sides is None else source_first(piece, sides)
            table.add(piece, evaluator.score_pairs(outputs, turned))
