"""The end of a run: saving the best weights, and testing them."""

from runners.base import events
from runners.base.errors import UserError
from runners.base.files import atomic_writer, write_text
from runners.datasets.base.raw import TEST
from runners.machine.memory import peak_memory
from runners.models.base import weights_on_host
from runners.step.embeddings import table_view
from runners.tasks.outputs import write_rows
from runners.training.exactness import vet_trained_model
from runners.training.learned_ids import write_learned_ids
from runners.training.state_stream import serialise
from runners.training.trainer import Trainer
from runners.training.validation import lay_out_evaluation


def finish(trainer: Trainer) -> None:
    """Test the best weights, and write everything but the record. Collective."""
    method, record, topology = trainer.method, trainer.record, trainer.method.context.topology
    method.complete(trainer.optimizer.weights)
    is_finite = all(optimizer.weights.isfinite().all() for optimizer in trainer.optimizers)
    if not all(topology.all_gather(is_finite)):
        raise UserError("The last update made the weights non-finite. Lower --lr.")
    of_ranks = topology.all_gather(method.details)
    record.method_details = {name: [details[name] for details in of_ranks] for name in of_ranks[0]}

    _return_to_best_weights(trainer)
    _save(trainer)
    if trainer.passed_split_check and (
        warning := vet_trained_model(method.context, method.model, method.store)
    ):
        record.approximate, record.warnings = True, [*record.warnings, warning]
    if not method.context.spec.no_eval:
        trainer.validation.close(record)
        _test(trainer)
    record.peak_memory_bytes = topology.all_gather(peak_memory(topology.device))


def _return_to_best_weights(trainer: Trainer) -> None:
    """Without any validation, the last weights count as the best."""
    if best_weights := trainer.validation.best_weights:
        trainer.model.load_state_dict(best_weights)
    elif trainer.table:
        trainer.table.keep()
    if trainer.table:
        trainer.table.return_to_best()


def _save(trainer: Trainer) -> None:
    context, files, timeline = trainer.method.context, trainer.files, trainer.timeline()
    if context.topology.rank == 0:
        with atomic_writer(files.model) as file:
            file.write(serialise(weights_on_host(trainer.model)))
        if timeline:
            write_text(files.timeline, timeline)
    if trainer.table:
        write_rows(files.learned_embeddings, context, table_view(context), trainer.table.best)
        if context.topology.rank == 0:
            write_learned_ids(context, files)


def _test(trainer: Trainer) -> None:
    method, record, lines = trainer.method, trainer.record, []
    evaluator, inference = lay_out_evaluation(method, method.context.dataset.evaluation_views[1])
    outputs = inference.outputs()
    if scores := evaluator.scores(outputs, TEST):
        record.set_scores("test", scores)
        lines.append(f"Test: {method.task.describe(scores, record.metric)}")
    if warning := evaluator.warning_of_one_answer(outputs):
        record.warnings.append(warning)
        lines.append(f"Warning: {warning}")
    for line in lines if method.context.topology.rank == 0 else ():
        events.note(line)
    evaluator.write(trainer.files, outputs)
