"""Writing a table of edges, and reading it back without preparing it."""

import random

from runners.datasets.base.columns import Chosen
from runners.datasets.base.raw import checked
from runners.datasets.sources import find_source
from runners.settings.tasks import TASKS


def random_pairs(num_vertices=40, num_edges=120, seed=0):
    """Distinct pairs in a random order, with either end first, in which every vertex occurs."""
    draw = random.Random(seed)
    pairs = {(vertex, vertex + 1) for vertex in range(1, num_vertices - 1)} | {(0, 2)}
    while len(pairs) < num_edges:
        pairs |= {tuple(sorted(draw.sample(range(num_vertices), 2)))} - {(0, 1)}
    return [pair[:: draw.choice([1, -1])] for pair in draw.sample(sorted(pairs), len(pairs))]


def as_text(rows, header=None, delimiter=","):
    lines = [delimiter.join(map(str, row)) for row in rows]
    return "\n".join([header, *lines] if header else lines) + "\n"


def read_files(folder, dataset, task="link", **flags):
    kind = TASKS[task or "classification"].labels
    source = find_source(str(dataset), folder, Chosen(label_kind=kind, **flags))
    return checked(source.read(), source.origin, kind)


def reader(folder):
    """Return a function that reads a text of edges, alone or with a text of `nodes`."""

    def read(edges, nodes=None, name="edges.csv", **flags):
        (folder / name).write_text(edges)
        (folder / "nodes.csv").write_text(nodes or "")
        return read_files(folder, f"{'--nodes nodes.csv ' * bool(nodes)}--edges {name}", **flags)

    return read


def named_pairs(raw):
    ids = raw.ids.strings()
    return [(ids[a], ids[b]) for a, b in zip(raw.sources, raw.targets, strict=True)]


def as_names(pairs):
    return [(str(a), str(b)) for a, b, *_ in pairs]
