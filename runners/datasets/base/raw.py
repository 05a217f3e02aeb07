"""What every reader returns, and the checks that all formats share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from runners.base.errors import UserError
from runners.datasets.base.limits import MAX_CLASSES, MAX_FEATURES, require_vertices
from runners.datasets.base.parsed import Parsed
from runners.datasets.base.texts import Texts
from runners.settings.tasks import CLASSES, EDGES, NUMBERS, LabelKind

UNLABELLED = -1
UNUSED, TRAIN, VAL, TEST = range(4)
SPLIT_NAMES = ("", "train", "val", "test")
SOURCE_SIDE, TARGET_SIDE, NEITHER_SIDE = range(3)
CLASS_SEPARATOR = "|"
"""Between the classes of a vertex that has several."""
WORD_PREFIX = "has word "
"""Starts the name of a feature from a bag of words. A graph that lacks the word has 0 there."""

LARGEST_FLOAT = float(np.finfo(np.float32).max)
MAX_SPARSE_DENSITY = 0.15  # Features with a larger share of nonzeros are kept dense.
NO_LABELS = "No labels:"  # Starts a reader's note, which links have no use for.
FOR_NUMBERS = "To predict numbers, give --task regression."


@dataclass(frozen=True)
class RawGraph:
    sources: NDArray[Any]
    targets: NDArray[Any]
    features: NDArray[Any] | sparse.csr_array | None
    labels: NDArray[Any]
    """A class per vertex, or for multi-label data a 0/1 row; negative or NaN where unknown.
    For regression they are the targets, and only NaN is unknown."""
    split: NDArray[Any] | None
    """`UNUSED`, `TRAIN`, `VAL` or `TEST` per vertex; None when the source has no split."""
    weights: NDArray[Any] | None = None
    is_undirected: bool = False
    """Whether the source says that each edge goes both ways, and lists it only once. Such edges
    are two-way under `--directed` too, and the weights of `a b` and `b a` add up."""
    sides: NDArray[np.uint8] | None = None
    """Each vertex's side, or None for one kind of vertex. One without an edge to tell by is on
    `NEITHER_SIDE`. The sides have separate ids, so `ids` may hold one twice."""
    edge_roles: NDArray[np.uint8] | None = None
    """For links: each edge's split, if the source has one."""
    edge_times: NDArray[np.float64] | None = None
    held_out: dict[str, NDArray[Any]] | None = None
    """For links: pairs and negatives that the source keeps apart from its edges. See `Links`."""
    benchmark: str | None = None
    """The catalog's name, if the folder is a published benchmark's."""
    ids: Texts | None = None
    class_names: Texts | None = None
    feature_names: Texts | None = None
    end_names: tuple[str, ...] = ()
    """What a table's header calls the sources and the targets."""
    parsed: Parsed | None = None
    """A table's columns that are yet to be encoded, and to go before `features`."""
    notes: tuple[str, ...] = ()
    """What the reader assumed, dropped or filled, for the user."""
    warnings: tuple[str, ...] = ()
    """What the user may not expect, though it makes no number wrong."""


@contextmanager
def reading(path: object) -> Iterator[None]:
    """Turn any exception raised inside into a `UserError` that names the file."""
    try:
        yield
    except UserError:
        raise
    except MemoryError:  # pyarrow's and numpy's errors derive from it.
        raise UserError(
            f"This machine ran out of memory while reading {path}. Free some memory, or prepare "
            "the dataset on a larger machine."
        ) from None
    # Damaged input surfaces as nearly any exception from zlib, zipfile, pickle, numpy or pyarrow.
    except Exception as error:
        raise UserError(
            f"Cannot read {path}: {str(error).rstrip('.') or type(error).__name__}. "
            "If it is damaged or cut short, download or write it again."
        ) from None


