"""A graph that is given file by file, with `--nodes`, `--edges` and `--features`.

Sweeps, reports and bundles know a dataset by one text. For such a graph that text is its flags,
as in `--nodes a.csv --edges b.csv`, so graphs that differ in any path are different datasets.
"""

import shlex
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from runners.base.errors import UserError

FILE_SETTINGS = ("nodes", "edges", "features")
_COMBINATIONS = (FILE_SETTINGS, FILE_SETTINGS[:2], ("edges",))


def files_in(dataset: str) -> dict[str, str]:
    """Return each file's path by its setting; nothing if `dataset` is a name or a single path."""
    with suppress(ValueError):
        words = shlex.split(dataset) if dataset.startswith(("--nodes ", "--edges ")) else []
        for names in _COMBINATIONS:
            if words[::2] == [f"--{name}" for name in names]:
                return dict(zip(names, words[1::2], strict=True))
    return {}


def with_paths(dataset: str, change: Callable[[str], str]) -> str:
    """Return `dataset` with `change` applied to each of its files, or else to itself."""
    if files := files_in(dataset):
        return _as_text({name: change(path) for name, path in files.items()})
    return change(dataset)


def named_dataset(settings: Mapping[str, Any]) -> Any:
    """Return the dataset that `settings` give in either way, or None if they give none."""
    files = {name: settings[name] for name in FILE_SETTINGS if settings.get(name) is not None}
    dataset = settings.get("dataset")
    for name, path in files.items():
        if not isinstance(path, str) or not path:
            raise UserError(f"--{name} takes the path of a file.")
    if not files or (isinstance(dataset, str) and files == files_in(dataset)):
        return dataset
    if dataset is not None:
        raise UserError(
            f"--dataset and --{next(iter(files))} both name the data. Give either --dataset, or "
            "--nodes and --edges, to which --features may be added."
        )
    if tuple(files) not in _COMBINATIONS:
        missing = [f"--{name}" for name in FILE_SETTINGS[:2] if name not in files]
        raise UserError(f"--{next(iter(files))} needs {' and '.join(missing)} too.")
    return _as_text(files)


def with_dataset(settings: Mapping[str, Any], dataset: str) -> dict[str, Any]:
    """Return `settings` with `dataset`, and its files, in place of the data that they name."""
    return {**settings, **dict.fromkeys(FILE_SETTINGS), **files_in(dataset), "dataset": dataset}


def _as_text(files: Mapping[str, str]) -> str:
    return shlex.join(word for name, path in files.items() for word in (f"--{name}", path))
