"""Encodes the columns of each table by itself, fitted to the rows that training may read."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
from scipy import sparse

from runners.datasets.base.columns import match_names
from runners.datasets.base.raw import WORD_PREFIX, RawGraph
from runners.datasets.base.texts import Texts
from runners.datasets.base.typed import RawTable, RawTyped
from runners.datasets.encoding.apply import apply
from runners.datasets.encoding.cached import Fitting
from runners.datasets.encoding.describe import notes_on, warnings_about
from runners.datasets.encoding.fit import LeftOut, fit
from runners.datasets.encoding.suspects import giveaways
from runners.formats.encoding import ENCODING_VERSION, Encoding
from runners.graph.csr import Mask

Findings = dict[str, list[str]]
"""`notes`, `warnings`, and the reasons not to start a training: `refusals`, `feature_refusals`."""


def encode_tables(
    raw: RawTyped, fitting: Fitting, trained: Encoding | None, source: str, origin: str
) -> tuple[RawTyped, Encoding, Findings]:
    """Return the tables with their columns as features: by `trained`, or else by a new encoding.

    `source` is a hash of the files and flags.
    """
    findings: Findings = defaultdict(list)
    encodings: dict[str, Encoding] = {}

    def encode(table: RawTable, key: str, is_read: Mask) -> RawTable:
        if table.rows.parsed is None and table.rows.feature_names is None:
            return table
        of_run = trained.tables.get(key) if trained else None
        rows, encodings[key], found = _encoded(
            table, is_read, fitting, of_run, source, f"{origin}, {key}"
        )
        if table.is_labelled and table.rows.parsed and of_run is None:
            found["feature_refusals"] += giveaways(
                table.rows.parsed, table.rows.labels, fitting.has_bins, key.startswith("edges.")
            )
        for kind, lines in found.items():
            findings[kind] += [f"{key}: {line}" for line in lines]
        return replace(table, rows=rows)

    types = [encode(table, f"nodes.{table.name}", _is_early(table)) for table in raw.types]
    relations = []
    for relation in raw.relations:
        table, is_read = relation.table, _is_early(relation.table)
        if raw.cutoffs is not None:
            is_read &= _is_early(types[relation.source])[relation.sources]
            is_read &= _is_early(types[relation.target])[relation.targets]
        relations.append(replace(relation, table=encode(table, f"edges.{table.name}", is_read)))
    encoding = Encoding(
        format_version=ENCODING_VERSION,
        columns=(),
        table=source,
        tables=encodings,
        labelled_table=next((n for n, each in enumerate(raw.tables()) if each.is_labelled), None),
        cutoffs=raw.cutoffs,
    )
    return replace(raw, types=types, relations=relations), trained or encoding, findings


def _is_early(table: RawTable) -> Mask:
    return np.ones(table.num_rows, bool) if table.is_late is None else ~table.is_late


def _encoded(
    table: RawTable,
    is_read: Mask,
    fitting: Fitting,
    trained: Encoding | None,
    source: str,
    origin: str,
) -> tuple[RawGraph, Encoding, Findings]:
    rows, parsed = table.rows, table.rows.parsed
    others = trained.others if trained else _names_in_use(rows, is_read)
    rows = _with_features(rows, list(others), origin)
    encoding = trained or Encoding(format_version=ENCODING_VERSION, columns=(), table=source)
    findings: Findings = {}
    if parsed is not None:
        left_out = LeftOut()
        if trained is None:
            encoding, left_out = fit(parsed, is_read, table.scale or fitting.scale, source)
            findings["refusals"] = list(parsed.refusals)
            findings["feature_refusals"] = list(parsed.feature_refusals)
        rows, surprises = apply(encoding, rows, origin)
        findings["notes"] = list(notes_on(encoding, surprises, left_out))
        if trained:
            findings["warnings"] = list(warnings_about(encoding, surprises, table.num_rows))
    return rows, encoding.model_copy(update={"others": others}), findings


def _names_in_use(rows: RawGraph, is_read: Mask) -> tuple[str, ...]:
    """Return the names of the features from another file, without words of later rows alone."""
    if rows.features is None or rows.feature_names is None:
        return ()
    is_used = np.ravel(abs(rows.features[is_read]).sum(axis=0)) > 0
    named = zip(rows.feature_names.strings(), is_used, strict=True)
    return tuple(name for name, used in named if used or not name.startswith(WORD_PREFIX))


def _with_features(rows: RawGraph, wanted: list[str], origin: str) -> RawGraph:
    """Choose the features from another file by their names. A word that is absent gives zeros."""
    present = rows.feature_names.strings() if rows.feature_names else []
    if wanted == present:
        return rows
    if not wanted:
        return replace(rows, features=None, feature_names=None)
    features = rows.features
    words = {name for name in wanted if name.startswith(WORD_PREFIX)}
    if features is not None and (absent := sorted(words.difference(present))):
        zeros = sparse.csr_array((features.shape[0], len(absent)), dtype=np.float32)
        features = sparse.hstack([sparse.csr_array(features), zeros], format="csr")
        present += absent
    columns = match_names(wanted, present, origin)
    assert features is not None
    return replace(rows, features=features[:, columns], feature_names=Texts.of(wanted))
