"""Resolves datasets' names and aliases. The launching side imports it, so it must stay light."""

import os
from pathlib import Path, PurePath
from typing import Any

from runners.base.errors import UserError
from runners.base.places import cache_folder, dataset_folder
from runners.datasets.named.catalog import CATALOG
from runners.settings.named_files import files_in, named_dataset, with_dataset, with_paths

DESCRIPTION_FILE = "graph.toml"

_TYPED = ("ogbn-mag", "synthetic-mag")
_ALIASES = {"arxiv": "ogbn-arxiv", "products": "ogbn-products", "papers100m": "ogbn-papers100m"}


def canonical_name(dataset: str) -> str:
    name = dataset.lower().replace("_", "-")
    return _ALIASES.get(name, name)


def is_synthetic(dataset: str) -> bool:
    return dataset.lower().startswith("synthetic-")


def title(dataset: str) -> str:
    """Return the dataset's heading in a table."""
    if files := files_in(dataset):
        return " + ".join(PurePath(file).name for file in files.values())
    name = canonical_name(dataset)
    if name in ("ogbn-arxiv", "ogbn-products", "reddit"):
        return name.removeprefix("ogbn-").capitalize()
    return PurePath(dataset).name or dataset


def published_name(path: PurePath) -> str | None:
    """Return the catalog's name for a dataset's folder, also one of OGB, DGL or PyG; or None."""
    name = canonical_name(path.name)
    for key, known in CATALOG.items():
        if name in (key, *(canonical_name(PurePath(folder).name) for folder in known.folders)):
            return key
    return None


def is_name(dataset: str) -> bool:
    return canonical_name(dataset) in CATALOG or is_synthetic(dataset)


def has_types(dataset: str, dataset_path: str | None) -> bool:
    """Whether this is a typed graph's name, or a folder on this machine that describes one."""
    name = canonical_name(PurePath(dataset).name.partition(":")[0])
    if name in _TYPED or published_name(PurePath(dataset)) in _TYPED:
        return True
    try:
        folder = dataset_folder(dataset_path, cache_folder(None))
    except UserError:  # It has a variable that only the hosts set.
        folder = Path()
    return os.path.isfile(folder / os.path.expanduser(dataset) / DESCRIPTION_FILE)


def anchored(dataset: str, base: Path) -> str:
    """Make `dataset` absolute if it is a path that exists under `base` and not a known name."""

    def absolute(name: str) -> str:
        path = base / Path(name).expanduser()
        return os.path.abspath(path) if name and path.exists() else name

    return dataset if is_name(dataset) else with_paths(dataset, absolute)


def with_data_anchored(settings: dict[str, Any], base: Path) -> dict[str, Any]:
    """Return `settings` with their dataset, or each of their files, `anchored`."""
    dataset = named_dataset(settings)
    return settings if dataset is None else with_dataset(settings, anchored(dataset, base))


def candidate_paths(dataset: str, dataset_path: Path) -> list[Path]:
    """Return the paths to try, best first. An absolute `dataset` ignores `dataset_path`."""
    known = CATALOG.get(canonical_name(dataset))
    return [
        dataset_path / name
        for name in (dataset, f"{dataset}.npz", *(known.folders if known else ()))
    ]
