"""The last lines of a run: which epoch was kept, and how the model compares with the baselines."""

from collections.abc import Iterator

from runners.formats.records import RunRecord
from runners.settings.metrics import ERROR, METRICS, record_key
from runners.tasks.base import Task
from runners.tasks.table import task_class


def summary_lines(record: RunRecord) -> Iterator[str]:
    """Yield the lines for the `record` of a run that was evaluated."""
    assert record.metric is not None
    task = task_class(record.spec["task"], record.dataset)
    metric, items = METRICS[record.metric], task.examples_name
    if record.best_epoch is None:
        kept = f"{len(record.loss)}: the last, as there are no validation {items}"
    else:
        score = metric.text(record.score("val", record.metric) or 0)
        kept = f"{record.best_epoch}: the best validation {metric.title}, {score}"
    yield f"Kept epoch {kept}. Test {items} had no part in the choice."
    if record.baselines:
        yield from _comparison(record, task, record.metric)
    yield from task.closing_lines(record)


def _comparison(record: RunRecord, task: type[Task], name: str) -> Iterator[str]:
    """Compare on the test vertices, or else on the validation vertices."""
    metric = METRICS[name]
    for split, word in (("test", "Test"), ("val", "Validation")):
        key = record_key(split, name)
        if (ours := record.score(split, name)) is None:
            continue
        others = {
            task.baseline_titles.get(baseline, baseline): scores[key]
            for baseline, scores in record.baselines.items()
            if key in scores
        }
        listed = ", ".join(f"{title} {metric.text(score)}" for title, score in others.items())
        yield f"{word} {metric.title} beside baselines: model {metric.text(ours)}, {listed}"
        # Where the score's standard error is known, a lead of less than two may be chance.
        lowest = ours - 2 * (record.score(split, name + ERROR) or 0)
        if unbeaten := [
            title for title, score in others.items() if not metric.is_better(lowest, score)
        ]:
            yield (
                f"The model is no better than: {', '.join(unbeaten)}. It may need more epochs or "
                f"fewer layers, or the edges may say little about {task.predicted_name}."
            )
        return
