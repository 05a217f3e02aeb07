"""`--metric FILE:FUNCTION`: a score of a whole split's outputs, which rank 0 gathers."""

import math

import numpy as np
import torch

from runners.base.errors import UserError
from runners.context import Context
from runners.datasets.base.raw import VAL
from runners.graph.csr import where
from runners.settings.metrics import USER_METRIC
from runners.tasks.base import Array, Scores
from runners.tasks.vertices.labelling import Labelling
from runners.tasks.vertices.user_loss import varied_labels
from runners.user_code.functions import UserFunction

_ADVICE = "A metric is called as metric(outputs, labels), and returns one number."
_NUM_TRIED = 1024


class UserMetric:
    """Does nothing in a run without one."""

    def __init__(self, context: Context, labelling: Labelling) -> None:
        self._context, self._labelling, spec = context, labelling, context.spec
        self._function = None
        if spec.metric_source:
            self._function = UserFunction("metric", spec.metric, spec.metric_source, _ADVICE)

    def refuse_an_error(self) -> None:
        """Refuse a function that is lower for right answers: it would pick the worst epoch."""
        dataset = self._context.dataset
        if self._function is None or not (dataset.split == VAL).any():
            return
        labels = varied_labels(dataset.labels[dataset.split == VAL], _NUM_TRIED)
        if (right := self._labelling.right_outputs(labels)) is None:
            return
        if self._score(right, labels) < self._score(np.roll(right, 1, axis=0), labels):
            raise UserError(
                f"{self._function.name} is lower for right answers than for wrong ones, but the "
                "best epoch is that of the highest score. Return its negative."
            )

    def scores(self, owners: Array, role: int, outputs: Array) -> Scores:
        """Score a split. `outputs` are of this worker's vertices in it, ascending. Collective."""
        topology, dataset = self._context.topology, self._context.dataset
        if self._function is None:
            return {}
        local, score = torch.from_numpy(np.array(outputs, order="C")), math.nan
        if topology.rank != 0:
            topology.transfer({0: local}, {})
        elif len(vertices := where((dataset.split == role) & (owners >= 0))):
            holders = owners[vertices]
            counts = np.bincount(holders, minlength=len(topology.ranks)).tolist()
            others = {r: local.new_empty(counts[r], local.shape[1]) for r in topology.ranks[1:]}
            topology.transfer({}, others)
            rows = np.empty((len(vertices), outputs.shape[1]), outputs.dtype)
            rows[np.argsort(holders, kind="stable")] = torch.cat([local, *others.values()]).numpy()
            score = self._score(rows, dataset.labels[vertices])
        return {USER_METRIC: topology.all_gather(score if math.isfinite(score) else None)[0]}

    def _score(self, outputs: Array, labels: Array) -> float:
        assert self._function is not None
        given = self._labelling.for_user(torch.from_numpy(outputs), torch.from_numpy(labels.copy()))
        score = self._function(*given)
        with self._function.errors():
            return float(score)