def split_from_ids(num_vertices: int, ids_per_role: Sequence[NDArray[Any]], origin: object) -> Any:
    """Return the split array for lists of training, validation and test vertices."""
    split = np.full(num_vertices, UNUSED, dtype=np.uint8)
    for role, ids in zip((TRAIN, VAL, TEST), ids_per_role, strict=True):
        check_ids(ids, num_vertices, f"{origin}: the {SPLIT_NAMES[role]} split")
        ids = ids.astype(np.int64)
        if split[ids].any():
            vertex = ids[split[ids] != UNUSED][0]
            raise UserError(f"{origin}: vertex {vertex} is in two splits. Keep it in only one.")
        split[ids] = role
    return split


def check_ids(ids: NDArray[Any], num_vertices: int, what: str) -> None:
    if ids.size == 0:
        return
    if ids.dtype.kind not in "iu":
        raise UserError(f"{what} names vertices by {ids.dtype} values. Save them as integers.")
    if ids.min() < 0 or ids.max() >= num_vertices:
        wrong = ids.min() if ids.min() < 0 else ids.max()
        raise UserError(f"{what} names vertex {wrong}, but ids go from 0 to {num_vertices - 1}.")


def as_dense(matrix: Any) -> NDArray[Any]:
    return np.asarray(matrix.toarray() if sparse.issparse(matrix) else matrix)


def is_labelled(labels: NDArray[Any]) -> NDArray[np.bool_]:
    """Take labels as `checked` returns them."""
    if labels.dtype.kind == "f":
        return np.asarray(~np.isnan(labels).all(axis=1))
    return (labels if labels.ndim == 1 else labels[:, 0]) >= 0


def target_names(targets: NDArray[np.float64], names: Texts | None) -> list[str]:
    """Return the name of each of a regression's targets, or else its number from 0."""
    count = targets.shape[1]
    return names.strings() if names and len(names) == count else list(map(str, range(count)))


def checked(raw: RawGraph, origin: str, label_kind: LabelKind = CLASSES) -> RawGraph:
    """Check that the parts of `raw` fit together, and return it with labels of `label_kind`.

    Classes are integers, and targets a row of float64 per vertex. For links, every vertex is a
    training vertex of class 0, as every step needs its output.
    """
    labels = raw.labels[:, 0] if raw.labels.shape[1:] == (1,) else raw.labels
    if raw.features is not None:
        _check_features(raw.features, origin)
    shape = labels.shape if raw.features is None else raw.features.shape
    num_vertices = shape[0] if shape else 0
    require_vertices(num_vertices, origin)
    for name, values, max_ndim in (("labels", labels, 2), ("split", raw.split, 1)):
        if values is not None and (values.shape[:1] != (num_vertices,) or values.ndim > max_ndim):
            raise UserError(
                f"{origin}: there are {num_vertices} vertices, but the {name} "
                f"array has shape {values.shape}. Give one value per vertex."
            )
    if raw.sources.ndim != 1 or raw.sources.shape != raw.targets.shape:
        raise UserError(
            f"{origin}: the edges' sources and targets are not two lists of one length."
        )
    for ends in (raw.sources, raw.targets):
        check_ids(ends, num_vertices, f"{origin}: an edge")
    if raw.weights is not None:
        check_weights(raw.weights, len(raw.sources), origin)
    if label_kind == EDGES:
        notes = tuple(note for note in raw.notes if not note.startswith(NO_LABELS))
        labels = np.zeros(num_vertices, np.int32)
        return replace(raw, labels=labels, split=None, class_names=None, notes=notes)
    if label_kind == NUMBERS:
        return replace(raw, labels=_targets(labels, origin))
    if labels.ndim == 1 and raw.class_names is None and _are_signs(labels):
        classes = np.select([labels == -1, labels == 1], [0, 1], UNLABELLED).astype(np.int32)
        return replace(raw, labels=classes, class_names=Texts.of(["-1", "1"]))
    if labels.ndim == 1:
        return replace(raw, labels=_class_numbers(labels, origin))
    return replace(raw, labels=_class_flags(labels, origin))


