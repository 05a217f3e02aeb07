"""Resolves `--dataset` to its files, their reader, and a fingerprint for the cache."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from runners.base import events
from runners.base.cache import Arrays, Cache
from runners.base.errors import UserError, suggest
from runners.base.files import file_sha256
from runners.datasets.base.columns import Chosen, is_none
from runners.datasets.base.raw import RawGraph
from runners.datasets.base.typed import RawTyped
from runners.datasets.described import flags
from runners.datasets.described.description import Description, read_description
from runners.datasets.named import synthetic, synthetic_mag
from runners.datasets.named.catalog import CATALOG
from runners.datasets.named.names import (
    DESCRIPTION_FILE,
    candidate_paths,
    canonical_name,
    published_name,
)
from runners.datasets.readers import dgl_file, npz, ogb, ogb_typed, planetoid, typed_npz
from runners.datasets.readers import graphsaint as saint
from runners.datasets.tables.files import (
    explain_missing_tables,
    find_published_tables,
    find_tables,
    part_files,
)
from runners.settings.named_files import files_in


@dataclass(frozen=True)
class Format:
    title: str
    find: Callable[[Path], list[Path] | None]
    read: Callable[..., RawGraph | RawTyped]
    has_weights: bool = False
    """Whether its files can hold weights. Then `read` takes the `Chosen` flags after them."""
    optional_file: str | None = None
    is_typed: bool = False


# The first format that finds files reads them. Tables are tried before all of these.
_FORMATS = (
    Format("Planetoid", planetoid.find_planetoid, planetoid.read_planetoid),
    Format("OGB", ogb_typed.find_typed_ogb, ogb_typed.read_typed_ogb, is_typed=True),
    Format("OGB", ogb.find_ogb_links, ogb.read_ogb_links, True, "node-feat.csv.gz"),
    Format("OGB", ogb.find_ogb, ogb.read_ogb, optional_file="node-feat.csv.gz"),
    Format("OGB", ogb.find_binary_ogb, ogb.read_binary_ogb),
    Format("Reddit", npz.find_reddit, npz.read_reddit),
    Format("GraphSAINT", saint.find_graphsaint, saint.read_graphsaint, optional_file="feats.npy"),
    Format("npz", typed_npz.find_typed_npz, typed_npz.read_typed_npz, True, is_typed=True),
    Format("npz", npz.find_named_arrays, npz.read_named_arrays, has_weights=True),
    Format("npz", npz.find_npz, npz.read_npz),
    Format("DGL", dgl_file.find_dgl_file, dgl_file.read_dgl_file, has_weights=True),
)

_MAX_BYTES_HASHED_AGAIN = 256 << 20
_LOST_FEATURES = (
    "There is no {}, so the vertices have no features of their own. If the dataset should have "
    "some, copy or download it again."
)


@dataclass(frozen=True)
class Source:
    origin: str
    fingerprint: Any
    """Changes whenever the content or the flags do. Records keep its digest."""
    read: Callable[[], RawGraph | RawTyped]
    has_columns: bool = False
    has_weights: bool = False
    """Whether its format can hold edge weights."""
    warnings: tuple[str, ...] = ()
    files: tuple[Path, ...] = ()
    """They may include an optional one that is missing."""
    published_name: str | None = None
    """The catalog's name for the folder. A benchmark is read by its own rules."""
    is_typed: bool = False
    """Whether `read` gives a `RawTyped`."""
    label_settings: Mapping[str, Any] = field(default_factory=dict)
    """What the source itself says about its labels, in place of flags."""
    reword: Callable[[str], str] = str
    """Makes a message name the keys or flags that are this source's."""

    @contextmanager
    def wording(self) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            raise type(error)(self.reword(str(error))) from None


def find_source(
    dataset: str, dataset_path: Path, chosen: Chosen | None = None, cache: Cache | None = None
) -> Source:
    """Resolve named files, a stand-in, a path, a folder under `dataset_path`, or a download.

    `cache` remembers the hashes of large files.
    """
    chosen, cache = chosen or Chosen(), cache or Cache()
    if named := files_in(dataset):
        files = [_named_file(role, name, dataset_path) for role, name in named.items()]
        origin = " + ".join([str(files[0]), *(file.name for file in files[1:])])
        return _source_of_tables(origin, files, chosen, cache)
    if stand_in := synthetic.parse_synthetic(dataset):
        shape, num_vertices = stand_in
        recipe = [synthetic.GENERATOR_VERSION, repr(shape), num_vertices]
        generate = partial(synthetic.generate, shape, num_vertices)
        return Source(dataset, recipe, generate)
    if sizes := synthetic_mag.parse(dataset):
        recipe = [synthetic_mag.NAME, synthetic_mag.GENERATOR_VERSION, *sizes]
        return Source(dataset, recipe, partial(synthetic_mag.generate, *sizes), is_typed=True)
    path = Path(dataset).expanduser()
    known = CATALOG.get(canonical_name(dataset))
    for candidate in candidate_paths(str(path), dataset_path):
        if candidate.exists():
            return _recognise(candidate, chosen, cache)
    if known is None:
        present = [entry.name for entry in dataset_path.glob("[!.]*")]
        choices = {*CATALOG, *synthetic.SHAPES, synthetic_mag.NAME, *present}
        raise UserError(
            f"Dataset {dataset!r} is not a known name, an existing path, or a folder under "
            f"{dataset_path}. {suggest(path.name, choices)}"
        )
    from runners.datasets.named.download import download_dataset  # Imports requests, which is slow.

    download_dataset(known.remotes, dataset_path / known.folders[0])
    return _recognise(dataset_path / known.folders[0], chosen, cache)


