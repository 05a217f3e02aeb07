"""A worker's peak memory in a run that is not offloaded."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from runners.blocks import counts as c
from runners.blocks.counts import Counts
from runners.blocks.typed_edges import typed_bytes_per_edge
from runners.methods.workload import Schedule, Workload
from runners.models.size import COPIES_OF_WEIGHTS
from runners.planning.probe import PerLayer, Shapes
from runners.settings.spec import RunSpec
from runners.step.buckets import layer_bytes
from runners.step.recomputation import segments
from runners.tasks.base import ExtraRows

# Temporary matrices of a layer: per row that it computes, and per row that it exchanges.
_PASSING_PER_ROW, _PASSING_PER_HALO_ROW = 6, 3
_BYTES_PER_EDGE = 8  # An int32 in the adjacency and one in its transpose.
_SORTING_BYTES_PER_EDGE = 32  # While one block's edges are transposed, and sorted by relation.
_BYTES_PER_ROW = 48  # Ids, degrees, scales and offsets.
_COPIES_OF_OUTPUTS = 3  # On the host, of the scored rows, and in the order of the classes.
_MOST_VALIDATION_BLOCKS = 4  # Its layers share a block once they reach no new row.


@dataclass(frozen=True)
class EvaluationLoad:
    counts: Counts
    """[workers, columns], of a layer that computes every vertex."""
    num_outputs: int
    scoring_bytes: int
    """What the task's evaluator takes of the same memory."""


