"""Train an epoch offloaded to disk, and evaluate: on a billion synthetic edges, and on a tenth.

It needs about 60 GB of free disk, and on two cores about 20 minutes.
"""

import time

import click

from benchmarks.common import show, train
from runners.base.units import format_bytes


@click.command(help=__doc__)
@click.option("--scale", default=12.0, show_default=True, help="Of synthetic-reddit.")
def main(scale: float) -> None:
    rows = []
    for size in (scale / 10, scale):
        flags = f"--dataset synthetic-reddit:{size:g} --n-epochs 1 --offload disk --no-baselines"
        started = time.perf_counter()
        record = train(flags, ".")
        times = record["setup_seconds"], record["epoch_seconds"][0], time.perf_counter() - started
        sizes = record["peak_memory_bytes"], record["plan"]["chosen"]["offloading"]["disk_bytes"]
        edges = f"{record['dataset']['num_edges']:,}"
        rows.append([edges, *(f"{t:.1f}" for t in times), *(format_bytes(max(s)) for s in sizes)])
    show(["Edges", "Set-up (s)", "Epoch (s)", "Whole run (s)", "Peak", "Disk forecast"], rows)


if __name__ == "__main__":
    main()
