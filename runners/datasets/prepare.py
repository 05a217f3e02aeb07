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
from runners.base.exits import advising_on_memory
from runners.base.files import digest
from runners.base.keys import make_key, shuffled
from runners.base.places import dataset_folder
from runners.datasets.base.columns import Chosen, MissingLabelError, is_none
from runners.datasets.base.parsed import placeholders_in
from runners.datasets.base.raw import TEST, TRAIN, UNLABELLED, UNUSED, VAL, is_labelled
from runners.datasets.base.texts import Texts
from runners.datasets.convert import Converted, convert
from runners.datasets.encoding.cached import Fitting
from runners.datasets.features import pack_features, some_rows
from runners.datasets.label_checks import (
    check_classes,
    check_split,
    check_targets,
    check_validation,
    naming_edges,
)
from runners.datasets.links.splitting import SplitRecipe
from runners.datasets.links.stored import Links
from runners.datasets.loaded import Dataset
from runners.datasets.sources import Source, find_source
from runners.datasets.stored_keys import is_stored_run
from runners.datasets.summary import NO_FEATURES, describe
from runners.datasets.typed.checks import check_settings
from runners.datasets.typed.convert import convert_typed
from runners.datasets.typed.stored import cached_schema
from runners.datasets.typed.summary import describe_typed
from runners.formats.encoding import Encoding
from runners.formats.job import PreparedData
from runners.graph.csr import CsrGraph, Ids, as_ids, where
from runners.graph.placement import place
from runners.settings.recommending import settled_by_data
from runners.settings.rules.base import Settings, flag
from runners.settings.spec import RunSpec
from runners.settings.tags import Affects
from runners.settings.tasks import EDGES, NUMBERS, edge_shares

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
    A prediction or a resumed run gives the `encoding` of its model. Without `for_training`, the
    graph needs no labels, every view is the whole graph, and edges are held out only if it is the
    source that the run was `trained_on`.
    """
    source, converted, is_stored = _converted(spec, cache, for_training, encoding, trained_on)
    labels, graph, features = converted.labels, converted.graph, converted.features
    split = converted.split
    roles = cache.open(split)["split"]
    inductive = spec.inductive and for_training
    settled = _settled(converted, spec, cache) if for_training and spec.left_to_data else {}
    spec = spec.settled(settled, workers)

    def induced(*kept: int) -> str:
        def build() -> Arrays:
            return CsrGraph(**cache.open(graph)).induced(np.isin(roles, kept)).arrays()

        return cache.entry("graph", [graph, split, kept], build) if inductive else graph

    train_graph = induced(TRAIN)
    labelling, of_examples = map(cache.open, converted.examples)
    if converted.typed:
        schema = cached_schema(cache.open(converted.typed.outline))
        check_settings(schema, spec, source, for_training)
        lines = describe_typed(source.origin, schema, labelling, of_examples, spec, for_training)
        if _is_first_rank():
            events.emit("dataset", text="\n  ".join(lines + converted.notes))
    elif _is_first_rank():
        width = int(cache.open(features[0])["shape"][1])
        whole = CsrGraph(**cache.open(graph))
        trained = CsrGraph(**cache.open(train_graph)) if for_training else None
        text = describe(
            source.origin, whole, width, cache.open(labels), roles, converted.notes, spec, trained
        )
        events.emit("dataset", text=text)
    warnings = _warn(converted.warnings)  # First, as they may explain a refusal.
    if for_training:
        # A resumed run has settled what its data means.
        if (encoding is None or spec.init_from) and not is_stored:
            as_read = spec.model_copy(update=source.label_settings)
            with source.wording(), naming_edges(converted.examples[0] != labels, source.origin):
                warnings += _warn(_check_meaning(converted, as_read, cache, source.origin))
            if inductive:
                warnings += _warn(_check_inductive(cache.open(train_graph), roles, source.origin))
        if spec.task_rules.labels == EDGES and not spec.no_eval:
            Links(cache.open(split)).check_metric(spec.metric, source.origin)
        warnings += _warn(check_validation(of_examples, "split" in labelling, spec, source.origin))
    if spec.ignore_features and not converted.typed:
        # One column of zeros is all that hosts are sent and workers load.
        zeros = np.zeros((len(roles), 1), np.float32)
        features = (cache.entry("features", len(roles), lambda: pack_features(zeros)),)

    def owners(of_graph: str, training_only: bool, recipe: list[Any]) -> str:
        def build() -> Arrays:
            if sum(workers) > 1:
                events.note(f"Partitioning {source.origin} for {sum(workers)} workers")
            members = roles == TRAIN if training_only else np.ones(len(roles), dtype=bool)
            advice = "Prepare it on a larger machine."
            if for_training and recipe[0].startswith("min-"):
                advice = "Prepare it on a larger machine, or give --partition random."
            with advising_on_memory(f"partitioning {source.origin}", advice):
                return place(
                    CsrGraph(**cache.open(of_graph)).simple(), members, roles == TRAIN, recipe
                )

        return cache.entry("owners", [of_graph, split, training_only, recipe], build)

    def eval_owners() -> str:
        kind = "random" if spec.partition == "random" else "min-cut"
        return owners(graph, False, [kind, *workers])

    evaluates = not (for_training and spec.no_eval)
    recipe = spec.rules.placement(workers)
    return PreparedData(
        labels=labels,
        features=features,
        typed=converted.typed,
        encoding=None if spec.ignore_features and not converted.typed else converted.encoding,
        split=split,
        graph=graph,
        train_graph=train_graph,
        train_owners=owners(train_graph, inductive, recipe) if for_training else eval_owners(),
        val_graph=induced(TRAIN, VAL) if evaluates else None,
        eval_owners=eval_owners() if evaluates else None,
        source=digest(source.fingerprint),
        is_stored_run=is_stored,
        has_filled_features=NO_FEATURES in converted.notes,
        warnings=warnings,
        settled=settled,
    )


def cut_features(
    data: PreparedData, spec: RunSpec, workers: Sequence[int], server: int, cache: Cache
) -> tuple[str, ...]:
    """Cache shards of the feature rows that `server` reads, for a host with no shared folder.

    Each shard holds one hop, so a run that reaches farther than the last adds only its new hops.
    """
    spec = spec.settled(data.settled, workers)
    ranks = range(sum(workers[:server]), sum(workers[: server + 1]))
    parts, reach = spec.rules.input_parts(ranks, sum(workers)), spec.rules.reach()

    def owned(owners: str, by: Sequence[int]) -> Ids:
        return where(np.isin(cache.open(owners)["owners"], by))

    def shard(features: str, ids: Ids, *inputs: object) -> str:
        key = [features, data.train_owners, parts, *inputs]
        return cache.entry("features", key, lambda: some_rows(cache.open(features), ids))

    def of_each_type(ids: Ids, *inputs: object) -> list[str]:
        return [shard(features, ids, *inputs) for features in data.features]

    graph = CsrGraph(**cache.open(data.train_graph))
    roots = owned(data.train_owners, parts)
    if is_widened := spec.method != "bulk-sampling" and spec.rules.has_minibatches():
        roots = _with_other_ends(roots, Dataset(data, cache))
    distances = graph.distances(roots, reach)
    of_roots = [len(roots), data.typed and data.typed.edge_split] if is_widened else []
    hops = [hop for hop in range(reach + 1) if hop == 0 or (distances == hop).any()]
    shards = [
        name for hop in hops for name in of_each_type(where(distances == hop), hop, *of_roots)
    ]
    if data.eval_owners is not None:
        evaluated = owned(data.eval_owners, ranks)
        if len(missing := evaluated[distances[evaluated] > 0]):
            shards += of_each_type(missing, data.eval_owners, list(ranks), *of_roots)
    return tuple(shards)


def _with_other_ends(vertices: Ids, dataset: Dataset) -> Ids:
    """Add the vertices that the minibatches of the owner of `vertices` may need outputs of."""
    if dataset.links:  # A negative may be any pair.
        return as_ids(np.arange(len(dataset.split)))
    if edges := dataset.labelled_edges:
        return np.union1d(vertices, edges.targets[np.isin(edges.sources, vertices)])
    return vertices


def _converted(
    spec: RunSpec,
    cache: Cache,
    for_training: bool,
    encoding: Encoding | None,
    trained_on: str | None,
) -> tuple[Source, Converted, bool]:
    """Also return whether these are the files and flags of an earlier release's run."""
    folder = dataset_folder(spec.dataset_path, cache.root)
    flags = spec.affecting(Affects.COLUMNS)
    label_kind = spec.task_rules.labels
    chosen = Chosen(*flags.values(), sides=spec.sides, label_kind=label_kind, encoding=encoding)
    source = find_source(spec.dataset, folder, chosen, cache)
    if is_stored := is_stored_run(spec, source):
        chosen = replace(chosen, is_stored_run=True)
        source = find_source(spec.dataset, folder, chosen, cache)
    if not source.has_columns:
        for_tables = flags | {"weight_column": None, "unlabelled": None}
        if is_none(spec.edge_feature_columns):  # From Python, it leaves out an `edge_attr`.
            for_tables["edge_feature_columns"] = None
        given = [flag(name) for name, value in for_tables.items() if value is not None]
        if for_training and given:
            raise UserError(
                f"{source.origin} is not a folder of tables, so it has no columns to choose. "
                f"Leave out {', '.join(given)}."
            )
        if encoding and encoding.changes_values():
            raise UserError(
                f"The model was trained on a table's scaled or encoded columns, but "
                f"{source.origin} is no table. Give it tables with the same columns."
            )
    if chosen.weight and not is_none(chosen.weight) and not source.has_weights:
        raise UserError(f"{source.origin} has no weights to choose. Give --weight-column none.")
    links = None
    if spec.task_rules.labels == EDGES:
        holds_out = for_training or is_stored or digest(source.fingerprint) == trained_on
        shares = edge_shares(spec.edge_shares or "") if holds_out else None
        links = SplitRecipe(spec.seed, shares, spec.sides, spec.time_split == "per-user")
        if spec.predict and not source.is_typed:
            raise UserError(f"{source.origin} has no relations to choose. Leave out --predict.")
    split_of = partial(_split, cache, seed=spec.seed)
    # A model that stored no encoding was trained on numbers as they were.
    scale = spec.scale if for_training and not is_stored else "none"
    has_bins = bool(source.label_settings.get("label_bins") or spec.label_bins)
    fitting = Fitting(scale, spec.inductive and for_training, has_bins)
    try:
        if source.is_typed:
            with source.wording():
                converted = convert_typed(source, chosen, cache, split_of, fitting, spec, links)
        else:
            converted = convert(source, chosen, spec.directed, cache, split_of, fitting, links)
    except MissingLabelError:
        if for_training:
            raise
        without = dict.fromkeys(
            ("label_column", "split_column", "edge_split_column", "time_column")
        )
        return _converted(spec.model_copy(update=without), cache, False, encoding, None)
    if converted.encoding and not (for_training or encoding or spec.ignore_features):
        fitted = Encoding.model_validate_json(bytes(cache.open(converted.encoding)["json"]))
        if fitted.changes_values():
            raise UserError(
                f"{source.origin} has gaps or text among its features, but the model was not "
                "trained on a table's columns. Give it only numbers, or choose them with "
                "--feature-columns."
            )
    if placeholders_in(spec.unlabelled) and not source.has_columns:
        if converted.examples[0] != converted.labels:
            raise UserError("--unlabelled takes no arrays of edges. Make their unknown labels NaN.")
        labels = _without_placeholders(cache, converted.labels, placeholders_in(spec.unlabelled))
        converted = replace(converted, labels=labels, split=split_of(labels))
    return source, converted, is_stored


