"""From `--dataset` to something that can be read."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from runners.datasets import npz, ogb, planetoid, synthetic
from runners.datasets.catalog import CATALOG
from runners.datasets.names import candidate_paths, canonical_name
from runners.datasets.raw import RawGraph
from runners.errors import UserError, suggest
from runners.files import file_sha256

# In the order in which they are tried: how to find a format's files, and how to read them.
_FORMATS = (
    (planetoid.find_planetoid, planetoid.read_planetoid),
    (ogb.find_ogb, ogb.read_ogb),
    (npz.find_reddit, npz.read_reddit),
    (npz.find_npz, npz.read_npz),
)

_MAX_HASHED_BYTES = 256 << 20


@dataclass(frozen=True)
class Source:
    origin: str
    fingerprint: Any
    """Changes whenever the content does."""
    read: Callable[[], RawGraph]


def find_source(dataset: str, dataset_path: Path) -> Source:
    """Resolve a stand-in, a folder under `dataset_path`, a path, or a name to download."""
    if stand_in := synthetic.parse_synthetic(dataset):
        shape, num_vertices = stand_in
        fingerprint = [synthetic.GENERATOR_VERSION, repr(shape), num_vertices]
        return Source(dataset, fingerprint, partial(synthetic.generate, shape, num_vertices))
    path = Path(dataset).expanduser()
    known = CATALOG.get(canonical_name(dataset))
    for candidate in candidate_paths(str(path), dataset_path):
        if candidate.exists():
            return _recognise(candidate)
    if known is None:
        present = [entry.name for entry in dataset_path.glob("[!.]*")]
        raise UserError(
            f"Dataset {dataset!r} is not a known name, an existing path, or a folder under "
            f"{dataset_path}. {suggest(path.name, {*CATALOG, *synthetic.SHAPES, *present})}"
        )
    from runners.datasets.download import download_dataset  # Imports requests, which is slow.

    download_dataset(known.remotes, dataset_path / known.folders[0])
    return _recognise(dataset_path / known.folders[0])


def _recognise(path: Path) -> Source:
    for find, read in _FORMATS:
        if files := find(path):
            if missing := [str(file.relative_to(path)) for file in files if not file.is_file()]:
                raise UserError(
                    f"{path} is incomplete: it lacks {', '.join(missing)}. "
                    "Copy or download the dataset again."
                )
            fingerprint = [read.__name__, *map(_fingerprint, files)]
            return Source(str(path), fingerprint, partial(read, files))
    raise UserError(
        f"{path} is not in a format that Halograph reads (Planetoid, npz, OGB or Reddit; "
        "unpack a zip first). See docs/data.md."
    )


def _fingerprint(file: Path) -> Any:
    """The content's hash; for a large file, its size and times, of which no write keeps ctime."""
    status = file.stat()
    if status.st_size <= _MAX_HASHED_BYTES:
        return file_sha256(file)
    return [file.name, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
