"""Describes a dataset for the user, before training starts."""

import numpy as np

from runners.base.cache import Arrays
from runners.base.spilling import count_by_blocks
from runners.datasets.base.columns import listing, shown
from runners.datasets.base.raw import (
    SPLIT_NAMES,
    TRAIN,
    UNUSED,
    RawGraph,
    is_labelled,
    target_names,
)
from runners.datasets.base.texts import Texts
from runners.graph.csr import CsrGraph
from runners.settings.spec import RunSpec
from runners.settings.tasks import EDGES, NUMBERS

_MAX_EDGES_TO_SORT_TWICE = 10_000_000
_ROWS_LOOKED_AT, _UNEVEN_RATIO = 10_000, 100

DEFAULT_WIDTH = 128
NO_FEATURES = (
    f"No features: each vertex gets its degree, and {DEFAULT_WIDTH - 1} random ones that follow "
    "from its id."
)


def dropped_edges(raw: RawGraph, graph: CsrGraph, directed: bool) -> list[str]:
    """Return a note on the edges that were dropped or merged, which the cache does not keep."""
    ends, num_edges = (raw.sources, raw.targets), len(raw.sources)
    num_loops, num_zero = count_by_blocks(np.equal, *ends), 0
    if raw.weights is not None:
        num_zero = count_by_blocks(lambda u, v, w: (u != v) & (w == 0), *ends, raw.weights)
    num_kept = graph.num_edges // (1 if directed else 2)
    num_repeats = num_edges - num_loops - num_zero - num_kept
    merged = "counted once" if raw.weights is None else "whose weights add up"
    fates = {
        "self-loops, dropped": num_loops,
        "dropped for a weight of 0": num_zero,
    }
    if directed or not num_repeats:
        fates[f"repeats, {merged}"] = num_repeats
    elif num_edges > _MAX_EDGES_TO_SORT_TWICE:
        fates["repeats or reverses merged"] = num_repeats
    else:
        one_way = CsrGraph.from_edges(
            raw.sources, raw.targets, graph.num_vertices, True, raw.weights
        )
        fates[f"repeats, {merged}"] = num_repeats - (one_way.num_edges - num_kept)
        fates["reverses merged"] = one_way.num_edges - num_kept
    told = "; ".join(f"{fate}: {count:,}" for fate, count in fates.items() if count)
    return [f"Stored edges: {num_edges:,}; {told}."] if told else []