class ResidentMemory:
    """Its tables have a row per layer and a column per worker."""

    def __init__(
        self,
        spec: RunSpec,
        work: Workload,
        schedule: Schedule,
        shapes: Shapes,
        counts: Counts,
        extra_rows: Sequence[ExtraRows],
        widths: PerLayer,
    ) -> None:
        """`counts` leave out the layers that a worker does not run. Rows travel at `widths`."""
        self._spec, self._context, self._model = spec, work.context, work.model
        self._num_servers = len(work.grid.workers)
        self._schedule, self._shapes, self._counts = schedule, shapes, counts
        self._extra_rows, self._widths = extra_rows, widths
        self._segments = segments(len(counts), bool(spec.recompute))
        self._row_bytes = widths * work.context.dtype.itemsize
        self._hidden_row_bytes = work.model.carried_width * work.context.dtype.itemsize
        self._is_typed = work.context.dataset.schema is not None and work.model.is_layered

    def peak(self, evaluation: EvaluationLoad | None) -> NDArray[np.int64]:
        """Return each worker's peak bytes, not counting the interpreter.

        Checkpoints, files and baselines go in blocks, within what a step needs.
        """
        held, passing = self._held_bytes(), self._activation_bytes()
        if evaluation is not None:
            layout, evaluating = self._evaluation_bytes(evaluation)
            held, passing = held + layout, np.maximum(passing, evaluating)
        return np.asarray(held + passing, dtype=np.int64)

    def _activation_bytes(self) -> PerLayer:
        """Return what each worker holds at the peak of a step, beyond `_held_bytes`."""
        schedule, kept_per = self._schedule, self._shapes.kept
        rows_in, rows_out, halo = self._column(c.ROWS_IN), self._column(c.ROWS_OUT), self._halo()
        sent_row = self._row_bytes[:, None]
        on_edges = kept_per[:, 2:] * self._column(c.EDGES)
        kept = kept_per[:, :1] * rows_in + kept_per[:, 1:2] * rows_out + on_edges
        kept += schedule.num_history_copies * (rows_in + halo) * sent_row
        # A model that reads its neighbours' rows needs them again in backward.
        kept += (schedule.num_halo_copies + self._model.gathers_rows) * halo * sent_row

        if schedule.num_history_copies:  # Its rows are summed before they are narrowed.
            kept += (self._widths > self._shapes.widths)[:, None] * rows_out * sent_row
        # The probe drops features as they are stored.
        made_dense = self._feature_bytes() - self._stored_feature_bytes()
        kept[0] += self._model.drops_features * made_dense * rows_in[0]

        largest_segment = np.max([kept[layers].sum(0) for layers in self._segments], axis=0)
        segment_inputs = sum(rows_in[layers.start] for layers in self._segments[1:])
        passing = _PASSING_PER_ROW * rows_in * self._hidden_row_bytes + 2 * on_edges
        passing += _PASSING_PER_HALO_ROW * halo * sent_row
        passing += self._is_typed * _SORTING_BYTES_PER_EDGE * self._column(c.EDGES)
        # Copies of the input that no layer keeps: scaled, or joined to embeddings and as gradients.
        passing[0] += self._input_copies() * self._feature_bytes() * rows_in[0]
        total = largest_segment + segment_inputs * self._hidden_row_bytes + passing.max(0)
        return np.asarray(total)

    def _evaluation_bytes(self, load: EvaluationLoad) -> tuple[PerLayer, PerLayer]:
        """Return what stays laid out between validations, and what each takes besides."""
        counts, model, feature_row = load.counts, self._model, self._stored_feature_bytes()
        rows, halo = counts[:, c.ROWS_IN], counts[:, c.BORROWED] + counts[:, c.RECEIVED]
        # With no backward pass, an adjacency has no transpose.
        edge_bytes = _BYTES_PER_EDGE / 2 + self._typed_edge_bytes(has_backward=False)
        block = edge_bytes * counts[:, c.EDGES] + _BYTES_PER_ROW * (rows + halo)
        layout = rows * feature_row + min(model.num_layers, _MOST_VALIDATION_BLOCKS) * block
        sent_row = self._shapes.widths.max() * self._context.dtype.itemsize
        computing = rows * (_PASSING_PER_ROW * self._hidden_row_bytes)
        computing = computing + _PASSING_PER_HALO_ROW * halo * sent_row
        computing += self._input_copies() * feature_row * rows
        outputs = rows * load.num_outputs * self._context.weight_type.itemsize
        scoring = _COPIES_OF_OUTPUTS * outputs + load.scoring_bytes
        return layout, outputs + np.maximum(computing, scoring)

    def _typed_edge_bytes(self, has_backward: bool) -> float:
        view, itemsize = self._context.dataset.train, self._context.dtype.itemsize
        return self._is_typed * typed_bytes_per_edge(view, itemsize, has_backward)

    def _input_copies(self) -> int:
        if self._is_typed:  # Its encoder reads features and learned rows where they are.
            return 0
        return 2 if any(extra.is_input for extra in self._extra_rows) else 1

    def _feature_bytes(self) -> float:
        """Return the size of a row of features, as the method holds it."""
        dense = self._context.dataset.features.width * self._context.dtype.itemsize
        return max(self._stored_feature_bytes(), dense * self._schedule.has_dense_inputs)

    def _stored_feature_bytes(self) -> float:
        """Return the size of a row of features. Learned rows count as extra rows."""
        itemsize = self._context.dtype.itemsize
        if self._spec.ignore_features:
            return self._context.dataset.features.width * itemsize
        learned = sum(extra.width for extra in self._extra_rows if extra.is_input)
        return max(self._shapes.feature_bytes - learned * itemsize, 0)

    def _held_bytes(self) -> PerLayer:
        """Return what each worker holds between steps: batches, weights and stored rows."""
        schedule, context, rows_in = self._schedule, self._context, self._column(c.ROWS_IN)
        # Layers with the same counts share a block.
        distinct = {counts.tobytes(): layer for layer, counts in enumerate(self._counts)}
        edge_bytes = _BYTES_PER_EDGE + self._typed_edge_bytes(has_backward=True)
        blocks = edge_bytes * self._column(c.EDGES) + _BYTES_PER_ROW * (rows_in + self._halo())
        feature_row = self._feature_bytes()
        batch = blocks[list(distinct.values())].sum(0) + rows_in[0] * feature_row

        num_copies = COPIES_OF_WEIGHTS
        if self._num_servers > 1:  # What arrives and what left early, and two steps' errors.
            num_copies += 4 if self._spec.rules.gradient_rounding() else 2
        held = batch * schedule.num_held_batches
        held += num_copies * sum(layer_bytes(self._model))
        held += schedule.num_stored_rows * feature_row + schedule.stored_bytes
        held += sum(extra.held_numbers for extra in self._extra_rows) * context.weight_type.itemsize
        return np.asarray(held)

    def _halo(self) -> PerLayer:
        return self._column(c.BORROWED) + self._column(c.RECEIVED)

    def _column(self, column: int) -> PerLayer:
        return self._counts[:, :, column].astype(np.float64)
