"""Which vertices of a typed graph have learned rows, so that new tables can find theirs."""

import json

import numpy as np
from numpy.typing import NDArray

from runners.base.errors import UserError
from runners.base.files import write_text
from runners.context import Context
from runners.formats.records import RunFiles
from runners.formats.schema import Schema, VertexType
from runners.models.input_widths import type_widths

NEW = -1
_FORMAT_VERSION = 1


def write_learned_ids(context: Context, files: RunFiles) -> None:
    """List the ids of the rows of `files.learned_embeddings`, if they have types and names."""
    schema, texts = context.dataset.schema, context.dataset.id_texts
    if schema is not None and texts is not None:
        ids = {
            kind.name: texts.strings(kind.start, kind.stop) for kind in _learned(context, schema)
        }
        write_text(files.learned_ids, json.dumps({"format_version": _FORMAT_VERSION, "ids": ids}))


def trained_rows(
    context: Context, files: RunFiles, trained: Schema
) -> tuple[NDArray[np.int64], list[str]]:
    """Return each vertex's row in the trained table, or `NEW`; and warnings of new vertices."""
    assert context.dataset.schema is not None
    ids, texts, origin = _stored_ids(files), context.dataset.id_texts, context.spec.dataset
    if (ids is None) != (texts is None):
        raise UserError(
            f"The model has learned a row for vertices by their {'ids' if ids else 'numbers'}, "
            f"which {origin} does not have. Give the graph in the form that it had in training."
        )
    first, found, warnings = 0, np.full(len(context.dataset.split), NEW), []
    kinds = zip(_learned(context, trained), _learned(context, context.dataset.schema), strict=True)
    for known, present in kinds:
        if ids is None or texts is None:
            rows = first + _same_numbers(known, present, origin)
        else:
            row_of = {name: row for row, name in enumerate(ids[known.name], first)}
            names = texts.strings(present.start, present.stop)
            rows = np.array([row_of.get(name, NEW) for name in names], np.int64)
        if num_new := int((rows == NEW).sum()):
            warnings.append(
                f"{num_new:,} of the {len(rows):,} vertices of the type {known.name} were not in "
                "the training, so they have no learned row. Zeros stand in for it."
            )
        found[present.start : present.stop] = rows
        first += known.num_vertices
    return found, warnings


def _learned(context: Context, schema: Schema) -> list[VertexType]:
    kinds = zip(schema.types, type_widths(context.spec, schema), strict=True)
    return [kind for kind, widths in kinds if widths.learned]


def _stored_ids(files: RunFiles) -> dict[str, list[str]] | None:
    if not files.trained_ids.exists():
        return None
    stored = json.loads(files.trained_ids.read_bytes())
    if stored["format_version"] > _FORMAT_VERSION:
        raise UserError(f"{files.learned_ids.name} is from a newer release. Upgrade Halograph.")
    ids: dict[str, list[str]] = stored["ids"]
    return ids


def _same_numbers(known: VertexType, present: VertexType, origin: str) -> NDArray[np.int64]:
    if known.num_vertices != present.num_vertices:
        raise UserError(
            f"The model has learned a row for each of its {known.num_vertices:,} vertices of the "
            f"type {known.name}, but {origin} has {present.num_vertices:,}. Give it the same ones "
            "in the same order, or train again."
        )
    return np.arange(known.num_vertices)
