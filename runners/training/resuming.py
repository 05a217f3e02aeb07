"""What a checkpoint holds of a run, and continuing from it."""

from runners.base import events
from runners.base.errors import UserError
from runners.formats.checkpoint_file import run_identity
from runners.formats.records import RunFiles, RunRecord, refuse_other_reading
from runners.methods.base import Method
from runners.step.optimizer import FlatOptimizer
from runners.step.trained_table import TrainedTable
from runners.training.checkpoints import Checkpoints, State
from runners.training.validation import Validation


class TrainingState:
    """All calls are collective."""

    def __init__(
        self,
        method: Method,
        optimizer: FlatOptimizer,
        table: TrainedTable | None,
        validation: Validation,
        files: RunFiles,
    ) -> None:
        self._method, self._optimizer, self._table = method, optimizer, table
        self._validation, self._topology = validation, method.context.topology
        given = method.task.context  # With `auto`, whose next choice may be another.
        identity = run_identity(given.spec, given.dataset.prepared, self._topology.workers)
        self._checkpoints = Checkpoints(files, self._topology, identity)

    def save(self, record: RunRecord, timeline: str | None) -> None:
        method = self._method
        method.complete(self._optimizer.weights)
        facts = {"record": record.model_dump(), "hardware": self._hardware(), "timeline": timeline}
        common = {
            "model": method.model.state_dict(),
            "optimizer": self._optimizer.saved(method.complete),
            "best_model": self._validation.best_weights,
        }
        local = {}
        if method.context.spec.rules.has_worker_state():
            local = method.state() | {"rounding_errors": method.sync.state()}
        if self._table:
            local["embeddings"] = self._table.state()
        self._checkpoints.save(len(record.loss), facts, common, local)

    def restore(self, fresh: RunRecord) -> tuple[RunRecord, str | None]:
        """Return the newest checkpoint's record and timeline; `fresh` and None if there is none."""
        if (saved := self._checkpoints.load()) is None:
            return fresh, None
        method, stored = self._method, saved.common("record")
        refuse_other_reading(stored["dataset"], fresh.dataset)
        done, wanted = len(stored["loss"]), method.context.spec.n_epochs
        if done > wanted:
            raise UserError(f"The checkpoint is at epoch {done}: raise --n-epochs from {wanted}.")
        method.model.load_state_dict(saved.common("model"))
        self._optimizer.restore(saved.common("optimizer"))
        self._validation.best_weights = saved.common("best_model")
        if self._table:
            shares = [state["embeddings"] for state in saved.per_rank]
            self._table.restore(shares, self._optimizer.state["step"])
        if method.context.spec.rules.has_worker_state():
            local = saved.local(without="embeddings")
            method.sync.restore(local.pop("rounding_errors", []))
            method.restore(local)
        record = self._continued_record(stored, saved.common("hardware") or "", fresh)
        return record, saved.common("timeline")

    def _continued_record(self, stored: State, before: str, fresh: RunRecord) -> RunRecord:
        """`before` is the hardware that the `stored` record was made on."""
        done = len(stored["loss"])
        current = fresh.model_dump(include={"spec", "dataset", "approximate", "plan"})
        current["metric"] = stored.get("metric") or fresh.metric  # Its scores are in that metric.
        warnings = [*stored.get("warnings", []), *fresh.warnings]
        # An earlier release's checkpoint may name less: it was then tied to its workers.
        if not self._hardware().startswith(before):
            current["timed_after_epoch"] = done
            warnings.append(
                f"Up to epoch {done} it ran on {before}, and then on {self._hardware()}. "
                "Mean times and traffic leave out the epochs before that."
            )
            if self._topology.rank == 0:
                events.note(f"Warning: {warnings[-1]}")
        current["warnings"] = list(dict.fromkeys(warnings))
        record = RunRecord(**stored | current)
        # A checkpoint from before there was a choice of metric has only the accuracies.
        record.val_scores = record.val_scores or list(record.val_accuracies)
        return record

    def _hardware(self) -> str:
        topology = self._topology
        device = "the CPU" if topology.device.type == "cpu" else "GPUs"
        shape = "+".join(map(str, topology.workers))
        return f"{device} with {topology.backend}, on {shape} workers"
