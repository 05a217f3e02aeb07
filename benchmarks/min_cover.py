"""What `min-cover` and `--wire` save in bytes, and what the wire costs in accuracy."""

import click

from benchmarks.common import accuracy, data_option, show, train

RUN = "--dataset amazon-computers --model deepgcn --n-layers 16 --lr 0.003 --servers 2 --workers 4"
ROWS = ("full-batch", "min-cover", "min-cover --wire bfloat16", "min-cover --wire int8")


@click.group()
def main() -> None:
    """A 16-layer deepgcn on amazon-computers, on 2 x 4 workers in the sandbox."""


@main.command()
@data_option
def traffic(dataset_path: str) -> None:
    """Bytes per epoch, as the kernel counts them on the servers' interfaces."""
    records = [train(f"{RUN} --n-epochs 3 --no-eval --method {row}", dataset_path) for row in ROWS]
    sizes = [record["link_bytes"][-1] for record in records]
    show(
        ["Method", "Kernel's count (MB)", "Fewer by"],
        [
            [row, f"{size / 1e6:.2f}", f"{sizes[0] / size:.2f}"]
            for row, size in zip(ROWS, sizes, strict=True)
        ],
    )


@main.command("accuracy")
@data_option
@click.option("--n-epochs", default=150)
def accuracies(dataset_path: str, n_epochs: int) -> None:
    """Test accuracy over three seeds, exact and with int8."""
    flags = f"{RUN} --n-epochs {n_epochs} --method"
    rows = [[row, accuracy(f"{flags} {row}", dataset_path)] for row in (ROWS[1], ROWS[3])]
    show(["Method", "Test accuracy"], rows)


if __name__ == "__main__":
    main()
