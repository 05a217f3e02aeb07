"""Time reading, partitioning and training on synthetic graphs as large as Products and Reddit."""

import gzip
import json
import re
import subprocess
import tempfile
import threading
import time
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from os import environ
from pathlib import Path
from typing import Any

import click
import numpy as np
import psutil
import pyarrow as pa
from pyarrow import csv

from benchmarks.common import HALOGRAPH, Record, show
from runners.datasets.base.raw import SPLIT_NAMES, RawGraph
from runners.datasets.named.synthetic import SHAPES, generate
from runners.graph.csr import CsrGraph
from runners.settings.rules.base import flag

_STORED_EDGES = {"products": 61_859_140, "reddit": 114_615_892}

scale_option = click.option("--scale", default=1.0, help="Share of the real counts.")
graphs_option = click.option(
    "--graph", "names", multiple=True, type=click.Choice(_STORED_EDGES), default=list(_STORED_EDGES)
)


@click.group(help=__doc__)
def main() -> None:
    pass


def stand_in(name: str, scale: float) -> RawGraph:
    """Return a synthetic graph with `scale` times the original's edges, each listed once."""
    shape = SHAPES[f"synthetic-{name}"]
    size = round(scale * shape.num_vertices)
    wanted = round(scale * _STORED_EDGES[name]) // (2 if name == "reddit" else 1)
    raw = generate(shape, size)
    sources, targets = raw.sources, raw.targets
    random = np.random.default_rng(0)
    while True:
        graph = CsrGraph.from_edges(sources, targets, size)
        rows = np.repeat(np.arange(size, dtype=np.int32), np.diff(graph.indptr))
        once = rows < graph.indices
        sources, targets = rows[once], graph.indices[once]
        if len(sources) >= wanted:
            break
        # The generator repeats edges. Closing triangles makes up for them, and keeps communities.
        chosen = random.integers(len(rows), size=3 * (wanted - len(sources)) // 2 + 1000)
        middle = graph.indices[chosen]
        far = graph.indices[random.integers(graph.indptr[middle], graph.indptr[middle + 1])]
        sources, targets = np.concatenate([sources, rows[chosen]]), np.concatenate([targets, far])
    kept = np.ones(len(sources), dtype=bool)
    kept[random.choice(len(sources), len(sources) - wanted, replace=False)] = False
    return RawGraph(sources[kept], targets[kept], raw.features, raw.labels, raw.split)


def write_csv(path: Path, columns: dict[str, np.ndarray | pa.Array], header: bool = False) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pa.table(columns)
    with gzip.open(path, "wb", compresslevel=1) as file:
        file.write((",".join(columns) + "\n").encode() if header else b"")
        options = csv.WriteOptions(include_header=False, quoting_style="none")
        csv.write_csv(table, file, options)


def feature_columns(raw: RawGraph) -> dict[str, np.ndarray]:
    assert raw.features is not None
    return {f"f{index}": column for index, column in enumerate(raw.features.T)}


def write_products(folder: Path, raw: RawGraph) -> None:
    write_csv(folder / "raw/edge.csv.gz", {"source": raw.sources, "target": raw.targets})
    write_csv(folder / "raw/node-feat.csv.gz", feature_columns(raw))
    lists: dict[str, Any] = {"raw/node-label": raw.labels}
    lists |= {"raw/num-node-list": [len(raw.labels)], "raw/num-edge-list": [len(raw.sources)]}
    for role, name in enumerate(("train", "valid", "test"), start=1):
        lists[f"split/sales_ranking/{name}"] = np.flatnonzero(raw.split == role)
    for name, values in lists.items():
        write_csv(folder / f"{name}.csv.gz", {"value": np.asarray(values)})


def write_reddit(folder: Path, raw: RawGraph) -> None:
    size, ends = len(raw.labels), (raw.sources, raw.targets)
    assert raw.features is not None
    files: dict[str, dict[str, Any]] = {
        "reddit_graph.npz": {
            "row": np.concatenate(ends),
            "col": np.concatenate(ends[::-1]),
            "data": np.ones(2 * len(raw.sources), dtype=np.int64),
            "format": np.array(b"coo"),
            "shape": np.array([size, size]),
        },
        "reddit_data.npz": {
            "feature": raw.features.astype(np.float64),
            "label": raw.labels,
            "node_types": raw.split,
        },
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, arrays in files.items():  # Like np.savez_compressed, but compresses faster.
        with zipfile.ZipFile(folder / name, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for key, values in arrays.items():
                with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                    np.save(member, values)


def write_tables(folder: Path, raw: RawGraph) -> None:
    ids = pa.array([f"item-{vertex:x}" for vertex in range(len(raw.labels))])
    nodes = {"id": ids, "label": raw.labels, "split": pa.array(SPLIT_NAMES).take(raw.split)}
    write_csv(folder / "nodes.csv.gz", nodes | feature_columns(raw), header=True)
    edges = {"source": ids.take(raw.sources), "target": ids.take(raw.targets)}
    write_csv(folder / "edges.csv.gz", edges, header=True)


@main.command()
@click.argument("folder", type=Path)
@scale_option
@graphs_option
@click.option("--tables", is_flag=True, help="Also write Products as tables with text ids.")
def write(folder: Path, scale: float, names: list[str], tables: bool) -> None:
    """Write the graphs into FOLDER: about 2.5 GB at full size, and 1.6 GB more with --tables."""
    for name in names:
        raw = stand_in(name, scale)
        {"products": write_products, "reddit": write_reddit}[name](
            folder / f"{name}-{scale:g}", raw
        )
        if tables and name == "products":
            write_tables(folder / f"tables-{scale:g}", raw)


class MemoryWatch(threading.Thread):
    """Tracks the peak sum of the proportional set sizes of a process and its descendants.

    That counts shared pages once, and includes mapped files.
    """

    def __init__(self, process: subprocess.Popen[str]) -> None:
        super().__init__()
        self._process, self.peak = process, 0
        self.start()

    def run(self) -> None:
        while self._process.poll() is None:
            with suppress(psutil.Error):
                root = psutil.Process(self._process.pid)
                family = [root, *root.children(recursive=True)]
                self.peak = max(self.peak, sum(p.memory_full_info().pss for p in family))
            time.sleep(1)


def start(dataset: Path, flags: str, scratch: Path, out: str) -> subprocess.Popen[str]:
    argv = [*HALOGRAPH, "train", "--dataset", str(dataset), "--out", str(scratch / out)]
    argv += f"--servers 2 --workers 1 {flags}".split()
    env = environ | {"HALOGRAPH_CACHE": str(scratch / "cache")}
    return subprocess.Popen(argv, stdout=subprocess.PIPE, text=True, env=env)


def timed_lines(process: subprocess.Popen[str]) -> Iterator[tuple[float, str]]:
    started = time.monotonic()
    for line in process.stdout or ():
        click.echo(f"{time.monotonic() - started:6.1f} {line}", nl=False, err=True)
        yield time.monotonic() - started, line


def first_run(dataset: Path, flags: str, scratch: Path) -> tuple[Record, dict[str, float], int]:
    """Train, and return the record, when each line's first word first appeared, and peak memory."""
    with start(dataset, f"{flags} --n-epochs 3", scratch, "first") as process:
        watch = MemoryWatch(process)
        seen = {line.partition(" ")[0]: seconds for seconds, line in [*timed_lines(process)][::-1]}
    watch.join()
    if process.returncode:
        raise click.ClickException(f"The run on {dataset} failed.")
    return json.loads((scratch / "first/result.json").read_text()), seen, watch.peak


def seconds_to_start(dataset: Path, flags: str, scratch: Path, out: str) -> float:
    """Return the seconds from the command to the start of the first epoch, and stop the run."""
    with start(dataset, f"{flags} --n-epochs 1", scratch, out) as process:
        for seconds, line in timed_lines(process):
            if epoch := re.match(r"Epoch 1/1 \| Time\(s\) (\S+)", line):
                process.terminate()
                process.communicate()
                return seconds - float(epoch[1])
    raise click.ClickException(f"The run on {dataset} failed.")


@main.command()
@click.argument("folder", type=Path)
@scale_option
@graphs_option
@click.option("--flags", default="", help="More flags for `halograph train`.")
def train(folder: Path, scale: float, names: list[str], flags: str) -> None:
    """Time three epochs on 2 × 1 workers, with evaluation, from an empty cache.

    Then time the start of two more runs: the same command, and one that names the chosen method.
    """
    columns = []
    for name in names:
        with tempfile.TemporaryDirectory(dir=folder) as temporary:
            dataset, scratch = folder / f"{name}-{scale:g}", Path(temporary)
            record, seen, peak = first_run(dataset, flags, scratch)
            settings = record["plan"]["chosen"]["settings"].items()
            chosen = " ".join(flag(k) if v is True else f"{flag(k)} {v}" for k, v in settings)
            again = seconds_to_start(dataset, flags, scratch, "second")
            named = seconds_to_start(dataset, f"{flags} {chosen}", scratch, "third")
        columns.append(
            {
                "Directed edges": f"{record['dataset']['num_edges']:,}",
                "Method": chosen,
                "Read and converted after (s)": f"{seen['Dataset']:.0f}",
                "Partitioned after (s)": f"{seen[record['spec']['method']]:.0f}",
                "Epoch (s)": f"{np.mean(record['epoch_seconds']):.1f}",
                "Done, with evaluation, after (s)": f"{seen['Results:']:.0f}",
                "Peak memory of all processes (GB)": f"{peak / 1e9:.1f}",
                "A second run trains after (s)": f"{again:.1f}",
                "The same, with the method named (s)": f"{named:.1f}",
            }
        )
    rows = ([key, *(column[key] for column in columns)] for key in columns[0])
    show(["", *(f"{name} (synthetic)" for name in names)], rows)


@main.command()
@click.argument("small", type=Path)
@click.argument("large", type=Path)
def reading(small: Path, large: Path) -> None:
    """Compare the times to read the datasets in the folders SMALL and LARGE."""
    from runners.datasets.sources import find_source

    rows = []
    for path in (small, small, large):  # The first pass pays for the imports.
        source = find_source(str(path), path.parent)
        started = time.perf_counter()
        raw = source.read()
        assert isinstance(raw, RawGraph)
        rows.append((path.name, len(raw.sources), time.perf_counter() - started))
    table = [(name, f"{n:,}", f"{s:.2f}", f"{s / rows[1][2]:.1f}") for name, n, s in rows[1:]]
    show(["Folder (synthetic)", "Stored edges", "Seconds", "Ratio"], table)


if __name__ == "__main__":
    main()
