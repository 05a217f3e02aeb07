"""Finds the tables in a folder."""

import gzip
import re
from collections.abc import Callable
from pathlib import Path

from runners.base.errors import UserError

_ENDING = r"(\.(csv|tsv|tab|txt|edgelist))?(\.gz)?|\.(parquet|pq)"
_NODES, _EDGES = "nodes|vertices", "edges|edge_?list|links"
_MATRIX, _CONTENT = r"(features|feats|node_features|x)\.npy", r".+\.content(\.gz)?"
_GRAPH_FILE = r".+\.(graphml|gexf|gml|net)(\.gz)?"
_PUBLISHED_EDGES = r".+\.(mtx|cites|edges)(\.gz)?|out\..+"


def find_tables(path: Path) -> list[Path] | None:
    """Return the files of the nodes, the edges and, if there is one, the features; or None."""
    nodes, edges = (_named(path, f"({stem})({_ENDING})") for stem in (_NODES, _EDGES))
    return _one_of_each(path, nodes, edges)


def find_published_tables(path: Path) -> list[Path] | None:
    """Like `find_tables`, but also folders of parts, files that hold a whole graph, and the file
    names of LINQS, Matrix Market and KONECT."""

    def find(stem: str, published: str) -> list[Path]:
        usual = f"({stem})({_ENDING})"
        return _named(path, usual) or _named(path, published) or _named(path, usual, Path.is_dir)

    nodes, edges = find(_NODES, _CONTENT), find(_EDGES, _PUBLISHED_EDGES)
    if tables := _one_of_each(path, nodes, edges):
        return tables
    graphs = at_most_one(list(filter(graph_format, [path, *_named(path, _GRAPH_FILE)])), path)
    return graphs and 2 * graphs  # It is both the nodes' file and the edges'.


def at_most_one(files: list[Path], path: Path) -> list[Path] | None:
    """Return `files`, or None if there are none. Refuse several, as each holds a whole graph."""
    if len(files) > 1:
        names = ", ".join(file.name for file in files)
        raise UserError(f"{path} holds several graphs ({names}). Give --dataset one of the files.")
    return files or None


def graph_format(path: Path) -> str:
    """Return the format of a file that holds both nodes and edges, or "" for any other."""
    match = re.fullmatch(_GRAPH_FILE, path.name.lower())
    if match is None or not path.is_file():
        return ""
    if match[1] != "net":
        return match[1]
    with gzip.open(path) if match[2] else path.open("rb") as file:  # Edge lists are also `.net`.
        return "pajek" if b"*vertices" in file.read(1 << 16).lower() else ""


def part_files(table: Path) -> list[Path]:
    """Return the files that hold a table's rows: itself, or the parts in its folder."""
    if not table.is_dir():
        return [table]
    if (table / "_delta_log").exists():
        raise UserError(f"{table} is a Delta table, whose files keep deleted rows. Export it.")
    # Spark and pyarrow start their other files, such as _SUCCESS, with one of these.
    parts = [
        file
        for file in sorted(table.rglob("*"))
        if file.is_file()
        and file.stat().st_size
        and not any(name.startswith(("_", ".")) for name in file.relative_to(table).parts)
    ]
    if not parts:
        raise UserError(f"{table} is a folder without a table's part files. Write it again.")
    if len({file.suffix for file in parts}) > 1 or find_tables(table):
        raise UserError(
            f"{table} is a folder, but its files are not the parts of one table. Name one file, "
            "or give the folder to --dataset."
        )
    return parts


def is_content(path: Path) -> bool:
    """Whether this is a `.content` file, whose rows are an id, the features and a label."""
    return re.fullmatch(_CONTENT, path.name, re.IGNORECASE) is not None


def is_usual_matrix(path: Path) -> bool:
    return re.fullmatch(_MATRIX, path.name, re.IGNORECASE) is not None


def _one_of_each(path: Path, nodes: list[Path], edges: list[Path]) -> list[Path] | None:
    if not nodes or not edges:
        return None
    matrices = _named(path, _MATRIX)
    for found in (nodes, edges, matrices):
        if len(found) > 1:
            names = " and ".join(file.name for file in found)
            raise UserError(
                f"{path} holds both {names}. Keep only the one to read there, or name the files "
                "with --nodes and --edges."
            )
    return nodes + edges + matrices


def explain_missing_tables(path: Path) -> None:
    """Raise an error that says what is missing, if `path` was probably meant to hold tables."""
    layout = "a folder with nodes.csv and edges.csv (or .tsv, .gz, .parquet): see docs/data.md"
    by_name = "Or name the files with --nodes and --edges."
    table = rf".+(?=\.)({_ENDING}|\.dat)|{_CONTENT}|{_PUBLISHED_EDGES}"
    if path.is_file() and re.fullmatch(table, path.name, re.IGNORECASE):
        raise UserError(f"{path} is a single table. Give --dataset {layout}. {by_name}")
    if sheets := _named(path, rf"({_NODES}|{_EDGES})\.(xlsx?|ods|numbers)"):
        raise UserError(f"{sheets[0]} is a spreadsheet. Save it as CSV in the same folder.")
    if _named(path, table):
        missing = "edges" if _named(path, f"({_NODES})({_ENDING})|{_CONTENT}") else "nodes"
        raise UserError(
            f"{path} has no file named {missing}. A graph is {layout}. {by_name} For tables of "
            "several kinds of thing, `halograph describe FOLDER` drafts a graph.toml."
        )


def _named(
    folder: Path, pattern: str, is_kind: Callable[[Path], bool] = Path.is_file
) -> list[Path]:
    files = sorted(folder.iterdir()) if folder.is_dir() else []
    return [f for f in files if re.fullmatch(pattern, f.name, re.IGNORECASE) and is_kind(f)]
