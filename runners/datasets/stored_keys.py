"""Recognising the data of a run whose record has format 1.

Such a record knows its data only by the name that its split had in the cache of that time, which
is `RunSpec.earlier_key`. This module spells those names again, so nothing in it may change.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from runners.base.files import digest, file_sha256
from runners.datasets.sources import Source
from runners.settings.spec import RunSpec
from runners.settings.tasks import CLASSIFICATION, LINK, edge_shares

_MAX_HASHED_BYTES = 256 << 20
_READERS = (
    *("read_planetoid", "read_ogb_links", "read_ogb", "read_binary_ogb", "read_reddit"),
    *("read_graphsaint", "read_named_arrays", "read_npz", "read_dgl_file"),
)
_ALWAYS_KEYED = {"id": "id_column", "label": "label_column", "features": "feature_columns"}
_KEYED_IF_SET = {
    "category": "category_columns",
    "label_bin": "label_bins",
    **{name: name for name in ("scale", "unlabelled", "dangling")},
    **{name: f"{name}_column" for name in ("weight", "source", "target", "edge_split", "time")},
}


def is_stored_run(spec: RunSpec, source: Source) -> bool:
    """Return whether `spec` gives the files, flags and seed of the run with its `earlier_key`."""
    if spec.earlier_key is None:
        return False
    specs = [spec]
    if spec.weight_column == "none":  # The run may not have given it: `settings_of_format_1`.
        specs.append(spec.model_copy(update={"weight_column": None}))
    return any(spec.earlier_key in _split_names(settings, source) for settings in specs)


def _split_names(spec: RunSpec, source: Source) -> Iterator[str]:
    """Yield the split's name for each way in which the files may have been read."""
    task = None if spec.task == CLASSIFICATION else spec.task
    for fingerprint in _fingerprints(spec, source, task):
        for key in (fingerprint, [fingerprint, "revised"]):
            labels = _name("labels", [key, task] if task else key)
            if task == LINK:
                recipe = {"seed": spec.seed, "shares": edge_shares(spec.edge_shares or "")}
                yield _name("split", [labels, [recipe]])
            else:
                yield _name("split", [labels])
                yield _name("split", [labels, spec.seed])


def _fingerprints(spec: RunSpec, source: Source, task: str | None) -> list[Any]:
    if not source.files:
        return [source.fingerprint]
    contents = [_content(file) for file in source.files]
    if source.has_columns:
        optional = {key: getattr(spec, name) for key, name in _KEYED_IF_SET.items()}
        optional["task"] = task
        flags = {key: getattr(spec, name) for key, name in _ALWAYS_KEYED.items()}
        flags |= {key: value for key, value in optional.items() if value is not None}
        named = [[file.name, content] for file, content in zip(source.files, contents, strict=True)]
        return [["tables", 1, flags, named]]
    if source.has_weights and (weight := spec.weight_column) is not None:
        contents.append({"weight": "none" if weight.casefold() == "none" else weight})
    return [[reader, *contents] for reader in _READERS]


def _content(file: Path) -> Any:
    if not file.is_file():
        return None
    status = file.stat()
    if status.st_size <= _MAX_HASHED_BYTES:
        return file_sha256(file)
    return [file.name, status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _name(kind: str, inputs: Any) -> str:
    return f"prepared/{kind}-{digest([1, inputs])}"
