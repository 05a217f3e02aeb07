"""A random graph, written in any layout, comes back as it was or is refused."""

import gzip
import random
from dataclasses import dataclass

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import io, sparse
from support.edge_tables import random_pairs, read_files

from runners.base.errors import UserError
from runners.datasets.base.raw import SPLIT_NAMES
from runners.datasets.tables.cells import text_blocks

NUM_SEEDS = 4
ENDS = [("source", "target"), ("Src", "Dst"), ("from_id", "to_id"), (":START_ID", ":END_ID")]
ENDS += [("user1Id", "user2Id"), ("Start Node", "End Node")]


@dataclass
class Case:
    """A graph, and how to write it. A layout leaves out of `edges` what it cannot hold."""

    ids: list
    edges: pd.DataFrame
    draw: random.Random
    folder: object
    is_undirected: bool = False

    def keep(self, *columns):
        self.edges = self.edges[["source", "target", *self.edges.columns.intersection(columns)]]
        return self.edges

    def numbered(self, first=0):
        numbers = {name: first + number for number, name in enumerate(self.ids)}
        self.ids = list(numbers.values())
        for end in ("source", "target"):
            self.edges[end] = self.edges[end].map(numbers)
        return self

    def named(self, **names):
        source, target = self.draw.choice(ENDS)
        return self.edges.rename(columns={"source": source, "target": target} | names)

    def text(self, frame, above="", **options):
        options = {"index": False, "sep": self.draw.choice(",;\t| ")} | options
        data = (above + frame.to_csv(**options)).encode(self.draw.choice(["utf-8", "utf-16"]))
        (self.folder / "edges.txt").write_bytes(self.draw.choice([bytes, gzip.compress])(data))
        return self.files("edges.txt")

    def files(self, edges, needs_nodes=False):
        if not needs_nodes and self.draw.random() < 0.5:
            return f"--edges {edges}"
        pd.DataFrame({"id": self.ids}).to_csv(self.folder / "nodes.csv", index=False)
        return f"--nodes nodes.csv --edges {edges}"


def random_case(seed, folder):
    draw = random.Random(seed)
    size = draw.randint(25, 45)
    forms = ["{}", "{}", "n{}", "0{}", "é {}", "{}.5"]
    ids = list(map(draw.choice(forms).format, draw.sample(range(2, 99), size)))
    pairs = random_pairs(size, draw.randint(2, 4) * size, seed)
    edges = pd.DataFrame([(ids[a], ids[b]) for a, b in pairs], columns=["source", "target"])
    if draw.random() < 0.5:
        edges["weight"] = draw.choices([0.5, 1, 2, 7], k=len(edges))
    if draw.random() < 0.5:
        edges["split"] = draw.choices(SPLIT_NAMES[1:], k=len(edges))
    return Case(ids, edges, draw, folder)


def with_split(case):
    case.edges["split"] = case.draw.choices(SPLIT_NAMES[1:], k=len(case.edges))
    return case


def shuffled(case, frame):
    return frame[case.draw.sample(list(frame), frame.shape[1])]


def parquet(case):
    shuffled(case, case.named()).to_parquet(case.folder / "edges.parquet")
    return case.files("edges.parquet")


def parts(case):
    (case.folder / "edges").mkdir()
    frame = case.named()
    for number, part in enumerate([frame[:20], frame[20:]]):
        part.to_parquet(case.folder / f"edges/part-{number}.parquet")
    return case.files("edges")


def as_matrix(case, size=None):
    edges = case.numbered().keep("weight")
    values = edges.get("weight", np.ones(len(edges)))
    return sparse.coo_array((values, (edges.source, edges.target)), 2 * (size or len(case.ids),))


def matrix_market(case):
    io.mmwrite(case.folder / "edges.mtx", as_matrix(case))
    return case.files("edges.mtx", needs_nodes=True)


def short_matrix(case):
    dataset = matrix_market(case)
    with (case.folder / "nodes.csv").open("a") as file:
        file.write(f"{len(case.ids)}\n")
    case.ids.append(len(case.ids))
    return dataset


def exported(write, ending):
    def layout(case):
        case.is_undirected = case.draw.random() < 0.5
        kind = nx.Graph if case.is_undirected else nx.DiGraph
        attributes = list(case.keep("weight") if ending == "net" else case.edges)[2:] or None
        graph = nx.from_pandas_edgelist(case.edges, edge_attr=attributes, create_using=kind)
        write(graph, case.folder / f"g.{ending}")
        return f"g.{ending}"

    return layout


def arrays(case, name="edge_index", transpose=True, dtype=int):
    ends = case.numbered().edges[["source", "target"]].to_numpy(dtype)
    saved = {name: ends.T if transpose else ends}
    if "weight" in case.edges:
        saved["edge_weight"] = case.edges.weight.to_numpy()
    if "split" in case.edges:
        saved["edge_split"] = case.edges.split.map(SPLIT_NAMES.index).to_numpy(int)
    np.savez(case.folder / "g.npz", **saved)
    return "g.npz"


def scipy_matrix(case):
    sparse.save_npz(case.folder / "g.npz", as_matrix(case).tocsr())
    return "g.npz"


def masks(case):
    frame = with_split(case).named()
    flags = {f"{name}_mask": frame.split == name for name in SPLIT_NAMES[1:]}
    return case.text(frame.drop(columns="split").assign(**flags))


def floats(case):
    frame = case.numbered(2).keep("weight").astype(float)
    return case.text(frame, header=False, float_format=case.draw.choice([None, "%.18e"]))


