"""Time epochs here and in another checkout, in turns, to see whether a change made any slower.

Servers and links are emulated.
"""

from statistics import median

import click

from benchmarks.common import data_option, show, train

_ARXIV = "--dataset ogbn-arxiv-graph --n-epochs 7"
_AMAZON = "--dataset amazon-computers --n-epochs 30"
_CLUSTER = "--servers 2 --workers 2 --link"
CASES = {
    "full-batch": f"{_ARXIV} --method full-batch",
    "gat": f"{_AMAZON} --method full-batch --model gat",
    "plain GCN": f"{_AMAZON} --method full-batch --model examples/plain.py:Gcn",
    "links": f"{_ARXIV} --method full-batch --task link",
    "bulk-sampling": f"{_AMAZON} --method bulk-sampling --n-epochs 8",
    "flx": f"{_AMAZON} --method flx {_CLUSTER} 100mbit",
    "cob": f"{_AMAZON} --method cob {_CLUSTER} 10gbit",
    "eas": f"{_AMAZON} --method eas {_CLUSTER} 10gbit",
    "min-cover": f"{_AMAZON} --method min-cover {_CLUSTER} 10gbit",
    "vertex-cut": f"{_AMAZON} --method vertex-cut {_CLUSTER} 10gbit",
    "pipeline": f"{_AMAZON} --method pipeline --n-layers 8 --n-epochs 12 {_CLUSTER} 10gbit",
}


@click.command(help=__doc__)
@click.argument("checkout", type=click.Path(exists=True, file_okay=False))
@data_option
@click.option("--case", "names", type=click.Choice(list(CASES)), multiple=True, default=list(CASES))
@click.option("--rounds", default=2, show_default=True)
def main(checkout: str, dataset_path: str, names: list[str], rounds: int) -> None:
    rows = []
    for name in names:
        seconds: dict[str | None, list[float]] = {checkout: [], None: []}
        for folder in [checkout, None] * rounds:
            record = train(f"{CASES[name]} --threads 1 --no-eval", dataset_path, folder)
            seconds[folder] += record["epoch_seconds"][2:]
        there, here = (1000 * median(epochs) for epochs in seconds.values())
        rows.append([name, f"{there:.1f}", f"{here:.1f}", f"{there / here:.2f}"])
    show(["Case", "There (ms)", "Here (ms)", "Speedup"], rows)


if __name__ == "__main__":
    main()
