"""The joined graph, against a list of its messages."""

from collections import Counter

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from runners.datasets.base.typed import RawRelation, RawTable, RawTyped, Reverse, bare_rows
from runners.datasets.typed.building import build_graph, schema_for


def random_graph(random):
    def table(name, count, features=None):
        is_late = random.random(count) < 0.3 if random.random() < 0.3 else None
        return RawTable(name, bare_rows(count, features), is_late=is_late)

    types = [table(f"t{n}", random.integers(1, 5)) for n in range(random.integers(1, 4))]
    relations = []
    for number in range(random.integers(4)):
        (source, target), count = random.integers(len(types), size=2).tolist(), random.integers(9)
        ends = [random.integers(types[end].num_rows, size=count) for end in (source, target)]
        rows = table(f"r{number}", count, np.ones((count, 1)) if random.random() < 0.4 else None)
        weights = random.integers(3, size=count) if random.random() < 0.4 else None
        ways = [Reverse.ADDED, Reverse.NONE, *[Reverse.SAME] * (source == target)]
        relations.append(RawRelation(rows, source, target, *ends, weights, random.choice(ways)))
    return RawTyped(types, relations)


def messages(raw, schema):
    """Each message as its receiver, sender and relation, with its weight."""
    found = []
    for number, relation in enumerate(schema.relations):
        rows, late = raw.relations[relation.table], raw.types[relation.source].is_late
        weights = np.ones(len(rows.sources)) if rows.weights is None else rows.weights
        edges = [
            (*(ends if relation.table == number else ends[::-1]), weights[row])
            for row, ends in enumerate(zip(rows.sources, rows.targets, strict=True))
            if weights[row] and (rows.table.is_late is None or not rows.table.is_late[row])
        ]
        if rows.reverse is Reverse.SAME:
            edges += [(b, a, w) for a, b, w in edges if (b, a) not in {e[:2] for e in edges}]
        if not relation.num_features and rows.table.is_late is None:
            sums = Counter()
            for a, b, weight in edges:
                sums[a, b] = 1 if rows.weights is None else sums[a, b] + weight
            edges = [(*ends, weight) for ends, weight in sums.items()]
        first, second = schema.starts[[relation.source, relation.target]]
        found += [
            (b + second, a + first, number, w) for a, b, w in edges if late is None or not late[a]
        ]
    return sorted(found)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.integers(0, 2**32))
def test_the_graph_has_each_message_once_and_in_order(seed):
    raw = random_graph(np.random.default_rng(seed))
    schema = schema_for(raw, "graph")
    graph = build_graph(raw, schema, "graph")
    receivers = np.repeat(np.arange(graph.num_vertices), np.diff(graph.indptr))
    weights = np.ones(graph.num_edges) if graph.weights is None else graph.weights
    entries = list(zip(receivers, graph.indices, graph.relations, weights, strict=True))
    assert sorted(entries) == messages(raw, schema)
    assert [entry[:3] for entry in entries] == sorted(entry[:3] for entry in entries)
    assert graph.simple().num_edges == len({entry[:2] for entry in entries if entry[0] != entry[1]})
