"""Reads the Open Graph Benchmark's layout for graphs with types, as ogbn-mag has it."""

import csv
import gzip
from dataclasses import replace
from pathlib import Path

import numpy as np

from runners.base.errors import UserError
from runners.datasets.base.limits import require_memory
from runners.datasets.base.raw import reading
from runners.datasets.base.typed import RawRelation, RawTable, RawTyped, bare_rows
from runners.datasets.named.names import published_name
from runners.datasets.readers.ogb import read_list, read_split, read_table, with_split

_SIZES, _TRIPLES = "num-node-dict.csv.gz", "triplet-type-list.csv.gz"
_HAS_LABEL = "nodetype-has-label.csv.gz"


def find_typed_ogb(path: Path) -> list[Path] | None:
    """Return the three files that list the others, and then those."""
    raw = path / "raw"
    lists = [raw / _SIZES, raw / _TRIPLES, raw / _HAS_LABEL]
    if not lists[2].exists() and not (raw / "node-label").is_dir():
        return None
    if not all(file.exists() for file in lists):
        return lists
    files = list(lists)
    for triple in _rows(raw / _TRIPLES):
        folder = _relation_folder(raw, triple)
        files += [folder / "edge.csv.gz", folder / "num-edge-list.csv.gz"]
        files += folder.glob("edge-feat.csv.gz")
    files += [folder / "node-feat.csv.gz" for folder in _feature_folders(path)]
    for name in _labelled(raw):
        files += [raw / "node-label" / name / "node-label.csv.gz", *_split_files(path, name)]
    return files


def read_typed_ogb(files: list[Path]) -> RawTyped:
    raw, path = files[0].parent, files[0].parents[1]
    with reading(files[0]):
        names, counts, *_ = _rows(files[0])
        sizes = dict(zip(names, map(int, counts), strict=True))
    types = []
    for name, size in sizes.items():
        file = raw / "node-feat" / name / "node-feat.csv.gz"
        rows = bare_rows(size, read_table(file, np.float32, size) if file in files else None)
        if is_labelled := name in _labelled(raw):
            labels = read_table(raw / "node-label" / name / "node-label.csv.gz", np.float64, size)
            split = read_split(_split_files(path, name), size)
            rows = replace(rows, labels=labels, split=split, benchmark=published_name(path))
        types.append(RawTable(name, rows, is_labelled))
    return RawTyped(types, [_relation(raw, triple, names) for triple in _rows(files[1])])


def _relation(raw: Path, triple: list[str], names: list[str]) -> RawRelation:
    if len(triple) != 3 or not {triple[0], triple[2]} <= set(names):
        raise UserError(f"{raw / _TRIPLES} does not fit {_SIZES}. Download the dataset again.")
    folder = _relation_folder(raw, triple)
    count = int(read_list(folder / "num-edge-list.csv.gz").sum())
    require_memory(16 * count, f"{folder}, with {count:,} edges,")
    sources, targets = read_table(folder / "edge.csv.gz", np.int32, count, 2, 2**31).T
    file = folder / "edge-feat.csv.gz"
    rows = bare_rows(count, read_table(file, np.float32, count) if file.exists() else None)
    ends = names.index(triple[0]), names.index(triple[2])
    return RawRelation(RawTable(triple[1], rows), *ends, sources, targets)


def _feature_folders(path: Path) -> list[Path]:
    """ogbn-mag must have its papers' features. Another graph has those that are there."""
    if published_name(path) == "ogbn-mag":
        return [path / "raw/node-feat/paper"]
    return sorted(file.parent for file in path.glob("raw/node-feat/*/node-feat.csv.gz"))


def _split_files(path: Path, name: str) -> list[Path]:
    splits = with_split(path, [path], "")
    return [file.parent / name / f"{file.name}.csv.gz" for file in (splits or [])[1:]]


def _relation_folder(raw: Path, triple: list[str]) -> Path:
    return raw / "relations" / "___".join(triple)


def _labelled(raw: Path) -> list[str]:
    with reading(raw / _HAS_LABEL):
        names, flags, *_ = _rows(raw / _HAS_LABEL)
        return [name for name, flag in zip(names, flags, strict=True) if flag == "True"]


def _rows(path: Path) -> list[list[str]]:
    with reading(path), gzip.open(path, "rt", encoding="utf-8", newline="") as file:
        rows = [row for row in csv.reader(file) if row]
    if any("/" in cell or cell == ".." for row in rows for cell in row):
        raise UserError(f"{path} has a name that is a path. Download the dataset again.")
    return rows
