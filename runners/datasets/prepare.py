"""Converts, splits and partitions a dataset, caching each step."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from runners.base import events
from runners.base.cache import Arrays, Cache
from runners.base.errors import UserError
from runners.base.files import digest
from runners.base.keys import make_key, shuffled
from runners.base.places import dataset_folder
from runners.datasets.base.columns import Chosen, MissingLabelError, is_none
from runners.datasets.base.raw import TEST, TRAIN, UNUSED, VAL, is_labelled
from runners.datasets.convert import Converted, convert
from runners.datasets.features import pack_features, unpack_features
from runners.datasets.label_checks import check_labels, check_targets, check_validation
from runners.datasets.links.splitting import Recipe
from runners.datasets.sources import Source, find_source
from runners.datasets.summary import NO_FEATURES, describe
from runners.formats.encoding import Encoding
from runners.formats.job import PreparedData
from runners.graph.csr import Graph, Ids, as_ids, where
from runners.graph.placement import place
from runners.settings.rules.base import flag
from runners.settings.spec import RunSpec
from runners.settings.tags import Affects
from runners.settings.tasks import LINK, REGRESSION, edge_shares

_MIN_INDUCTIVE_SHARE = 0.1


def prepare(
    spec: RunSpec,
    workers: Sequence[int],
    cache: Cache,
    for_training: bool = True,
    encoding: Encoding | None = None,
    trained_on: str | None = None,
) -> PreparedData:
    """Bring everything that the run reads into the cache, and return the entries' names.

    Samples and preloaded neighbourhoods are never stored, so no hop or fanout can be stale.
    Without `for_training`, the graph needs no labels, and every view is the whole graph. Its
    columns then get the `encoding` of the trained run, and edges are held out only if it is the
    source that the run was `trained_on`.
    """
    if for_training:
        source, converted = _converted(spec, cache, for_training)
    else:
        source, converted = _converted_for_model(spec, cache, encoding, trained_on)
    labels, graph, features = converted.labels, converted.graph, converted.features
    split = converted.split
    roles = cache.open(split)["split"]
    if _is_first_rank():
        width = int(cache.open(features)["shape"][1])
        parts = (Graph(**cache.open(graph)), width, cache.open(labels), roles)
        events.emit("dataset", text=describe(source.origin, *parts, converted.notes, spec))
    warnings = _warn(converted.warnings)  # First, as they may explain a refusal.
    if for_training:
        if spec.task is None:
            warnings += _warn(check_labels(cache.open(labels), spec, source.origin))
        warnings += _warn(_check_split(roles, spec, source.origin))
        if spec.task == REGRESSION:
            warnings += _warn(check_targets(cache.open(labels), roles, source.origin))
        warnings += _warn(check_validation(cache.open(split), spec, source.origin))
    if spec.ignore_features:  # One column of zeros is all that hosts are sent and workers load.
        zeros = np.zeros((len(roles), 1), np.float32)
        features = cache.entry("features", len(roles), lambda: pack_features(zeros))
    inductive = spec.inductive and for_training

    def induced(*kept: int) -> str:
        def build() -> Arrays:
            return Graph(**cache.open(graph)).induced(np.isin(roles, kept)).arrays()

        return cache.entry("graph", [graph, split, kept], build) if inductive else graph

    def owners(of_graph: str, training_only: bool, recipe: list[Any]) -> str:
        def build() -> Arrays:
            if sum(workers) > 1:
                events.note(f"Partitioning {source.origin} for {sum(workers)} workers")
            members = roles == TRAIN if training_only else np.ones(len(roles), dtype=bool)
            return place(Graph(**cache.open(of_graph)), members, roles == TRAIN, recipe)

        return cache.entry("owners", [of_graph, split, training_only, recipe], build)

    def eval_owners() -> str:
        return owners(graph, False, ["min-cut", *workers])

    train_graph, evaluates = induced(TRAIN), not (for_training and spec.no_eval)
    recipe = spec.rules.placement(workers)
    return PreparedData(
        labels=labels,
        features=(features,),
        encoding=None if spec.ignore_features else converted.encoding,
        split=split,
        graph=graph,
        train_graph=train_graph,
        train_owners=owners(train_graph, inductive, recipe) if for_training else eval_owners(),
        val_graph=induced(TRAIN, VAL) if evaluates else None,
        eval_owners=eval_owners() if evaluates else None,
        has_filled_features=NO_FEATURES in converted.notes,
        warnings=warnings,
    )


def cut_features(
    data: PreparedData, spec: RunSpec, workers: Sequence[int], server: int, cache: Cache
) -> tuple[str, ...]:
    """Cache shards of the feature rows that `server` reads, for a host with no shared folder.

    Each shard holds one hop, so a run that reaches farther than the last adds only its new hops.
    """
    (features,) = data.features
    ranks = range(sum(workers[:server]), sum(workers[: server + 1]))
    parts, reach = spec.rules.input_parts(ranks, sum(workers)), spec.rules.reach()

    def owned(owners: str, by: Sequence[int]) -> Ids:
        return where(np.isin(cache.open(owners)["owners"], by))

    def shard(ids: Ids, *inputs: object) -> str:
        def build() -> Arrays:
            return pack_features(unpack_features(cache.open(features))[ids], ids)

        return cache.entry("features", [features, data.train_owners, parts, *inputs], build)

    graph = Graph(**cache.open(data.train_graph))
    distances = graph.distances(owned(data.train_owners, parts), reach)
    hops = [hop for hop in range(reach + 1) if hop == 0 or (distances == hop).any()]
    shards = [shard(where(distances == hop), hop) for hop in hops]
    if data.eval_owners is not None:
        evaluated = owned(data.eval_owners, ranks)
        if len(missing := evaluated[distances[evaluated] > 0]):
            shards.append(shard(missing, data.eval_owners, list(ranks)))
    return tuple(shards)


def _converted_for_model(
    spec: RunSpec, cache: Cache, encoding: Encoding | None, trained_on: str | None
) -> tuple[Source, Converted]:
    if encoding is None or encoding.table is None:
        try:  # Both tables may be plain numbers, which need no second copy in the cache.
            return _converted(spec, cache, False, None, trained_on)
        except UserError:
            if encoding is None:
                raise
    source, converted = _converted(spec, cache, False, encoding, trained_on)
    if not source.has_columns and encoding.changes_values():
        raise UserError(
            f"The model was trained on a table's encoded columns, but {source.origin} is no table. "
            "Give it tables with the same columns."
        )
    return source, converted


def _converted(
    spec: RunSpec,
    cache: Cache,
    for_training: bool,
    encoding: Encoding | None = None,
    trained_on: str | None = None,
) -> tuple[Source, Converted]:
    folder = dataset_folder(spec.dataset_path, cache.root)
    chosen = Chosen(*spec.affecting(Affects.COLUMNS).values(), task=spec.task, encoding=encoding)
    source = find_source(spec.dataset, folder, chosen)
    if (
        for_training
        and replace(chosen, weight=None, task=None) != Chosen()
        and not source.has_columns
    ):
        settings = spec.affecting(Affects.COLUMNS) | {"weight_column": None}
        given = [flag(name) for name, value in settings.items() if value is not None]
        raise UserError(
            f"{source.origin} is not a folder of tables, so it has no columns to choose. "
            f"Leave out {', '.join(given)}."
        )
    if chosen.weight and not is_none(chosen.weight) and not source.has_weights:
        raise UserError(f"{source.origin} has no weights to choose. Give --weight-column none.")
    links = None
    if spec.task == LINK:
        holds_out = for_training or digest(source.fingerprint) == trained_on
        links = Recipe(spec.seed, edge_shares(spec.edge_shares or "") if holds_out else None)
    split_of = partial(_split, cache, seed=spec.seed)
    may_fit = for_training or bool(spec.ignore_features)
    try:
        return source, convert(source, chosen, spec.directed, cache, split_of, may_fit, links)
    except MissingLabelError:
        if for_training:
            raise
    without = dict.fromkeys(("label_column", "edge_split_column", "time_column"))
    return _converted(spec.model_copy(update=without), cache, for_training, encoding)


def _warn(warnings: list[str]) -> tuple[str, ...]:
    for warning in warnings if _is_first_rank() else ():
        events.note(f"Warning: {warning}")
    return tuple(warnings)


def _is_first_rank() -> bool:
    """Under torchrun and srun every rank prepares the data, but one summary is enough."""
    return os.environ.get("RANK", os.environ.get("SLURM_PROCID", "0")) == "0"


def _split(cache: Cache, labels: str, seed: int) -> str:
    """Cache the source's own split, or a seeded 60/20/20 one, of the labelled vertices only."""
    arrays = cache.open(labels)
    labelled = is_labelled(arrays["labels"])
    if "split" in arrays:
        return cache.entry("split", [labels], lambda: {"split": arrays["split"] * labelled})

    def draw() -> Arrays:
        order = as_ids(shuffled(where(labelled), make_key(seed, "split")))
        split = np.full(len(labelled), UNUSED, dtype=np.uint8)
        split[order] = TEST
        split[order[: round(0.8 * len(order))]] = VAL
        split[order[: round(0.6 * len(order))]] = TRAIN
        return {"split": split}

    return cache.entry("split", [labels, seed], draw)


def _check_split(roles: np.ndarray, spec: RunSpec, origin: str) -> list[str]:
    """Refuse a split that the run cannot use, and return warnings for a doubtful one."""
    if spec.task == REGRESSION and not roles.any():
        raise UserError(
            f"{origin} has no target in any split. In a table, name the targets' columns with "
            "--label-column; else give an array of labels."
        )
    if not (roles == TRAIN).any():
        raise UserError(
            f"{origin} has no labelled training vertex. Give some vertices both a label and the "
            "split `train`, or give no split; for tables, see --label-column."
        )
    if not spec.inductive or (share := np.mean(roles != UNUSED)) >= _MIN_INDUCTIVE_SHARE:
        return []
    return [
        f"Only {share:.1%} of the vertices are in a split, and --inductive hides all others from "
        "training. Leave it out to learn from their features and edges."
    ]
