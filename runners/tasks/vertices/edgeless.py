"""A model of a vertex's own features, trained across the cluster with the task's loss."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from scipy import sparse

from runners.base.keys import make_key, shuffled
from runners.comm.reduce import sum_over
from runners.context import Context
from runners.datasets.base.raw import TRAIN
from runners.datasets.loaded import View
from runners.graph.csr import Ids, where
from runners.step.optimizer import FlatAdam
from runners.step.schedule import DECAYS
from runners.tasks.base import Array
from runners.tasks.vertices.labelling import Labelling

BATCH_SIZE, _NUM_BATCHES_FOR_SCALING, _MAX_BYTES_HELD = 1024, 16, 128 << 20
_NUM_STEPS, _STEPS_PER_CANDIDATE = 100, 10
_RATE, _RATE_WITH_HIDDEN = 0.1, 0.05
_HIDDEN_WIDTH, _MAX_FEATURES_FOR_HIDDEN = 64, 256
_COPIES_OF_WEIGHTS, _COPIES_OF_BATCH = 14, 3
_MIN_RELATIVE_VARIANCE, _GRADIENT_DECIMALS = 1e-12, 9


def hidden_widths(num_features: int) -> tuple[int, ...]:
    """Return the widths worth trying. On many features a hidden layer is dear and adds little."""
    return (0, _HIDDEN_WIDTH) if num_features <= _MAX_FEATURES_FOR_HIDDEN else (0,)


def needed_bytes(context: Context, num_outputs: int) -> int:
    """Return what a model takes of the host's memory, which does not grow with the graph."""
    features = context.dataset.features
    num_weights = features.width * (num_outputs + hidden_widths(features.width)[-1])
    batch = 0 if features.is_sparse else BATCH_SIZE * features.width
    return 8 * (_COPIES_OF_WEIGHTS * num_weights + _COPIES_OF_BATCH * batch)


