"""Describes a typed graph for the user, before training starts."""

from runners.base.cache import Arrays
from runners.datasets.summary import labels_and_split
from runners.formats.schema import Schema
from runners.settings.spec import RunSpec
from runners.settings.tasks import EDGES

_MAX_RELATIONS_SHOWN = 40


def describe_typed(
    name: str, schema: Schema, labelling: Arrays, split: Arrays, spec: RunSpec, for_training: bool
) -> list[str]:
    """`labelling` and `split` are those of the labelled edges, or else of all vertices."""
    given = [number for number, each in enumerate(schema.relations) if each.table == number]
    num_edges = sum(schema.relations[number].num_edges for number in given)
    lines = [f"Dataset {name}: {schema.types[-1].stop:,} vertices, {num_edges:,} edges"]
    for number, vertex_type in enumerate(schema.types):
        features = f"{vertex_type.num_features:,} features" if vertex_type.num_features else ""
        parts = [f"{vertex_type.num_vertices:,} vertices", features or "no features"]
        parts += ["labels"] * (number == schema.labelled_type)
        lines.append(f"{vertex_type.name}: {', '.join(parts)}.")
    for number in given[:_MAX_RELATIONS_SHOWN]:
        relation = schema.relations[number]
        source, title, target = schema.edge_type(number)
        parts = [f"{relation.num_edges:,} edges"]
        parts += [f"{relation.num_features:,} features"] * (relation.num_features > 0)
        parts += ["labels"] * (number == schema.labelled_relation)
        arrow = "->" if relation.reverse is None else "<->"
        lines.append(f"{title} ({source} {arrow} {target}): {', '.join(parts)}.")
    if len(given) > _MAX_RELATIONS_SHOWN:
        lines.append(f"And {len(given) - _MAX_RELATIONS_SHOWN:,} more relations.")
    if spec.task_rules.labels == EDGES:  # Their split is among the notes.
        return lines
    rows = slice(None)
    if schema.labelled_type is not None:
        rows = slice(*schema.starts[schema.labelled_type : schema.labelled_type + 2])
    of_rows = {name: labelling[name][rows] for name in ("labels", "split") if name in labelling}
    of_labels = labels_and_split(labelling | of_rows, split["split"][rows], spec, for_training)
    if schema.is_split_by_time:
        of_labels = [line.replace("Split, as given", "Split, by time") for line in of_labels]
    elif schema.labelled_relation is not None:
        of_labels = [line.replace("Split, 60/20/20", "Split, by pair") for line in of_labels]
    return lines + of_labels
