"""What every reader returns, and the checks that all formats share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from runners.errors import UserError
from runners.graph.csr import MAX_VERTICES

UNLABELLED = -1
UNUSED, TRAIN, VAL, TEST = range(4)
SPLIT_NAMES = ("", "train", "val", "test")

_MAX_CLASSES = 1_000_000


@dataclass(frozen=True)
class RawGraph:
    sources: NDArray[Any]
    targets: NDArray[Any]
    features: NDArray[Any] | sparse.csr_array
    labels: NDArray[Any]
    """A class per vertex; negative or NaN where it is unknown."""
    split: NDArray[Any] | None
    """`UNUSED`, `TRAIN`, `VAL` or `TEST` per vertex; None when the source has no split."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name the file for whatever goes wrong while it is parsed."""
    try:
        yield
    except UserError:
        raise
    # Damaged input surfaces as nearly any exception from zlib, zipfile, pickle, numpy or pandas.
    except Exception as error:
        raise UserError(
            f"Cannot read {path}: {error or type(error).__name__}. "
            "If it is damaged or cut short, download or write it again."
        ) from None


def split_from_ids(num_vertices: int, ids_per_role: list[NDArray[Any]], origin: Path) -> Any:
    """The split for lists of training, validation and test vertices."""
    split = np.full(num_vertices, UNUSED, dtype=np.uint8)
    for role, ids in zip((TRAIN, VAL, TEST), ids_per_role, strict=True):
        check_ids(ids, num_vertices, f"{origin}: the {SPLIT_NAMES[role]} split")
        if split[ids].any():
            vertex = ids[split[ids] != UNUSED][0]
            raise UserError(f"{origin}: vertex {vertex} is in two splits. Keep it in only one.")
        split[ids] = role
    return split


def check_ids(ids: NDArray[Any], num_vertices: int, what: str) -> None:
    if len(ids) and (ids.min() < 0 or ids.max() >= num_vertices):
        wrong = ids.min() if ids.min() < 0 else ids.max()
        raise UserError(f"{what} names vertex {wrong}, but ids go from 0 to {num_vertices - 1}.")


def checked_labels(raw: RawGraph, origin: str) -> NDArray[np.int32]:
    """Check that the parts of `raw` fit together, and return its labels as integers."""
    if raw.features.ndim != 2 or 0 in raw.features.shape or raw.features.dtype.kind not in "biuf":
        raise UserError(
            f"{origin}: the features must be numbers, a row per vertex; "
            f"found {raw.features.dtype} of shape {raw.features.shape}."
        )
    num_vertices = raw.features.shape[0]
    if num_vertices > MAX_VERTICES:
        raise UserError(f"{origin} has {num_vertices:,} vertices; the limit is {MAX_VERTICES:,}.")
    for name, values in (("labels", raw.labels), ("split", raw.split)):
        if values is not None and values.shape != (num_vertices,):
            raise UserError(
                f"{origin}: there are features for {num_vertices} vertices, but the {name} "
                f"array has shape {values.shape}. Give one value per vertex."
            )
    for ends in (raw.sources, raw.targets):
        check_ids(ends, num_vertices, f"{origin}: an edge")
    limit = float(np.finfo(np.float32).max)
    if not (-limit <= float(raw.features.min()) and float(raw.features.max()) <= limit):
        raise UserError(f"{origin}: a feature is NaN or infinite. Fill or drop such values.")
    return _integer_labels(raw.labels, origin)


def _integer_labels(labels: NDArray[Any], origin: str) -> NDArray[np.int32]:
    if labels.dtype.kind in "biuf":
        known = np.where(labels >= 0, labels.astype(np.float64), UNLABELLED)
        if (known == np.floor(known)).all() and known.max() < _MAX_CLASSES:
            return known.astype(np.int32)
    raise UserError(f"{origin}: labels must be whole numbers below {_MAX_CLASSES:,}, from 0 up.")