def _settled(converted: Converted, spec: RunSpec, cache: Cache) -> Settings:
    links, has_features = Links(cache.open(converted.split)), NO_FEATURES not in converted.notes
    if converted.typed:
        schema = cached_schema(cache.open(converted.typed.outline))
        has_features = any(vertex_type.num_features for vertex_type in schema.types)
    return settled_by_data(spec.model, links.sides is not None, has_features, links.train.shape[1])


def _without_placeholders(cache: Cache, labels: str, placeholders: list[str]) -> str:
    """Cache an array of labels in which those that `--unlabelled` lists are unknown."""

    def build() -> Arrays:
        arrays = cache.open(labels)
        values, names = arrays["labels"], Texts.among(arrays, "classes")
        try:
            numbers = [float(word) for word in placeholders]
        except ValueError:
            raise UserError("Outside tables, --unlabelled takes numbers, as in -999.") from None
        if values.dtype.kind == "f":
            return arrays | {"labels": np.where(np.isin(values, numbers), np.nan, values)}
        if values.ndim > 1:
            return arrays
        if names:  # Arrays of -1 and 1.
            numbers = [c for c, name in enumerate(names.strings()) if float(name) in numbers]
        return arrays | {"labels": np.where(np.isin(values, numbers), UNLABELLED, values)}

    return cache.entry("labels", [labels, placeholders], build)


