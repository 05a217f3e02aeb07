"""Reads GraphML, GEXF, GML and Pajek through networkx, as a `Table` of nodes and one of edges."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from runners.base.errors import UserError
from runners.datasets.base.columns import plain, shown
from runners.datasets.tables.cells.rows import Hints, RowBatch, Table
from runners.datasets.tables.cells.text_blocks import TextBlocks
from runners.datasets.tables.files import graph_format

Record = dict[str, Any]

# What says how to draw a vertex or an edge, and so is no data.
_DRAWING: dict[str, tuple[str, ...]] = {
    "graphml": (),
    "gexf": ("viz",),
    "gml": ("graphics", "LabelGraphics"),
    "pajek": ("x", "y", "shape"),
}


class RecordTable(Table):
    """A table with a row for each record. `keys` are its first columns."""

    def __init__(self, path: Path, keys: list[str], records: list[Record], hints: Hints) -> None:
        attributes = (name for record in records for name in record)
        super().__init__(path, list(dict.fromkeys([*keys, *attributes])))
        self.hints, self._keys, self._records = hints, keys, records

    def read(self) -> Iterator[RowBatch]:
        if self._records:
            columns = [
                [_as_cell(record.get(name)) for record in self._records] for name in self.names
            ]
            yield RowBatch(self, [pa.array(cells, pa.string()) for cells in columns], self._place)

    def _place(self, row: int) -> str:
        return ", ".join(f"{key} {shown(str(self._records[row][key]))}" for key in self._keys)


def open_graph_nodes(path: Path) -> RecordTable:
    graph = _read(path)
    defaults = graph.graph.get("node_default", {})
    records = [
        _data(path, defaults | attributes, ("id",)) | {"id": vertex}
        for vertex, attributes in graph.nodes(data=True)
    ]
    if all(str(record.get("label")) == str(record["id"]) for record in records):
        for record in records:  # GEXF and GML repeat the id there.
            record.pop("label", None)
    return RecordTable(path, ["id"], records, Hints())


def open_graph_edges(path: Path) -> RecordTable:
    graph = _read(path)
    defaults = graph.graph.get("edge_default", {})
    records = [
        _data(path, defaults | attributes, ("id", "source", "target"))
        | {"source": source, "target": target}
        for source, target, attributes in graph.edges(data=True)
    ]
    if any("weight" in record for record in records):  # These formats leave out a weight of 1.
        records = [{"weight": 1} | record for record in records]
    hints = Hints(is_undirected=not graph.is_directed())
    return RecordTable(path, ["source", "target"], records, hints)


def _data(path: Path, attributes: Record, reserved: tuple[str, ...]) -> Record:
    """Return the attributes that are data, without those that have a `reserved` name."""
    drawing = _DRAWING[graph_format(path)]
    return {
        name: value
        for name, value in attributes.items()
        if name not in drawing and plain(name) not in reserved
    }


def _as_cell(value: Any) -> str:
    return "" if value is None else str(value)


def _read(path: Path) -> Any:
    try:
        import networkx as nx
    except ImportError:
        raise UserError(f"Reading {path} takes networkx. Run: pip install networkx") from None
    match graph_format(path):
        case "graphml":
            return nx.read_graphml(path)
        case "gexf":
            return nx.read_gexf(path)
        case "gml":
            graph = nx.parse_gml(_text(path), label="id")
            labels = nx.get_node_attributes(graph, "label")
            are_names = len(set(labels.values())) == len(graph)
            return nx.relabel_nodes(graph, labels) if are_names else graph
        case _:
            text = _checked_pajek(path)
            graph = nx.parse_pajek(text)
            declared = re.search(r"^\*vertices\s+(\d+)", text, re.IGNORECASE | re.MULTILINE)
            if declared and int(declared[1]) != len(graph):
                raise UserError(f"{path}: some vertices have the same label. Give each its own.")
            return graph


def _checked_pajek(path: Path) -> str:
    """Return the text without comments and empty sections. networkx reads one list of edges."""
    lines = [line for line in _text(path).splitlines() if line.strip() and line[0] != "%"]
    following = [*lines[1:], "*"]
    lines = [
        line for line, below in zip(lines, following, strict=True) if not line[0] == below[0] == "*"
    ]
    sections = [line.split()[0].lower() for line in lines if line.startswith("*")]
    if sections not in (["*vertices", "*edges"], ["*vertices", "*arcs"]):
        raise UserError(
            f"{path} has the sections {', '.join(sections)}. Save it with a list of *Vertices and "
            "one of *Edges or *Arcs, or as GraphML."
        )
    return "\n".join(lines)


def _text(path: Path) -> str:
    return b"".join(block for _, block in TextBlocks(path)).decode()
