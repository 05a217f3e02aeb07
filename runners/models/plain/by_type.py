"""Between one matrix of rows and the dicts of a model that takes a tensor per type."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from runners.base.errors import UserError
from runners.blocks.piece import Piece, RowGroup
from runners.formats.schema import Schema
from runners.models.input_widths import TypeWidths


def inputs(
    x: Tensor, piece: Piece, schema: Schema, widths: Sequence[TypeWidths]
) -> dict[str, Tensor]:
    """Return `x_dict`, from the piece's rows `x`: each type's features, then its learned rows."""
    features, learned = x.detach(), x[:, x.shape[1] - max(width.learned for width in widths) :]
    x_dict = {}
    for kind, group, width in zip(schema.types, piece.groups, widths, strict=True):
        assert group.places is not None
        rows = features[:, : width.features].index_select(0, group.places)
        if width.learned:
            rows = torch.cat([rows, learned.index_select(0, group.places)], dim=1)
        x_dict[kind.name] = rows
    return x_dict


def predicted_types(schema: Schema) -> list[int]:
    """Return the types whose outputs the task reads."""
    if schema.labelled_relation is not None:
        relation = schema.relations[schema.labelled_relation]
        return sorted({relation.source, relation.target})
    if schema.labelled_type is not None:
        return [schema.labelled_type]
    return list(range(len(schema.types)))


def logits(outputs: Any, piece: Piece, schema: Schema, width: int) -> Tensor:
    """Return a row for each of the worker's vertices, from what `forward` has returned."""
    wanted = {schema.types[number].name: piece.groups[number] for number in predicted_types(schema)}
    if isinstance(outputs, Tensor) and len(wanted) == 1:
        outputs = dict.fromkeys(wanted, outputs)
    if not isinstance(outputs, Mapping):
        raise UserError(
            f"forward() must return a dict with the rows of {' and '.join(wanted)}, not a "
            f"{type(outputs).__name__}."
        )
    parts = []
    for name, group in wanted.items():
        rows = outputs.get(name)
        rows = rows[:, None] if isinstance(rows, Tensor) and rows.dim() == 1 else rows
        if not isinstance(rows, Tensor) or rows.shape != (len(group), width):
            found = tuple(rows.shape) if isinstance(rows, Tensor) else "nothing"
            raise UserError(
                f"forward() must return {width} logits for each {name}, here "
                f"{(len(group), width)}, not {found}."
            )
        parts.append(rows)
    return joined(parts, list(wanted.values()), piece)


def joined(parts: Sequence[Tensor], groups: Sequence[RowGroup], piece: Piece) -> Tensor:
    """Return a row for each of the worker's vertices. Those of other `groups` get zeros."""
    rows = parts[0].new_zeros(len(piece.outputs), parts[0].shape[1])
    for part, group in zip(parts, groups, strict=True):
        assert group.places is not None
        rows.index_copy_(0, group.places[: group.num_local], part[: group.num_local].to(rows))
    return rows