def uneven_features(raw: RawGraph) -> list[str]:
    """Return a warning if a feature that is not scaled is so large that it would dominate."""
    if raw.feature_names is None or not isinstance(raw.features, np.ndarray):
        return []
    sizes = np.abs(raw.features[:: len(raw.features) // _ROWS_LOOKED_AT + 1]).max(axis=0)
    column = int(sizes.argmax())
    if sizes[column] <= _UNEVEN_RATIO * max(np.quantile(sizes, 0.25, method="lower"), 1):
        return []
    name = shown(raw.feature_names.strings(column, column + 1)[0])
    return [
        f"The feature {name} reaches {sizes[column]:g}, far more than others, and is used as it "
        "is. The model may learn little unless you scale it."
    ]


def describe(
    name: str,
    graph: CsrGraph,
    num_features: int,
    labelling: Arrays,
    split: np.ndarray,
    notes: list[str],
    spec: RunSpec,
    train_graph: CsrGraph | None,
) -> str:
    """`train_graph` is None for a prediction."""
    directed, for_training = spec.directed, train_graph is not None
    label_kind = spec.task_rules.labels
    edges = _edges(graph, directed)
    if label_kind == EDGES:
        edges += " that are not held out"
    features = f"{num_features:,} features"
    if spec.ignore_features:
        features, notes = "features ignored", [note for note in notes if note != NO_FEATURES]
    elif NO_FEATURES in notes and for_training and not (spec.learned_embeddings or spec.inductive):
        notes = [*notes, "--learned-embeddings 64 --ignore-features often does better than those."]
    lines = [f"Dataset {name}: {graph.num_vertices:,} vertices, {edges}, {features}"]
    if label_kind != EDGES:  # The edges' split is among the notes.
        lines += labels_and_split(labelling, split, spec, for_training)
    if train_graph is not None and spec.inductive:
        num_train = np.count_nonzero(split == TRAIN)
        lines.append(f"Training graph: {num_train:,} vertices, {_edges(train_graph, directed)}.")
    if graph.weights is not None:
        lines.append(f"Edge weights: {graph.weights.min():g} to {graph.weights.max():g}.")
    if num_alone := int((graph.indptr[1:] == graph.indptr[:-1]).sum()):
        lines.append(f"Vertices without {'incoming ' if directed else ''}edges: {num_alone:,}.")
    return "\n  ".join(lines + notes)


def labels_and_split(
    labelling: Arrays, split: np.ndarray, spec: RunSpec, for_training: bool
) -> list[str]:
    if spec.task_rules.labels == NUMBERS:
        lines = _targets(labelling)
    else:
        lines = _classes(labelling, (split == TRAIN) & for_training)
    if for_training or ("split" in labelling and split.any()):
        lines.append(_split(labelling, split))
    return lines


def _edges(graph: CsrGraph, directed: bool) -> str:
    if directed:
        return f"{graph.num_edges:,} one-way edges"
    return f"{graph.num_edges // 2:,} two-way edges"


def _targets(labelling: Arrays) -> list[str]:
    targets = labelling["labels"]
    names = target_names(targets, Texts.among(labelling, "classes"))

    def with_range(column: int) -> str:
        values = targets[:, column]
        return f"{shown(names[column])} ({np.nanmin(values):g} to {np.nanmax(values):g})"

    known = np.flatnonzero(~np.isnan(targets).all(axis=0)).tolist()
    return [f"Targets: {listing(known, with_range)}."] if known else []


def _classes(labelling: Arrays, is_train: np.ndarray) -> list[str]:
    labels, names = labelling["labels"], Texts.among(labelling, "classes")
    size = labels.shape[1] if labels.ndim == 2 else int(labels.max()) + 1

    def counted(members: np.ndarray) -> np.ndarray:
        chosen = labels[members]
        return chosen.sum(axis=0) if labels.ndim == 2 else np.bincount(chosen, minlength=size)

    def with_count(number: int) -> str:
        name = shown(names.strings(number, number + 1)[0]) if names else number
        return f"{name} ({counts[number]:,})"

    counts = counted(is_labelled(labels))
    if not size:
        return []
    kind = " (multi-label)" if labels.ndim == 2 else ""
    largest_first = np.argsort(-counts, kind="stable").tolist()
    lines = [f"{size:,} classes{kind}: {listing(largest_first, with_count)}."]
    unseen = np.flatnonzero((counts > 0) & (counted(is_train) == 0)).tolist()
    if unseen and is_train.any():
        lines.append(f"Classes without a training vertex: {listing(unseen, with_count)}.")
    return lines


def _split(labelling: Arrays, split: np.ndarray) -> str:
    counts, unlabelled = np.bincount(split, minlength=4), ~is_labelled(labelling["labels"])
    source = "as given" if "split" in labelling else "60/20/20 from --seed"
    parts = ", ".join(f"{n:,} {name}" for name, n in zip(SPLIT_NAMES, counts, strict=True) if name)
    if counts[UNUSED]:
        parts += f", {counts[UNUSED]:,} in none"
    text = f"Split, {source}: {parts}."
    if unlabelled.any():
        text += f" Without a label: {unlabelled.sum():,}"
        num_moved = np.count_nonzero(labelling["split"][unlabelled]) if "split" in labelling else 0
        text += f", of which {num_moved:,} left their split for that reason." if num_moved else "."
    return text
