"""Caches a table's features and their encoding."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache as once

import numpy as np

from runners.base.cache import Arrays, Cache
from runners.datasets.base.raw import TRAIN, RawGraph
from runners.datasets.base.texts import Texts
from runners.datasets.encoding.apply import apply
from runners.datasets.encoding.describe import notes_on, warnings_about
from runners.datasets.encoding.fit import LeftOut, fit
from runners.datasets.encoding.suspects import giveaways, row_of_totals
from runners.datasets.summary import NO_FEATURES, uneven_features
from runners.formats.encoding import Encoding

_FIT_VERSION = 2  # Raise it when the same columns get another encoding.


@dataclass(frozen=True)
class Fitting:
    """How a table is encoded if no trained model says so."""

    scale: str | None = None
    inductive: bool = False
    """Whether training reads only the training vertices."""
    has_bins: bool = False
    """Whether the classes are ranges of a quantity."""


def encoded_entries(
    cache: Cache,
    read: Callable[[], RawGraph],
    pack: Callable[[RawGraph], Arrays],
    *,
    origin: str,
    table: str,
    labels: str,
    split: str,
    fitting: Fitting,
    trained: Encoding | None,
) -> tuple[str, str]:
    """Cache the features of parsed columns, and the encoding: `trained`, or else a fitted one.

    `table` is a hash of the files and flags. The encoding's entry also holds the features' names,
    notes, warnings, and the reasons not to start a training: `refusals` and `feature_refusals`.
    """

    @once
    def encoded() -> tuple[RawGraph, Arrays]:
        raw = read()
        assert raw.parsed is not None
        encoding, left_out = trained, LeftOut()
        texts: dict[str, list[str]] = {}
        if encoding is None:
            is_read = (cache.open(split)["split"] == TRAIN) | (not fitting.inductive)
            encoding, left_out = fit(raw.parsed, is_read, fitting.scale, table)
            texts["refusals"] = [*row_of_totals(raw), *raw.parsed.refusals]
            texts["feature_refusals"] = [
                *raw.parsed.feature_refusals,
                *giveaways(raw.parsed, raw.labels, fitting.has_bins),
            ]
        graph, surprises = apply(encoding, raw, origin)
        texts["notes"] = [*notes_on(encoding, surprises, left_out)]
        if graph.features is None:
            texts["notes"].append(NO_FEATURES)
        if trained:
            texts["warnings"] = [*warnings_about(encoding, surprises, len(raw.labels))]
        elif fitting.scale == "none":
            texts["warnings"] = uneven_features(graph)
        arrays = {"json": np.frombuffer(json.dumps(encoding.stored()).encode(), np.uint8)}
        for name, lines in texts.items():
            arrays |= Texts.of(lines).arrays(name)
        if graph.feature_names:
            arrays |= graph.feature_names.arrays("features")
        return graph, arrays

    # With links, the features that are filled in count only the training edges.
    follows_split = fitting.inductive or "train_pairs" in cache.open(split)
    key = [_FIT_VERSION, labels, vars(fitting), trained and trained.stored()]
    if follows_split:
        key.append(split)
    features = cache.entry("features", key, lambda: pack(encoded()[0]))
    return features, cache.entry("encoding", key, lambda: encoded()[1])