def _check_features(features: Any, origin: str) -> None:
    if features.ndim != 2 or 0 in features.shape or features.dtype.kind not in "biuf":
        raise UserError(
            f"{origin}: the features must be numbers, a row per vertex; "
            f"found {features.dtype} of shape {features.shape}."
        )
    if features.shape[1] > MAX_FEATURES:
        raise UserError(
            f"{origin} has {features.shape[1]:,} features; the limit is {MAX_FEATURES:,}."
        )
    if not (float(features.min()) >= -LARGEST_FLOAT and float(features.max()) <= LARGEST_FLOAT):
        raise UserError(f"{origin}: a feature is NaN or infinite. Fill or drop such values.")


def check_weights(weights: NDArray[Any], num_edges: int, origin: str) -> None:
    if weights.shape != (num_edges,) or weights.dtype.kind not in "biuf":
        raise UserError(
            f"{origin}: there are {num_edges} edges, but the weights are {weights.dtype} of shape "
            f"{weights.shape}. Give one number per edge."
        )
    if num_edges and not (weights.min() >= 0 and float(weights.max()) <= LARGEST_FLOAT):
        raise UserError(f"{origin}: an edge's weight is negative, NaN or infinite. Correct it.")


def check_zero_weights(weights: NDArray[Any], origin: object) -> None:
    """Refuse weights that no flag chose, if they remove most of the edges."""
    if (num_zero := len(weights) - np.count_nonzero(weights)) > len(weights) / 2:
        raise UserError(
            f"{origin}: {num_zero:,} of its {len(weights):,} edges weigh 0, which means no "
            "edge. If that is meant, name the weights with --weight-column. To keep every edge, "
            "give --weight-column none."
        )


def _targets(labels: NDArray[Any], origin: str) -> NDArray[np.float64]:
    if labels.dtype.kind not in "biuf" or not 0 < labels[0].size <= MAX_CLASSES:
        raise UserError(
            f"{origin}: the targets must be numbers, up to {MAX_CLASSES:,} per vertex; found "
            f"{labels.dtype} of shape {labels.shape}."
        )
    targets = labels.astype(np.float64).reshape(len(labels), -1)
    if (np.abs(targets) > LARGEST_FLOAT).any():
        raise UserError(f"{origin}: a target is infinite or too large. Make it NaN if unknown.")
    return targets


def _are_signs(labels: NDArray[Any]) -> bool:
    """Whether the labels are -1 and 1, which are two classes. Elsewhere -1 means unknown."""
    return labels.dtype.kind in "if" and np.unique(labels[~np.isnan(labels)]).tolist() == [-1, 1]


def _class_numbers(labels: NDArray[Any], origin: str) -> NDArray[np.int32]:
    if labels.dtype.kind in "biuf":
        if len(negative := np.unique(labels[labels < 0])) > 1:
            raise UserError(
                f"{origin} has the labels {negative[0]:g} and {negative[1]:g}, but a negative one "
                f"means unknown. If they are classes, number them from 0. {FOR_NUMBERS}"
            )
        known = np.where(labels >= 0, labels.astype(np.float64), UNLABELLED)
        if (known == np.floor(known)).all() and known.max() < MAX_CLASSES:
            return known.astype(np.int32)
    raise UserError(
        f"{origin}: labels must be whole numbers below {MAX_CLASSES:,}, from 0 up. {FOR_NUMBERS}"
    )


def _class_flags(labels: NDArray[Any], origin: str) -> NDArray[np.int8]:
    if labels.dtype.kind in "biuf" and 0 < labels.shape[1] <= MAX_CLASSES:
        unknown = ~(labels >= 0).any(axis=1)
        if (((labels == 0) | (labels == 1)).all(axis=1) | unknown).all():
            flags: NDArray[np.int8] = (labels == 1).astype(np.int8)
            flags[unknown] = UNLABELLED
            return flags
    raise UserError(
        f"{origin}: labels with several columns are multi-label data, so a vertex's row must be "
        f"all 0s and 1s, or all negative or NaN if it is unknown. {FOR_NUMBERS}"
    )
