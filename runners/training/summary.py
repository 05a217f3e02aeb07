"""The last lines of a run: which epoch was kept, and how the model compares with the baselines."""

import math
from collections.abc import Iterator

from runners.formats.records import RunRecord
from runners.settings.metrics import ERROR, METRICS, USER_METRIC, record_key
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
            task.baseline_titles.get(baseline, baseline): scores
            for baseline, scores in record.baselines.items()
            if key in scores
        }
        listed = ", ".join(f"{title} {metric.text(each[key])}" for title, each in others.items())
        yield f"{word} {metric.title} beside baselines: model {metric.text(ours)}, {listed}"
        count, error_key = record.dataset.get(f"num_{split}"), record_key(split, name + ERROR)
        our_error = _error(name, ours, record.score(split, name + ERROR), count)
        unbeaten, by_chance = [], ""
        for title, scores in others.items():
            error = math.hypot(our_error, _error(name, scores[key], scores.get(error_key), count))
            is_ahead = metric.is_better(ours, scores[key])
            if not is_ahead or abs(ours - scores[key]) <= 2 * error:
                unbeaten.append(title)
                if is_ahead:
                    by_chance = " A lead of under two standard errors may be chance."
        if unbeaten:
            yield (
                f"The model is no better than: {', '.join(unbeaten)}.{by_chance} It may need more "
                f"epochs or fewer layers, or the edges may say little about {task.predicted_name}."
            )
        return


def _error(name: str, score: float, known: float | None, count: int | None) -> float:
    """Return the `known` standard error, or else that of a share of `count` examples, or 0."""
    if known is not None:
        return known
    metric = METRICS[name]
    is_share = (metric.lowest, metric.highest) == (0, 1) or name == USER_METRIC
    return math.sqrt(score * (1 - score) / count) if is_share and count and 0 <= score <= 1 else 0