def _warn(warnings: list[str]) -> tuple[str, ...]:
    if _is_first_rank():
        for warning in warnings:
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


def _check_meaning(converted: Converted, spec: RunSpec, cache: Cache, origin: str) -> list[str]:
    """Refuse labels and columns that would make the scores wrong, and return warnings."""
    encoded = cache.open(converted.encoding) if converted.encoding else {}

    def refuse(kind: str) -> None:
        if refusals := Texts.among(encoded, kind):
            raise UserError(f"{origin}: {refusals.strings()[0]}")

    labelling, split = map(cache.open, converted.examples)
    roles = split["split"]
    refuse("refusals")
    check_split(labelling, roles, spec, origin)
    warnings = []
    if spec.task_rules.labels == NUMBERS:
        check_targets(labelling, roles, spec, origin)
    elif spec.task_rules.labels != EDGES:
        warnings = check_classes(labelling, roles, spec, origin)
    if converted.typed or not spec.ignore_features:
        refuse("feature_refusals")
    return warnings


def _check_inductive(train_graph: Arrays, roles: np.ndarray, origin: str) -> list[str]:
    """Refuse a training graph without edges, and return a warning for a very small one."""
    if not CsrGraph(**train_graph).num_edges:
        raise UserError(
            f"{origin}: no edge joins two training vertices, so --inductive would train on no "
            "edges. Leave it out, or put more vertices in the split `train`."
        )
    if (share := np.mean(roles != UNUSED)) >= _MIN_INDUCTIVE_SHARE:
        return []
    return [
        f"Only {share:.1%} of the vertices are in a split, and --inductive hides all others from "
        "training. Leave it out to learn from their features and edges."
    ]