def other_split_words(case):
    name = case.draw.choice(["split", "set", "fold", "role"])
    numbers = [["0", "1", "2"]] * (name != "role")  # Nothing tells those from ratings.
    words = case.draw.choice([["Training", "dev", "TEST"], ["tr", "va", "te"], *numbers])
    frame = with_split(case).named(split=name)
    return case.text(frame.replace(dict(zip(SPLIT_NAMES[1:], words, strict=True))))


def triples(case):
    frame = case.keep().copy()
    relations = case.draw.choice([["likes", "knows"], [1, 2, 3]])
    frame.insert(case.draw.choice([0, 1]), "relation", case.draw.choices(relations, k=len(frame)))
    return case.text(frame, header=False)


def non_edges(case):
    edges = case.keep()
    others = edges.assign(target=np.roll(edges.target, 1))
    name = case.draw.choice(["y", "label", "interacts"])
    frame = pd.concat([edges.assign(**{name: 1}), others.assign(**{name: 0})])
    return case.text(frame, header=case.draw.random() < 0.7)


def adjacency_list(case):
    lists = case.numbered().keep().groupby("source").target.agg(list)
    lines = (" ".join(map(str, [source, *targets])) for source, targets in lists.items())
    (case.folder / "edges.txt").write_text("\n".join(lines))
    return case.files("edges.txt")


ACCEPTED = {
    "header": lambda case: case.text(shuffled(case, case.named())),
    "title": lambda case: case.text(case.edges, "Monday's export\n\n"),
    "index under a header": lambda case: case.text(case.named(), index=True, sep=","),
    "edge list": lambda case: case.text(case.keep("weight"), "# A comment\n", header=False),
    "konect": lambda case: case.text(case.keep("weight"), "% asym\n", header=False),
    "other split names": lambda case: case.text(with_split(case).named(split="Subset")),
    "masks": masks,
    "floats": floats,
    "parquet": parquet,
    "parts": parts,
    "matrix market": matrix_market,
    "graphml": exported(nx.write_graphml, "graphml"),
    "gexf": exported(nx.write_gexf, "gexf"),
    "gml": exported(nx.write_gml, "gml"),
    "pajek": exported(nx.write_pajek, "net"),
    "edge_index": arrays,
    "edges by row": lambda case: arrays(case, "edges", transpose=False),
    "scipy": scipy_matrix,
}
NEAR_MISSES = {
    "transposed": lambda case: case.text(case.edges.T, header=False),
    "transposed with names": lambda case: case.text(case.edges.T, header=False, index=True),
    "transposed under numbers": lambda case: case.text(case.edges.T, index=True),
    "transposed array": lambda case: arrays(case, transpose=False),
    "array of floats": lambda case: arrays(case, dtype=float),
    "index": lambda case: case.text(case.edges, header=False, index=True),
    "shuffled index": lambda case: case.text(
        case.edges.sample(frac=1, random_state=0), header=False, index=True
    ),
    "unnamed columns": lambda case: case.text(
        pd.DataFrame(case.edges.to_numpy()), index=case.draw.random() < 0.5
    ),
    "unusual names": lambda case: case.text(
        case.named(source="user", target="friend"), index=case.draw.random() < 0.5
    ),
    "split without a header": lambda case: case.text(with_split(case).edges, header=False),
    "other split words": other_split_words,
    "columns in reverse": lambda case: (
        case.text(case.edges.iloc[:, ::-1], header=False)
        if case.edges.shape[1] > 2
        else parquet(case)
    ),
    "size line": lambda case: case.text(
        case.numbered().keep(), f"{len(case.ids)} {len(case.edges)}\n", header=False, sep=" "
    ),
    "triples": triples,
    "non-edges": non_edges,
    "adjacency list": adjacency_list,
    "adjacency matrix": lambda case: case.text(
        pd.DataFrame(as_matrix(case).toarray()),
        **dict.fromkeys(("header", "index"), case.draw.random() < 0.5),
    ),
    "short matrix": short_matrix,
}


def assert_is_the_graph(raw, case):
    def edge(source, target, weight, split):
        ends = [str(source), str(target)]
        return (*(sorted(ends) if case.is_undirected else ends), float(weight), split)

    ids = np.array(raw.ids.strings() if raw.ids else range(len(raw.labels)), str)
    assert sorted(ids) == sorted(map(str, case.ids))
    weights = np.ones(len(raw.sources)) if raw.weights is None else raw.weights
    roles = np.zeros(len(raw.sources), int) if raw.edge_roles is None else raw.edge_roles
    found = map(edge, ids[raw.sources], ids[raw.targets], weights, np.take(SPLIT_NAMES, roles))
    written = case.edges.reindex(columns=["source", "target", "weight", "split"])
    expected = [
        edge(*row) for row in written.astype(object).fillna({"weight": 1, "split": ""}).to_numpy()
    ]
    assert sorted(found) == sorted(expected)
    assert raw.is_undirected == case.is_undirected


@pytest.mark.parametrize("layout", [*ACCEPTED, *NEAR_MISSES])
def test_a_random_graph_comes_back_or_is_refused(tmp_path, monkeypatch, layout):
    for seed in range(NUM_SEEDS):
        (folder := tmp_path / str(seed)).mkdir()
        case = random_case(f"{layout} {seed}", folder)
        monkeypatch.setattr(text_blocks, "BLOCK_BYTES", case.draw.choice([512, 1 << 20]))
        dataset = (ACCEPTED | NEAR_MISSES)[layout](case)
        try:
            raw = read_files(folder, dataset)
        except UserError as error:
            # "Cannot read" would be an exception that nobody expected.
            assert layout in NEAR_MISSES and "Cannot read" not in str(error), error
        else:
            assert_is_the_graph(raw, case)
