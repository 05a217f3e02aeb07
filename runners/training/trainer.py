"""The one training loop. It owns the optimizer, timing, evaluation, checkpoints and the record."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from runners.base import events
from runners.base.errors import UserError
from runners.base.files import write_text
from runners.base.keys import make_key
from runners.comm.meter import GRADIENT_SYNC, Trace
from runners.comm.reduce import sum_over
from runners.comm.wire import Wire
from runners.datasets.base.raw import TEST, VAL
from runners.datasets.loaded import View
from runners.formats.checkpoint_file import run_identity
from runners.formats.records import RunFiles, RunRecord, refuse_other_reading
from runners.machine import disturbance
from runners.machine.memory import USABLE_SHARE, forget_probes, peak_memory
from runners.methods.context import Context
from runners.methods.table import method_class
from runners.models.base import Model
from runners.models.size import build_model_within
from runners.planning.choice import settle
from runners.planning.planner import Planner
from runners.settings.metrics import METRICS
from runners.settings.variants import variant
from runners.step.optimizer import FlatAdam
from runners.step.schedule import learning_rate
from runners.step.trained_table import TrainedTable
from runners.training.checkpoints import Checkpoints
from runners.training.curves import Curves
from runners.training.evaluation import Evaluator
from runners.training.exactness import vet_model, vet_trained_model
from runners.training.links.evaluation import evaluator_class
from runners.training.measurement import EPOCH, EpochMeasurement
from runners.training.outputs import write_model, write_rows
from runners.training.timeline import gather_timeline
from runners.training.watching import RunWatch


def model_on_device(context: Context) -> Model:
    spec, dataset = context.spec, context.dataset
    memory = spec.device_memory or int(context.memory_budget / USABLE_SHARE)
    sizes = dataset.features.width, context.task.num_outputs
    model = build_model_within(spec, *sizes, context.weight_type.itemsize, memory)
    model.check_method(spec.rules)
    is_encoded = dataset.encoding and dataset.encoding.changes_values()
    model.drops_features = context.task.drops_features and not is_encoded
    return model.to(context.topology.device, context.weight_type)


class Trainer:
    """Every rank runs the same calls. Only rank 0 writes files and reports progress."""

    def __init__(self, context: Context, files: RunFiles) -> None:
        spec, dataset, topology = context.spec, context.dataset, context.topology
        self._context, self._files = context, files
        self._is_root = topology.rank == 0
        self._watch = RunWatch(topology)
        self.model = model_on_device(context)
        vetted = vet_model(context, self.model, bool(spec.allow_approximate))
        self._was_exact = vetted.is_exact
        plan = settle(Planner(context, self.model), spec)
        assert plan.chosen is not None
        forget_probes(topology.device)
        if plan.reason and self._is_root:
            events.note(plan.reason)
        self.optimizer = FlatAdam(self.model, spec.lr, spec.weight_decay)
        self._take_weights_of_root()
        settled = variant(spec, plan.chosen.settings).fitted(topology.workers)
        planned = replace(
            context,
            spec=settled,
            link_bits_per_second=plan.link_bits_per_second,
            forecast_bytes=plan.chosen.memory_bytes[topology.rank],
        )
        self.method = method_class(settled.method, self.model.is_plain)(
            planned, self.model, self.optimizer.gradients
        )
        self.method.details["estimated_bytes"] = planned.forecast_bytes
        embeddings = self.method.embeddings
        self.table = TrainedTable(embeddings, spec) if embeddings else None
        self.optimizers = [self.optimizer, *([self.table.optimizer] if self.table else [])]
        if self.table:
            self.method.details["embedding_bytes"] = self.table.nbytes
        self.record = RunRecord(
            status="ok",
            # A method that was chosen for the user is named in the plan only.
            spec=(settled if settled.method == spec.method else spec).model_dump(),
            dataset=dataset.summary()
            | ({"vertex_key": dataset.vertex_key()} if embeddings else {}),
            approximate=not (plan.chosen.is_exact and vetted.is_exact),
            warnings=[*dataset.warnings, *vetted.warnings],
            plan=plan.model_dump(),
            metric=spec.metric or context.task.metrics[0],
        )
        identity = run_identity(spec, dataset.prepared, topology.workers)
        self._checkpoints = Checkpoints(files, topology, identity)
        self._validates = not spec.no_eval and self.record.dataset["num_val"] > 0
        self._best_weights: dict[str, Tensor] = {}
        self._best_logits: Tensor | None = None
        self._validation: Evaluator | None = None
        self._measurement = EpochMeasurement(topology)
        self._has_gpu = any(topology.all_gather(topology.device.type != "cpu"))
        self._trace: Trace | None = None
        self._resumed_timeline: str | None = None

    def resume(self) -> None:
        loaded = self._checkpoints.load()
        if loaded is None:
            return
        common, ranks = loaded
        refuse_other_reading(common["record"]["dataset"], self.record.dataset)
        done, wanted = len(common["record"]["loss"]), self._context.spec.n_epochs
        if done > wanted:
            raise UserError(f"The checkpoint is at epoch {done}: raise --n-epochs from {wanted}.")
        self.model.load_state_dict(common["model"])
        for name, tensor in self.optimizer.state.items():
            tensor.copy_(common["optimizer"][name])
        self._best_weights = common["best_model"]
        self._resumed_timeline = common.get("timeline")
        if self.table:
            self.table.restore((own()["embeddings"] for own in ranks), self.optimizer.state["step"])
        if self.method.context.spec.rules.has_worker_state():
            own = ranks[self._context.topology.rank]()
            self.method.sync.restore(own.pop("rounding_errors", []))
            self.method.restore(own)
        current = self.record.model_dump(
            include={"spec", "dataset", "approximate", "plan", "metric"}
        )
        if common["record"].get("metric"):  # Its validation scores are in that metric.
            del current["metric"]
        warnings = [*common["record"].get("warnings", []), *self.record.warnings]
        # An earlier release's checkpoint may name less: it was then tied to its workers.
        if not self._hardware().startswith(before := common.get("hardware", "")):
            current["timed_after_epoch"] = done
            warnings.append(
                f"Up to epoch {done} it ran on {before}, and then on {self._hardware()}. "
                "Mean times and traffic leave out the epochs before that."
            )
            if self._is_root:
                events.note(f"Warning: {warnings[-1]}")
        current["warnings"] = list(dict.fromkeys(warnings))
        self.record = RunRecord(**common["record"] | current)
        # A checkpoint from before there was a choice of metric has only the accuracies.
        self.record.val_scores = self.record.val_scores or list(self.record.val_accuracies)

    def train(self, show: Callable[[RunRecord], None] | None = None) -> None:
        """Train up to `--n-epochs`. `show`, if given, replaces our own progress lines."""
        spec = self._context.spec
        curves = Curves(self._files) if spec.tensorboard and self._is_root else None
        if spec.lr_warmup and spec.lr_warmup > spec.n_epochs and self._is_root:
            events.note(f"Warning: the run ends before --lr-warmup {spec.lr_warmup} does.")
        for epoch in range(len(self.record.loss), spec.n_epochs):
            if self._is_out_of_patience():
                self.record.stopped_early = True
                break
            if not self._measurement.num_pending and self._watch.before_epoch(epoch, self.record):
                self._measurement.needs_barrier = True
            done = epoch + 1
            on_schedule = done % spec.log_every == 0
            is_milestone = on_schedule or done == spec.n_epochs
            is_saved = spec.checkpoint_every and done % spec.checkpoint_every == 0
            self.run_epoch(epoch, traced=self._may_be_last(done))
            if self._has_gpu and not (is_milestone or is_saved):
                continue  # The host runs ahead of the device, and reads the figures later.
            self.record_epochs(reports=show is None)
            score = self.validate() if on_schedule else None
            # Saved before the closing validation, which a longer run would not have made.
            if is_saved:
                self._save_checkpoint(done)
            if show is None:
                self._report(done, score, is_milestone)
            elif is_milestone and self._is_root:
                show(self.record)
            if curves:
                curves.update(self.record)
        self._watch.finish(self.record)
        if self.record.disturbed and self._is_root:
            events.note(f"Warning: {disturbance.warning(self.record.disturbance)}")
        if self.record.val_epochs[-1:] != [len(self.record.loss)]:
            self.validate()
        if curves:
            curves.update(self.record)
            curves.close()
        if self.record.stopped_early and self._is_root:
            events.note(
                f"Stopped after epoch {len(self.record.loss)}: the validation {self.record.metric} "
                f"has not improved since epoch {self.record.best_epoch}"
            )

    def _is_out_of_patience(self) -> bool:
        record, patience = self.record, self._context.spec.patience
        if patience is None or record.best_epoch is None:
            return False
        return record.val_epochs[-1] - record.best_epoch >= patience

    def _may_be_last(self, done: int) -> bool:
        """Return whether the run may end after `done` epochs, by `--n-epochs` or `--patience`."""
        spec, best = self._context.spec, self.record.best_epoch
        if spec.patience is None or done % spec.log_every:
            return done == spec.n_epochs
        return done == spec.n_epochs or done - (best or done) >= spec.patience

    def _timeline(self) -> str | None:
        """Return the timeline of the latest epoch, if that was traced. Collective."""
        if self._trace is None:
            return self._resumed_timeline
        return gather_timeline(self._trace, self._context.topology, len(self.record.loss))

    def finish(self) -> None:
        """Test the best weights, and write everything but the record."""
        context, record = self._context, self.record
        self.method.complete(self.optimizer.weights)
        is_finite = all(own.weights.isfinite().all() for own in self.optimizers)
        if not all(context.topology.all_gather(is_finite)):
            raise UserError("The last update made the weights non-finite. Lower --lr.")
        details = context.topology.all_gather(self.method.details)
        record.method_details = {name: [own[name] for own in details] for name in details[0]}
        timeline = self._timeline()
        if self._is_root:
            write_model(self._files, self._best_weights or self._weights())
            if timeline:
                write_text(self._files.timeline, timeline)
        if self.table:
            if not self._best_weights:
                self.table.keep()
            self.table.return_to_best()
            write_rows(
                self._files.learned_embeddings, context, context.table_view(), self.table.best
            )
        if self._best_weights:
            self.model.load_state_dict(self._best_weights)
        if self._was_exact and (warning := vet_trained_model(context, self.model)):
            record.approximate, record.warnings = True, [*record.warnings, warning]
        if not context.spec.no_eval:
            if self._validates:
                self._complete_validation_scores()
            self._validation = None  # Makes room for the test's layout.
            evaluator = self._evaluator(context.dataset.evaluation_views[1])
            logits = evaluator.logits()
            if scores := evaluator.scores(logits, TEST):
                record.set_scores("test", scores)
                if self._is_root:
                    events.note(f"Test: {context.task.describe(scores, record.metric)}")
            if warning := evaluator.warning_of_one_answer(logits):
                record.warnings.append(warning)
                if self._is_root:
                    events.note(f"Warning: {warning}")
            evaluator.write(self._files, logits)
        record.peak_memory_bytes = context.topology.all_gather(peak_memory(context.topology.device))

    def steps(self, epoch: int, updates: bool = True) -> Iterator[Tensor]:
        """Yield this rank's share of each step's loss, while the model holds the cluster's summed
        gradients. With `updates`, the optimizer steps when the caller asks for the next."""
        spec, topology = self._context.spec, self._context.topology
        for optimizer in self.optimizers:
            optimizer.lr = learning_rate(spec, epoch)
        if spec.wire is not None:
            topology.wire = Wire(spec.wire, make_key(spec.seed, "wire", epoch, topology.rank))
        for loss in self.method.steps(epoch):
            with topology.meter.span(GRADIENT_SYNC):
                self.method.sum_gradients()
            yield loss
            for optimizer in self.optimizers:
                if updates:
                    with topology.meter.detail("optimizer"):
                        optimizer.step()
                else:
                    optimizer.gradients.zero_()
        topology.wire = None

    def run_epoch(self, epoch: int, traced: bool = False) -> None:
        """Queue an epoch's work. Its figures reach the record with `record_epochs`."""
        spec, topology = self._context.spec, self._context.topology
        self._measurement.start()
        if traced:
            topology.meter.start_trace()
        with topology.meter.span(EPOCH):
            losses = list(self.steps(epoch))
        self._measurement.stop(torch.stack(losses).double().mean())
        self._trace, self._resumed_timeline = topology.meter.stop_trace() if traced else None, None
        if spec.lr_schedule or spec.lr_warmup:
            self.record.learning_rates.append(self.optimizer.lr)

    def record_epochs(self, reports: bool = False) -> None:
        """Record the epochs that have run, and stop at the first whose loss is not finite.

        With `reports`, all but the latest are reported as progress. Collective.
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
        """Measure the validation metric now, and keep the weights if they are the best yet."""
        record = self.record
        if not self._validates:
            return None
        self._measurement.needs_barrier, evaluator = True, self._validator()
        self.method.complete(self.optimizer.weights)
        logits = evaluator.logits()
        assert record.metric is not None
        scores, metric = evaluator.scores(logits, VAL, record.metric), METRICS[record.metric]
        assert scores is not None
        if (score := scores.get(record.metric)) is None:
            raise UserError(
                f"{metric.title} needs {metric.needs}. Add some, or choose another --metric."
            )
        if all(metric.is_better(score, earlier) for earlier in record.val_scores):
            record.set_scores("val", scores)
            record.best_epoch, self._best_weights = len(record.loss), self._weights()
            self._best_logits = logits
            if self.table:
                self.table.keep()
        record.val_epochs.append(len(record.loss))
        if (accuracy := scores.get("accuracy")) is not None:
            record.val_accuracies.append(accuracy)
        record.val_scores.append(score)
        return score

    def _validator(self) -> Evaluator:
        """Return the evaluator, built at first use so that it does not delay the first epoch."""
        if self._validation is None:
            self._validation = self._evaluator(self._context.dataset.evaluation_views[0], VAL)
        return self._validation

    def _evaluator(self, view: View, role: int | None = None) -> Evaluator:
        context, method = self._context, self.method
        ready = method.whole_batch_of(view)
        return evaluator_class(context)(context, self.model, method.embeddings, view, role, ready)

    def _complete_validation_scores(self) -> None:
        """Add the costly metrics that validations skip. The model holds the best weights."""
        missing = [m for m in self._context.task.metrics if self.record.score("val", m) is None]
        if missing:
            evaluator, logits = self._validator(), self._best_logits
            logits = evaluator.logits() if logits is None else logits
            scores = evaluator.scores(logits, VAL) or {}
            self.record.set_scores("val", {name: scores.get(name) for name in missing})

    def _hardware(self) -> str:
        topology = self._context.topology
        text = f"{'the CPU' if topology.device.type == 'cpu' else 'GPUs'} with {topology.backend}"
        return f"{text}, on {'+'.join(map(str, topology.workers))} workers"

    def _weights(self) -> dict[str, Tensor]:
        return {name: value.to("cpu", copy=True) for name, value in self.model.state_dict().items()}

    def _take_weights_of_root(self) -> None:
        """Broadcast rank 0's weights: seeded ones differ in the last bit between processors."""
        if not self._is_root:
            self.optimizer.weights.zero_()
        topology = self._context.topology
        sum_over(topology.ranks, self.optimizer.weights, topology)

    def _save_checkpoint(self, epoch: int) -> None:
        self._measurement.needs_barrier, state = True, self.optimizer.state
        for values in (self.optimizer.weights, state["mean"], state["mean_square"]):
            self.method.complete(values)
        self._watch.update(self.record)
        common = {
            "model": self._weights(),
            "optimizer": state,
            "best_model": self._best_weights,
            "record": self.record.model_dump(),
            "hardware": self._hardware(),
            "timeline": self._timeline(),
        }
        own = self.method.state() | {"rounding_errors": self.method.sync.state()}
        own |= {"embeddings": self.table.state()} if self.table else {}
        self._checkpoints.save(epoch, common, own)

    def _report(self, done: int, val_score: float | None, milestone: bool) -> None:
        if self._is_root:
            events.emit(
                "epoch",
                epoch=done,
                num_epochs=self._context.spec.n_epochs,
                loss=self.record.loss[done - 1],
                seconds=self.record.epoch_seconds[done - 1],
                comm_seconds=self.record.comm_seconds[done - 1],
                val_score=val_score,
                milestone=milestone,
            )
