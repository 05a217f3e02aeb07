"""Train a seeded sample of settings, each with 8 MB over the least --device-memory it is allowed.

The graphs are synthetic. A peak is the fullest worker's, beyond the interpreter.
"""

import json
import random
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
from pydantic import ByteSize, TypeAdapter

from benchmarks.common import HALOGRAPH, show

_NUM_VERTICES, _DEGREE = 40_000, 6
# A refusal rounds what the run needs, and with nothing to spare an offloaded chunk is a few rows.
_ROUNDING, _ROOM_FOR_CHUNKS = 1.005, 8_000_000
_TABLES = "--nodes {tables}/nodes.csv --edges {tables}/edges.csv"
_DATA = [
    "--dataset synthetic-arxiv:0.3",
    "--dataset synthetic-products:0.015",
    "--dataset synthetic-arxiv:0.3 --task link",
    f"{_TABLES} --label-column kind --feature-columns size,shop,town",
    f"{_TABLES} --task regression --label-column price --feature-columns size,shop,town",
]
_WHOLE_GRAPH = ["full-batch", "flx", "min-cover", "vertex-cut", "pipegcn", "bns", "pipeline"]
_SAMPLED = ["cob --fanout 5 --epoch-iter 4", "eas", "bulk-sampling --batch-size 4096"]
_ONLY_SUMS = {"min-cover", "vertex-cut", "pipegcn", "bns", "pipeline"}
_OFFLOADING = {"full-batch", "flx", "min-cover", "vertex-cut"}
_SHAPES = ["--workers 1", "--workers 2", "--servers 2 --workers 1", "--servers 2 --workers 2"]


def drawn_flags(draw: random.Random) -> str:
    data = draw.choice(_DATA)
    method = draw.choice(_WHOLE_GRAPH + _SAMPLED * ("link" not in data))
    models = ["graphsage", "gcn", "deepgcn", "gcnii", *["gat"] * (method not in _ONLY_SUMS)]
    flags = [data, f"--method {method}", f"--model {draw.choice(models)}", draw.choice(_SHAPES)]
    flags += [f"--n-hidden {draw.choice([32, 128, 256])}", f"--n-layers {draw.choice([2, 3])}"]
    flags += [f"--learned-embeddings {draw.choice([32, 128])}"] * (draw.random() < 0.35)
    flags += ["--checkpoint-every 1"] * (draw.random() < 0.5)
    flags += ["--offload disk"] * (method in _OFFLOADING and draw.random() < 0.5)
    return " ".join(flags)


def write_wide_tables(folder: Path) -> None:
    """Two columns of categories become 1,500 features."""
    draw, size = np.random.default_rng(0), _NUM_VERTICES
    nodes: dict[str, Any] = {"id": np.arange(size)}
    nodes |= {"size": draw.normal(size=size), "price": draw.normal(size=size)}
    for name, count in (("kind", 100), ("shop", 900), ("town", 600)):
        nodes[name] = np.char.add(name, draw.integers(count, size=size).astype(str))
    pd.DataFrame(nodes).to_csv(folder / "nodes.csv", index=False)
    edges = draw.integers(size, size=(_DEGREE * size, 2))
    pd.DataFrame(edges, columns=["source", "target"]).to_csv(folder / "edges.csv", index=False)


def _train(flags: str, memory: int, out: Path) -> subprocess.CompletedProcess[str]:
    more = f"--n-epochs 2 --log-every 1 --threads 1 --device-memory {memory} --out {out}"
    argv = [*HALOGRAPH, "train", *flags.split(), *more.split()]
    return subprocess.run(argv, capture_output=True, text=True, check=False)


def measure(flags: str) -> tuple[int, int]:
    """Return the budget and the peak, in bytes."""
    with tempfile.TemporaryDirectory() as folder:
        refusal = _train(flags, 1000, Path(folder, "refused")).stderr
        if not (needed := re.search(r"needs about ([\d.,]+ \w+)", refusal)):
            raise click.ClickException(refusal)
        size = TypeAdapter(ByteSize).validate_python(needed[1].replace(",", ""))
        budget = int(size * _ROUNDING) + _ROOM_FOR_CHUNKS
        if (run := _train(flags, budget, Path(folder, "run"))).returncode:
            raise click.ClickException(run.stderr)
        record = json.loads(Path(folder, "run/result.json").read_text())
    return budget, max(record["peak_memory_bytes"]) - record["plan"]["interpreter_bytes"]


@click.command(help=__doc__)
@click.option("--seed", default=0, show_default=True)
@click.option("--count", default=20, show_default=True)
@click.option("--only", multiple=True, type=int, help="Run just the setting with this number.")
def main(seed: int, count: int, only: tuple[int, ...]) -> None:
    draw, rows = random.Random(seed), []
    with tempfile.TemporaryDirectory() as tables:
        write_wide_tables(Path(tables))
        for number, flags in enumerate([drawn_flags(draw) for _ in range(count)], 1):
            if number in only or not only:
                budget, peak = measure(flags.format(tables=tables))
                sizes = f"{budget / 1e6:.0f}", f"{peak / 1e6:.0f}", f"{peak / budget:.2f}"
                rows.append([number, flags.replace(_TABLES, "(wide table)"), *sizes])
                click.echo(" | ".join(map(str, rows[-1])), err=True)
    show(["", "Flags", "Budget (MB)", "Peak (MB)", "Ratio"], rows)


if __name__ == "__main__":
    main()