class EdgelessModel:
    """Computes x·W + b + relu(x·A + c)·B. With no hidden units that is logistic regression.

    The L2 penalty is scikit-learn's default for that. Workers read only the rows that they own in
    `view`, and send only sums. The steps and their batches are bounded, and do not depend on the
    cluster. All but `outputs` is collective.
    """

    def __init__(
        self, context: Context, labelling: Labelling, view: View, constant: Array, num_hidden: int
    ) -> None:
        """`constant` is the best output for a vertex of which nothing is known."""
        self._context, self._labelling, self._view = context, labelling, view
        self._constant, self._num_hidden = constant, num_hidden
        self._order = shuffled(where(context.dataset.split == TRAIN), make_key("edgeless"))
        self._num_batches = -(-len(self._order) // BATCH_SIZE)
        num_bytes = len(context.owned(view, TRAIN)) * context.dataset.features.width * 8
        room = context.memory_budget - needed_bytes(context, len(constant))
        fits = num_bytes <= min(_MAX_BYTES_HELD, room // 2)
        self._batch = lru_cache(self._num_batches if fits else 0)(self._read_batch)
        self._means, self._factors = self._scaling()

    def fit(self) -> Iterator[Array]:
        """Train with Adam, and every few steps yield the flat weights."""
        holder = torch.nn.ParameterList([torch.from_numpy(self._initial_weights())])
        optimizer = FlatAdam(holder, 0, weight_decay=0)
        weights, rate = optimizer.weights.numpy(), _RATE_WITH_HIDDEN if self._num_hidden else _RATE
        for step in range(_NUM_STEPS):
            gradient = self._gradient(weights, *self._batch(step % self._num_batches))
            # Adam magnifies a gradient that is only rounding, which depends on the cluster's shape.
            optimizer.gradients.numpy()[:] = gradient.round(_GRADIENT_DECIMALS)
            optimizer.lr = rate * DECAYS["cosine"](step / _NUM_STEPS)
            optimizer.step()
            if (step + 1) % _STEPS_PER_CANDIDATE == 0:
                yield weights.copy()

    def outputs(self, vertices: Ids, weights: Array) -> Array:
        """Return the outputs of `vertices`, which this worker owns."""
        pieces = np.array_split(vertices, len(vertices) // BATCH_SIZE + 1)
        outputs = (self._forward(weights, self._rows(piece))[0] for piece in pieces)
        return np.concatenate([piece.astype(np.float32) for piece in outputs])

    def _parts(self, flat: Array) -> tuple[Array, Array, Array]:
        """View `flat` as [W A] for scaled features, [b c], and B."""
        num_features, num_outputs = len(self._means), len(self._constant)
        width = num_outputs + self._num_hidden
        slopes, biases, top = np.split(flat, [num_features * width, (num_features + 1) * width])
        return slopes.reshape(-1, width), biases, top.reshape(-1, num_outputs)

    def _initial_weights(self) -> Array:
        num_features, num_outputs = len(self._means), len(self._constant)
        size = (num_features + 1) * (num_outputs + self._num_hidden)
        weights = np.zeros(size + self._num_hidden * num_outputs)
        slopes, biases, _ = self._parts(weights)
        drawn = np.random.default_rng(0).uniform(-2, 2, (num_features + 1, self._num_hidden))
        drawn /= np.sqrt(num_features + 1)
        slopes[:, num_outputs:], biases[:] = drawn[:-1], np.r_[self._constant, drawn[-1]]
        return weights

    def _forward(self, weights: Array, rows: Any) -> tuple[Array, Array]:
        """Return the outputs and the hidden units."""
        slopes, biases, top = self._parts(weights)
        slopes = slopes * self._factors[:, None]  # Scaling the rows would make sparse ones dense.
        sums = rows @ slopes + (biases - self._means @ slopes)
        hidden = sums[:, top.shape[1] :].clip(0)
        return sums[:, : top.shape[1]] + hidden @ top, hidden

    def _gradient(self, weights: Array, rows: Any, targets: torch.Tensor, count: int) -> Array:
        slopes, _, top = self._parts(weights)
        values, hidden = self._forward(weights, rows)
        outputs = torch.from_numpy(values).requires_grad_()
        errors = torch.autograd.grad(self._labelling.loss(outputs, targets, count), outputs)[
            0
        ].numpy()
        below = np.hstack([errors, (errors @ top.T) * (hidden > 0)])
        local = (below.T @ rows).T, below.sum(axis=0), hidden.T @ errors
        total = self._summed(np.concatenate([part.ravel() for part in local]))
        of_slopes, of_biases, of_top = self._parts(total)
        num_terms = len(self._order) * self._labelling.num_terms_per_vertex
        of_slopes -= np.outer(self._means, of_biases)
        of_slopes[:] = of_slopes * self._factors[:, None] + slopes / num_terms
        of_top += top / num_terms
        return total

    def _scaling(self) -> tuple[Array, Array]:
        """Return each feature's mean and factor, from the first batches.

        A feature without zeros gets variance 1. A rare 0/1 feature, such as a word, keeps its size.
        """
        sums, total = np.zeros((3, self._context.dataset.features.width)), 0
        for number in range(min(self._num_batches, _NUM_BATCHES_FOR_SCALING)):
            rows, _, count = self._batch(number)
            sums += [term.sum(axis=0) for term in (rows, rows * rows, rows != 0)]
            total += count
        means, squares, densities = self._summed(sums) / total
        variances = squares - means**2
        varies = variances > _MIN_RELATIVE_VARIANCE * squares
        return means, np.sqrt(densities / np.where(varies, variances, np.inf))

    def _read_batch(self, number: int) -> tuple[Any, torch.Tensor, int]:
        """Return this worker's rows and targets of a batch, and the size of the whole batch."""
        context, batch = self._context, self._order[number :: self._num_batches]
        local = np.sort(batch[self._view.owners[batch] == context.topology.rank])
        targets = torch.from_numpy(self._labelling.as_targets(context.dataset.labels[local]))
        return self._rows(local), targets, len(batch)

    def _rows(self, vertices: Ids) -> Array | sparse.csr_array:
        features = self._context.dataset.features
        rows = features.sparse_rows(vertices) if features.is_sparse else features.rows(vertices)
        features.release()
        return rows.astype(np.float64)

    def _summed(self, values: Array) -> Array:
        total, topology = np.ascontiguousarray(values, np.float64), self._context.topology
        sum_over(topology.ranks, torch.from_numpy(total).view(-1), topology)
        return total
