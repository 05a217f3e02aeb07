"""Whether the run of `--init-from` means by its weights what this one does, and leaks nothing."""

from pathlib import Path

from runners.base.errors import UserError
from runners.context import Context
from runners.datasets.base.columns import listing
from runners.formats.encoding import encoding_of
from runners.formats.records import RunRecord
from runners.formats.schema import check_fits, schema_of
from runners.settings.initial_weights import WEIGHTS
from runners.settings.rules.base import flag
from runners.settings.spec import RunSpec
from runners.tasks.leaks import leak_from

_SHAPING = (
    *("model", "n_layers", "n_linear", "n_hidden", "norm", "decoder"),
    *("learned_embeddings", "ignore_features"),
)


def other_flags(spec: RunSpec, earlier: RunRecord) -> list[str]:
    """Return the flags that shape a model and differ, as the earlier run had them."""
    flags = []
    for name in _SHAPING:
        if (value := earlier.spec.get(name)) == (now := getattr(spec, name)) or not (value or now):
            continue
        if value is None or value is False:
            flags.append(f"no {flag(name)}")
        else:
            flags.append(flag(name) if value is True else f"{flag(name)} {value}")
    return flags


def check_meaning(context: Context, earlier: RunRecord, has_embeddings: bool) -> None:
    """Refuse inputs and outputs that stand for something else than they did."""
    spec, dataset, trained = context.spec, context.dataset, earlier.dataset
    run, now = spec.init_from, dataset.summary()
    if (task := earlier.spec["task"]) != spec.task:
        raise _refusal(spec, f"has another task. Give --task {task}")
    for name in ("scale", "category_columns", "feature_columns"):
        if getattr(spec, name) not in (None, earlier.spec.get(name)):
            raise _refusal(spec, f"says how columns are encoded. Leave out {flag(name)}")
    check_fits(schema_of(trained), dataset.schema, spec.dataset)
    dataset.check_ends(trained, spec)
    if not (spec.ignore_features or earlier.spec.get("ignore_features")):
        is_encoded = dataset.encoding and dataset.encoding.changes_values()
        if (is_encoded and not encoding_of(trained, run)) or any(
            key in trained and key in now and trained[key] != now[key]
            for key in ("num_features", "feature_names", "filled_features")
        ):
            raise _refusal(spec, "had other features. Give the same ones, in the same order")
    for kind, key in (("classes", "class_names"), ("targets", "target_names")):
        had, has = (
            each.get(key) or list(map(str, range(each["num_classes"]))) for each in (trained, now)
        )
        if had != has:
            raise _refusal(
                spec,
                f"predicts the {kind} {listing(had)}, but {spec.dataset} has {listing(has)}. "
                "Give the same ones, in the same order",
            )
    if has_embeddings and trained.get("vertex_key") not in (None, dataset.vertex_key()):
        raise _refusal(
            spec, "learned embeddings for other vertices. Give the same ids, in the same order"
        )


def check_splits(context: Context, earlier: RunRecord, predictions: Path | None) -> None:
    """Refuse to score the examples that shaped the earlier run's weights."""
    spec, dataset, now = context.spec, context.dataset, context.dataset.summary()
    if earlier.dataset["key"] == now["key"] or not (now["num_val"] or now["num_test"]):
        return
    if earlier.dataset.get("content") == now["content"]:
        raise _refusal(
            spec,
            "split this graph in another way, so it may have trained on this run's test "
            "examples. Give its --seed and its flags for the split",
        )
    if leak := leak_from(predictions, dataset, spec.directed):
        raise _refusal(spec, leak)


def _refusal(spec: RunSpec, cause_and_fix: str) -> UserError:
    return UserError(
        f"The run {spec.init_from} {cause_and_fix}; or give --init-from "
        f"{spec.init_from}/{WEIGHTS}, which takes the model's weights unchecked."
    )