def _named_file(role: str, name: str, dataset_path: Path) -> Path:
    path = dataset_path / Path(name).expanduser()
    if not path.exists():
        where = "" if Path(name).expanduser().is_absolute() else f" here or under {dataset_path}"
        raise UserError(f"There is no file {name}{where}, which --{role} names. Correct the path.")
    return path


def _source_of_tables(origin: str, files: list[Path], chosen: Chosen, cache: Cache) -> Source:
    """`files` are the nodes, the edges and perhaps the features; or the edges alone."""
    contents = [
        [part.relative_to(file.parent).as_posix(), _content_hash(part, cache)]
        for file in files
        for part in part_files(file)
    ]
    fingerprint, read = ["tables", contents, chosen.key()], partial(_read_tables, files, chosen)
    source = Source(
        origin, fingerprint, read, has_columns=True, has_weights=True, files=tuple(files)
    )
    if not chosen.has_edge_columns:
        return source
    subjects: list[Path | str] = [files[:2][-1], *([origin] if chosen.edge_label else [])]
    return replace(
        source,
        read=partial(_read_two_tables, files, chosen),
        is_typed=True,
        label_settings={"label_column": chosen.edge_label or chosen.label},
        reword=partial(flags.in_edge_flags, subjects=subjects),
    )


def _source_of_description(folder: Path, chosen: Chosen, cache: Cache) -> Source:
    description = flags.with_flags(read_description(folder / DESCRIPTION_FILE), chosen)
    contents = [
        [part.relative_to(folder).as_posix(), _content_hash(part, cache)]
        for file in description.files()
        for part in part_files(file)
    ]
    return Source(
        origin=str(folder),
        fingerprint=[DESCRIPTION_FILE, description.content, contents, chosen.key()],
        read=partial(_read_described, description, chosen),
        has_columns=True,
        has_weights=True,
        files=tuple(description.files()),
        is_typed=True,
        label_settings=flags.label_settings(description),
        reword=flags.in_keys,
    )


def _recognise(path: Path, chosen: Chosen, cache: Cache) -> Source:
    if (path / DESCRIPTION_FILE).is_file():
        return _source_of_description(path, chosen, cache)
    if path.suffix == ".toml":
        raise UserError(
            f"Give --dataset the folder of {path}, and call that file {DESCRIPTION_FILE}."
        )
    if tables := find_tables(path):
        return _source_of_tables(str(path), tables, chosen, cache)
    for format_ in _FORMATS:
        if files := format_.find(path):
            return _source_of(path, files, format_, chosen, cache)
    if tables := find_published_tables(path):  # Such files often lie beside another format's.
        return _source_of_tables(str(path), tables, chosen, cache)
    explain_missing_tables(path)
    if path.suffix in (".pt", ".pth", ".pkl", ".pickle"):
        raise UserError(
            f"{path} is a pickle, and opening it could run code. If you trust it, load it in "
            "Python and pass the graph itself, or save its arrays as npz: see docs/data.md."
        )
    titles = ", ".join(dict.fromkeys(format_.title for format_ in _FORMATS))
    raise UserError(
        f"{path} is not in a format that Halograph reads (a folder with nodes and edges tables, "
        f"GraphML, GEXF, GML, Pajek, {titles}; unpack a zip first). See docs/data.md."
    )


def _source_of(
    path: Path, files: list[Path], format_: Format, chosen: Chosen, cache: Cache
) -> Source:
    read, missing = format_.read, [file for file in files if not file.is_file()]
    known = CATALOG.get(published_name(path) or "")
    was_lost = known is not None and known.has_features
    if any(file.name != format_.optional_file or was_lost for file in missing):
        names = ", ".join(str(file.relative_to(path)) for file in missing)
        raise UserError(
            f"{path} is incomplete: it lacks {names}. Copy or download the dataset again."
        )
    contents = [None if file in missing else _content_hash(file, cache) for file in files]
    lost = tuple(_LOST_FEATURES.format(file.name) for file in missing if not known)
    weight = Chosen(weight="none" if is_none(chosen.weight) else chosen.weight)
    return Source(
        origin=str(path),
        fingerprint=[format_.title, contents, weight.key() if format_.has_weights else {}],
        read=partial(read, files, chosen) if format_.has_weights else partial(read, files),
        has_weights=format_.has_weights,
        warnings=lost,
        files=tuple(files),
        published_name=published_name(path),
        is_typed=format_.is_typed,
    )


def _read_tables(files: list[Path], chosen: Chosen) -> RawGraph:
    from runners.datasets.tables.graph import read_tables  # Imports pyarrow, which is slow.

    return read_tables(files, chosen)


def _read_two_tables(files: list[Path], chosen: Chosen) -> RawTyped:
    from runners.datasets.described.two_tables import read_two_tables

    return read_two_tables(files, chosen)


def _read_described(description: Description, chosen: Chosen) -> RawTyped:
    from runners.datasets.described.reading import read_described

    return read_described(description, chosen)


def _content_hash(file: Path, cache: Cache) -> str:
    """Return the file's SHA-256. A large file's is remembered until its size or times change."""
    status = file.stat()
    if status.st_size <= _MAX_BYTES_HASHED_AGAIN:
        return file_sha256(file)

    def compute() -> Arrays:
        events.note(f"Hashing {file}")
        return {"sha256": np.frombuffer(bytes.fromhex(file_sha256(file)), np.uint8)}

    # A write can restore mtime, but not ctime.
    state = [str(file.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    return bytes(cache.open(cache.entry("hash", state, compute))["sha256"]).hex()
