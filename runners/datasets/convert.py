"""Reads a source and caches its labels, graph and features."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache as once

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from runners.base import events
from runners.base.cache import Arrays, Cache
from runners.base.errors import UserError
from runners.base.files import digest
from runners.base.keys import keyed_hash, make_key
from runners.base.spilling import by_blocks
from runners.datasets.base.columns import Chosen
from runners.datasets.base.limits import require_room
from runners.datasets.base.raw import TARGET_SIDE, TRAIN, RawGraph, check_zero_weights, checked
from runners.datasets.base.texts import Texts
from runners.datasets.encoding.cached import Fitting, encoded_entries
from runners.datasets.features import pack_features
from runners.datasets.links.splitting import SplitRecipe, split_edges
from runners.datasets.sources import Source
from runners.datasets.summary import DEFAULT_WIDTH, NO_FEATURES, dropped_edges, uneven_features
from runners.formats.job import TypedData
from runners.graph.building import scratch_bytes
from runners.graph.csr import CsrGraph

_READER_VERSION = 3  # Raise it when the same files and flags give other arrays, notes or errors.


@dataclass(frozen=True)
class Converted:
    labels: str
    graph: str
    split: str
    features: tuple[str, ...]
    encoding: str | None
    notes: list[str]
    warnings: list[str]
    typed: TypedData | None = None

    @property
    def examples(self) -> tuple[str, str]:
        """The labels and the split of what is predicted: the labelled edges, or the vertices."""
        if self.typed and self.typed.edge_labels and self.typed.edge_split:
            return self.typed.edge_labels, self.typed.edge_split
        return self.labels, self.split


def convert(
    source: Source,
    chosen: Chosen,
    directed: bool,
    cache: Cache,
    split_of: Callable[[str], str],
    fitting: Fitting,
    links: SplitRecipe | None = None,
) -> Converted:
    """Return the names of the cache entries, reading the source only if one is missing.

    `split_of` returns the split's entry for that of the labels. Columns are encoded by
    `chosen.encoding`, or else as `fitting` says. With `links`, the split's entry has the pairs, and
    nothing else depends on the edges that are held out.
    """
    table = digest(source.fingerprint)
    key = [_READER_VERSION, table, source.published_name, chosen.label_kind, chosen.is_stored_run]
    trained = chosen.encoding if source.has_columns else None
    if trained and trained.table != table:
        key.append(trained.stored())  # The run's own table keeps its key, and so its split.
    of_links = vars(links) if links else None

    @once
    def read_whole() -> RawGraph:
        events.note(f"Converting {source.origin}")
        found = source.read()
        assert isinstance(found, RawGraph)
        raw = checked(found, source.origin, chosen.label_kind)
        if raw.weights is not None and chosen.weight is None and not chosen.is_stored_run:
            check_zero_weights(raw.weights, source.origin)
        return raw

    @once
    def read_split() -> tuple[RawGraph, Arrays]:
        return split_edges(read_whole(), links, source.origin) if links else (read_whole(), {})

    def read() -> RawGraph:
        return read_split()[0]

    def pairs() -> Arrays:
        raw, arrays = read_split()
        everyone = np.full(len(raw.labels), TRAIN, np.uint8)
        return arrays | {"split": everyone, "source": np.frombuffer(table.encode(), np.uint8)}

    def labels() -> Arrays:
        raw = read()
        arrays: Arrays = {"labels": raw.labels}
        if raw.split is not None:
            arrays["split"] = raw.split.astype(np.uint8)
        if raw.sides is not None:
            arrays["sides"] = raw.sides
        if raw.end_names:
            arrays |= Texts.of(raw.end_names).arrays("ends")
        if raw.benchmark:
            arrays |= Texts.of([raw.benchmark]).arrays("benchmark")
        names = {"ids": raw.ids, "classes": raw.class_names, "features": raw.feature_names}
        for name, texts in names.items():
            if texts is not None:
                arrays |= texts.arrays(name)
        return arrays

    @once
    def build_graph(read: Callable[[], RawGraph] = read) -> CsrGraph:
        raw = read()
        one_way = directed and not raw.is_undirected
        needed = scratch_bytes(len(raw.sources), one_way, raw.weights is not None)
        require_room(needed, f"Sorting the edges of {source.origin}")
        raw = _in_one_order(raw)
        built = CsrGraph.from_edges(raw.sources, raw.targets, len(raw.labels), one_way, raw.weights)
        if built.weights is not None and np.isinf(built.weights.max()):
            raise UserError(
                f"{source.origin}: repeated edges weigh too much. Scale the weights down."
            )
        return built

    def findings() -> Arrays:
        raw = read()
        whole = build_graph(read_whole) if links else build_graph()
        one_way = directed and not raw.is_undirected
        notes = [*dropped_edges(_in_one_order(read_whole()), whole, one_way), *raw.notes]
        if directed and raw.is_undirected:
            notes.append("The source says that it is undirected, so each edge goes both ways.")
        if raw.features is None and raw.parsed is None:
            notes.append(NO_FEATURES)
        warnings = [*source.warnings, *raw.warnings, *uneven_features(raw)]
        texts = Texts.of(notes).arrays("notes") | Texts.of(warnings).arrays("warnings")
        facts = {"parsed": bool(raw.parsed), "filled": raw.features is None}
        return texts | {name: np.array([fact]) for name, fact in facts.items()}

    def features(raw: RawGraph) -> Arrays:
        matrix = _default_features(raw, source.origin) if raw.features is None else raw.features
        return pack_features(matrix)

    notes_key = [key, directed, of_links, trained and trained.stored()]
    found = cache.open(cache.entry("notes", notes_key, findings))
    labelling = cache.entry("labels", key, labels)
    graph = cache.entry("graph", [key, directed, of_links], lambda: build_graph().arrays())
    build_graph.cache_clear()  # Makes room for the features.
    split = cache.entry("split", [labelling, of_links], pairs) if links else split_of(labelling)
    encoding = None
    if found["parsed"]:
        matrix, encoding = encoded_entries(
            cache,
            read,
            features,
            origin=source.origin,
            table=table,
            labels=labelling,
            split=split,
            fitting=fitting,
            trained=trained,
        )
    else:
        of_degrees = of_links if found["filled"] else None  # They count only training edges.
        matrix = cache.entry("features", [key, of_degrees], lambda: features(read()))
    fitted = cache.open(encoding) if encoding else {}
    notes = Texts.strings_among(found, "notes") + Texts.strings_among(fitted, "notes")
    warnings = Texts.strings_among(found, "warnings") + Texts.strings_among(fitted, "warnings")
    return Converted(labelling, graph, split, (matrix,), encoding, notes, warnings)


def _in_one_order(raw: RawGraph) -> RawGraph:
    """Put the lower end first in undirected edges, so that `a b` and `b a` are repeats."""
    if not raw.is_undirected:
        return raw
    ends = raw.sources, raw.targets
    return replace(raw, sources=by_blocks(np.minimum, *ends), targets=by_blocks(np.maximum, *ends))


def _default_features(raw: RawGraph, origin: str) -> NDArray[np.float32]:
    """Return features for a graph that has none: the log of the degree, and random numbers.

    With equal rows, a mean over neighbours would be the same everywhere. The numbers depend only on
    a vertex's id, so a model still recognises it in a table with other rows or another order.
    """
    num_vertices = len(raw.labels)
    require_room(8 * DEFAULT_WIDTH * num_vertices, f"{origin}, with {num_vertices:,} vertices,")
    numbers = np.arange(num_vertices)
    if raw.ids is not None:
        names = raw.ids.strings()
        numbers[:] = [zlib.crc32(name.encode()) for name in names]
        if raw.sides is not None and len(set(names)) < len(names):
            numbers[raw.sides == TARGET_SIDE] ^= 2**32 - 1  # User 7 is not film 7.
    features = random_features(numbers)
    graph = CsrGraph.from_edges(raw.sources, raw.targets, num_vertices)
    features[:, 0] = np.log1p(np.diff(graph.indptr))
    return features


def random_features(numbers: NDArray[np.int64]) -> NDArray[np.float32]:
    """Return a row that follows from each number alone."""
    # Each half of an id's hash picks a window into one sequence, of variance 1/2.
    uniform = keyed_hash(np.arange(2**16 + DEFAULT_WIDTH), make_key("features")) / 2**32
    windows = sliding_window_view(((uniform - 0.5) * 6**0.5).astype(np.float32), DEFAULT_WIDTH)
    first, second = np.divmod(keyed_hash(numbers, make_key("windows")), 2**16)
    return by_blocks(lambda ahead, back: windows[ahead] + windows[back, ::-1], first, second)
