"""What a model's input is made of: features, and then learned rows."""

from typing import NamedTuple

from runners.formats.schema import Schema
from runners.settings.spec import RunSpec

_MOST_LEARNED_BY_DEFAULT = 64


class TypeWidths(NamedTuple):
    features: int
    learned: int


def learned_width(spec: RunSpec, schema: Schema | None) -> int:
    """Return the width of the learned rows, or 0. A type without features gets some by default."""
    if spec.learned_embeddings:
        return spec.learned_embeddings
    lacks_features = schema is not None and not all(kind.num_features for kind in schema.types)
    return min(spec.n_hidden, _MOST_LEARNED_BY_DEFAULT) if lacks_features else 0


def type_widths(spec: RunSpec, schema: Schema) -> list[TypeWidths]:
    """Return what each type has. `--learned-embeddings` gives rows to all types."""
    learned = learned_width(spec, schema)
    return [
        TypeWidths(
            0 if spec.ignore_features else kind.num_features,
            learned if spec.learned_embeddings or not kind.num_features else 0,
        )
        for kind in schema.types
    ]


def input_width(spec: RunSpec, num_features: int, schema: Schema | None) -> int:
    """Return the width of the one matrix that holds the input rows of all types."""
    return (0 if spec.ignore_features else num_features) + learned_width(spec, schema)


def input_columns(spec: RunSpec, schema: Schema, vertex_type: int) -> list[int]:
    """Return the columns of that matrix that a type has. Its others are zero."""
    end = input_width(spec, max(1, *(kind.num_features for kind in schema.types)), schema)
    features, learned = type_widths(spec, schema)[vertex_type]
    return [*range(features), *range(end - learned, end)]
