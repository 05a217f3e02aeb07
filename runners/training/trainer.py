"""The one training loop. `Trainer.steps` is a step, from its batch to its update."""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from runners.base import events
from runners.base.errors import UserError
from runners.base.keys import make_key
from runners.comm.meter import GRADIENT_SYNC, Trace
from runners.comm.wire import Wire
from runners.formats.records import RunFiles, RunRecord
from runners.machine import disturbance
from runners.methods.base import Method
from runners.step.clipping import clip_gradients
from runners.step.optimizer import FlatOptimizer
from runners.step.schedule import learning_rate
from runners.step.trained_table import TrainedTable
from runners.training.caller import caller_stops, epoch_figures
from runners.training.curves import Curves
from runners.training.measurement import EPOCH, EpochMeasurement
from runners.training.resuming import TrainingState
from runners.training.timeline import gather_timeline
from runners.training.validation import Validation
from runners.training.watching import RunWatch


class Trainer:
    """Every rank makes the same calls. Only rank 0 writes files and reports progress.

    `setup.set_up_trainer` builds one, and `finishing.finish` follows `train`.
    """

    def __init__(
        self,
        method: Method,
        optimizer: FlatOptimizer,
        table: TrainedTable | None,
        record: RunRecord,
        files: RunFiles,
        watch: RunWatch,
        passed_split_check: bool,
    ) -> None:
        self.method, self.model, self.record, self.files = method, method.model, record, files
        self.optimizer, self.table = optimizer, table
        self.optimizers = [optimizer, table.optimizer] if table else [optimizer]
        """Those of the model's weights, and of this worker's learned embeddings."""
        self.passed_split_check = passed_split_check
        self.validation = Validation(method, table)
        self._spec, self._topology, self._watch = (
            method.context.spec,
            method.context.topology,
            watch,
        )
        self._is_root = self._topology.rank == 0
        self._state = TrainingState(method, optimizer, table, self.validation, files)
        self._measurement = EpochMeasurement(self._topology)
        self._has_gpu = any(self._topology.all_gather(self._topology.device.type != "cpu"))
        self._trace: Trace | None = None
        self._resumed_timeline: str | None = None

    def steps(self, epoch: int, updates: bool = True) -> Iterator[Tensor]:
        """Train an epoch. Yield this rank's share of each step's loss, just before its update,
        while the model holds the cluster's summed gradients. Without `updates`, they are dropped.
        """
        spec, topology, method = self._spec, self._topology, self.method
        for optimizer in self.optimizers:
            optimizer.lr = learning_rate(spec, epoch)
        if spec.wire is not None:
            topology.wire = Wire(spec.wire, make_key(spec.seed, "wire", epoch, topology.rank))

        step = 0
        for batch in method.batches(epoch):  # A method that samples does so here.
            with topology.meter.detail("forward"):
                outputs = method.forward(batch, method.dropout_key(epoch, step))
                loss = batch.objective.loss(outputs, epoch)
            del outputs  # So that backward can free them as it goes.
            with topology.meter.detail("backward"):
                method.backward(loss)
            with topology.meter.span(GRADIENT_SYNC):
                method.sum_gradients()
            yield loss.detach()
            if updates:
                with topology.meter.detail("optimizer"):
                    self.update()
            else:
                for optimizer in self.optimizers:
                    optimizer.gradients.zero_()
            del batch, loss  # They make room for the next batch.
            step += 1  # noqa: SIM113  `enumerate` would hold on to the batch.
        topology.wire = None

    def update(self) -> None:
        """Clip the summed gradients, update the weights, and zero the gradients."""
        spec, gradients = self._spec, self.optimizer.gradients
        layers, _ = self.method.shared_weights()
        if (spec.clip_grad_norm or spec.optimizer_source) and len(layers) < self.model.num_layers:
            self.method.complete(gradients)  # Both may look at all layers at once.
        if spec.clip_grad_norm:
            of_table = self.table.optimizer.gradients if self.table else None
            clip_gradients(spec.clip_grad_norm, gradients, of_table, self._topology)
        self.optimizer.step()
        if self.table:
            self.table.step()

    def train(
        self, show: Callable[[RunRecord], None] | None = None, has_callback: bool = False
    ) -> None:
        """Train up to `--n-epochs`. `show`, if given, replaces our own progress lines."""
        spec = self._spec
        curves = Curves(self.files) if spec.tensorboard and self._is_root else None
        if spec.lr_warmup and spec.lr_warmup > spec.n_epochs:
            self._note(f"Warning: the run ends before --lr-warmup {spec.lr_warmup} does.")
        for epoch in range(len(self.record.loss), spec.n_epochs):
            if self._is_out_of_patience():
                self.record.stopped_early = True
                break
            if not self._measurement.num_pending and self._watch.before_epoch(epoch, self.record):
                self._measurement.needs_barrier = True
            done = epoch + 1
            is_validated = done % spec.log_every == 0
            is_milestone = is_validated or done == spec.n_epochs
            is_saved = spec.checkpoint_every and done % spec.checkpoint_every == 0
            self.run_epoch(epoch, traced=self._may_be_last(done))
            if self._has_gpu and not (is_milestone or is_saved or has_callback):
                continue  # The host runs ahead of the device, and reads the figures later.
            self.record_epochs(reports=show is None)
            score = self.validate() if is_validated else None
            if is_saved:  # Before the closing validation, which a longer run would not have made.
                self._save_checkpoint()
            if show is None:
                self._report(done, score, is_milestone)
            elif is_milestone and self._is_root:
                show(self.record)
            if curves:
                curves.update(self.record)
            if has_callback and self._is_stopped_by_caller(done):
                self._note(f"Stopped after epoch {done}, as on_epoch returned True")
                self.record.stopped_early = True
                break
        self._close(curves)

    def resume(self) -> None:
        self.record, self._resumed_timeline = self._state.restore(self.record)

    def run_epoch(self, epoch: int, traced: bool = False) -> None:
        """Queue an epoch's work. Its figures reach the record with `record_epochs`."""
        meter = self._topology.meter
        self._measurement.start()
        if traced:
            meter.start_trace()
        with meter.span(EPOCH):
            losses = list(self.steps(epoch))
        self._measurement.stop(torch.stack(losses).double().mean())
        self._trace = meter.stop_trace() if traced else None
        self._resumed_timeline = None
        if self._spec.lr_schedule or self._spec.lr_warmup:
            self.record.learning_rates.append(self.optimizer.applied_lr)

    def record_epochs(self, reports: bool = False) -> None:
        """Record the epochs that have run, and stop at the first whose loss is not finite.

        With `reports`, all but the latest are reported as progress.
        """
        num_recorded = len(self.record.loss)
        self._measurement.record(self.record)
        for done, loss in enumerate(self.record.loss[num_recorded:], num_recorded + 1):
            if not math.isfinite(loss):
                raise UserError(
                    f"The loss is not finite ({loss}) in epoch {done}. "
                    "Lower --lr, use --norm layer, or scale down the input features."
                )
            if reports and done < len(self.record.loss):
                self._report(done, None, milestone=False)

    def validate(self) -> float | None:
        """Return the validation metric now, if the run has any validation."""
        if not self.validation.is_wanted:
            return None
        self._measurement.needs_barrier = True
        self.method.complete(self.optimizer.weights)
        return self.validation.run(self.record)

    def timeline(self) -> str | None:
        """Return the timeline of the latest epoch, if that was traced."""
        if self._trace is None:
            return self._resumed_timeline
        return gather_timeline(self._trace, self._topology, len(self.record.loss))

    def _close(self, curves: Curves | None) -> None:
        record = self.record
        self._watch.finish(record)
        if record.disturbed:
            self._note(f"Warning: {disturbance.warning(record.disturbance)}")
        if record.val_epochs[-1:] != [len(record.loss)]:
            self.validate()
        if curves:
            curves.update(record)
            curves.close()
        if record.stopped_early and self._is_out_of_patience():
            self._note(
                f"Stopped after epoch {len(record.loss)}: the validation {record.metric} "
                f"has not improved since epoch {record.best_epoch}"
            )

    def _is_stopped_by_caller(self, done: int) -> bool:
        is_last = done == self._spec.n_epochs
        if is_last and done not in self.record.val_epochs:
            self.validate()  # The closing one, so that the caller sees it too.
        self._measurement.needs_barrier = True
        figures = epoch_figures(self.record, self.optimizer.applied_lr)
        return caller_stops(self._topology, self.files, figures) and not is_last

    def _is_out_of_patience(self) -> bool:
        record, patience = self.record, self._spec.patience
        if patience is None or record.best_epoch is None:
            return False
        return record.val_epochs[-1] - record.best_epoch >= patience

    def _may_be_last(self, done: int) -> bool:
        """Return whether the run may end after `done` epochs, by `--n-epochs` or `--patience`."""
        spec, best = self._spec, self.record.best_epoch
        if spec.patience is None or done % spec.log_every:
            return done == spec.n_epochs
        return done == spec.n_epochs or done - (best or done) >= spec.patience

    def _save_checkpoint(self) -> None:
        self._measurement.needs_barrier = True
        self._watch.update(self.record)
        self._state.save(self.record, self.timeline())

    def _note(self, text: str) -> None:
        if self._is_root:
            events.note(text)

    def _report(self, done: int, val_score: float | None, milestone: bool) -> None:
        if self._is_root:
            events.emit(
                "epoch",
                epoch=done,
                num_epochs=self._spec.n_epochs,
                loss=self.record.loss[done - 1],
                seconds=self.record.epoch_seconds[done - 1],
                comm_seconds=self.record.comm_seconds[done - 1],
                val_score=val_score,
                milestone=milestone,
            )
