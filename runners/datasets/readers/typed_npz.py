"""The npz file in which a typed graph from Python reaches the workers.

Its array `layout` is JSON that names the types and relations. The others are called after their
table's number, types first, and have PyG's names, as in `0.x` and `3.edge_index`.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from runners.base.cache import Arrays
from runners.base.errors import UserError
from runners.datasets.base.columns import Chosen, is_none
from runners.datasets.base.npy import CSR_PARTS, Archive, open_npz
from runners.datasets.base.raw import RawGraph
from runners.datasets.base.typed import NO_EDGES, RawRelation, RawTable, RawTyped, Reverse
from runners.datasets.readers.npz import find_npz

_VERSION = 1
_LAYOUT = "typed_layout"


def typed_arrays(raw: RawTyped) -> Arrays:
    """Return the arrays from which `read_typed_npz` gets `raw` back."""
    arrays: Arrays = {}
    tables: list[dict[str, Any]] = []
    for number, table in enumerate(raw.tables()):
        tables.append({"name": table.name, "num_rows": table.num_rows})
        rows = table.rows
        parts = {"y": rows.labels, "split": rows.split} if table.is_labelled else {}
        parts["time"] = table.times
        if sparse.issparse(rows.features):
            parts |= {f"x_{part}": np.asarray(getattr(rows.features, part)) for part in CSR_PARTS}
        else:
            parts["x"] = rows.features
        if number >= len(raw.types):
            relation = raw.relations[number - len(raw.types)]
            way = relation.reverse
            reverse = way.name if isinstance(way, Reverse) else way
            tables[-1] |= {"source": relation.source, "target": relation.target, "reverse": reverse}
            parts["edge_index"] = np.stack([relation.sources, relation.targets])
            parts["edge_weight"] = relation.weights
        arrays |= {f"{number}.{name}": part for name, part in parts.items() if part is not None}
    layout = {"format_version": _VERSION, "tables": tables, "notes": raw.notes}
    return arrays | {_LAYOUT: np.frombuffer(json.dumps(layout).encode(), np.uint8)}


def find_typed_npz(path: Path) -> list[Path] | None:
    if files := find_npz(path):
        with open_npz(files[0]) as arrays:
            if _LAYOUT in arrays.names:
                return files
    return None


def read_typed_npz(files: list[Path], chosen: Chosen) -> RawTyped:
    with open_npz(files[0]) as arrays:
        layout = json.loads(bytes(arrays.read(_LAYOUT)))
        if layout["format_version"] > _VERSION:
            raise UserError(f"{arrays.path} is of a newer release. Upgrade Halograph.")
        if chosen.weight is not None and not is_none(chosen.weight):
            raise UserError(
                "In a typed graph, each relation's edge_weight holds its weights. Leave out "
                "--weight-column, or give none."
            )
        types, relations = [], []
        for number, entry in enumerate(layout["tables"]):
            table = _table(arrays, number, entry)
            if "source" not in entry:
                types.append(table)
                continue
            sources, targets = arrays.read(f"{number}.edge_index", True)
            ends = entry["source"], entry["target"], sources, targets
            weights = None if chosen.weight else _optional(arrays, f"{number}.edge_weight")
            way = entry["reverse"]
            reverse = Reverse[way] if isinstance(way, str) else way
            relations.append(RawRelation(table, *ends, weights=weights, reverse=reverse))
        return RawTyped(types, relations, notes=tuple(layout["notes"]))


def _table(arrays: Archive, number: int, entry: dict[str, Any]) -> RawTable:
    features, labels, split = (
        _optional(arrays, f"{number}.{name}") for name in ("x", "y", "split")
    )
    if f"{number}.x_data" in arrays.names:
        features = arrays.csr(f"{number}.x_")
    known = np.full(entry["num_rows"], np.nan, np.float32) if labels is None else labels
    rows = RawGraph(NO_EDGES, NO_EDGES, features, known, split)
    return RawTable(entry["name"], rows, labels is not None, _optional(arrays, f"{number}.time"))


def _optional(arrays: Archive, name: str) -> Any:
    return arrays.read(name) if name in arrays.names else None
