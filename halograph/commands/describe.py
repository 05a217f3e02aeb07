"""`halograph describe`."""

from pathlib import Path

import click

from runners.base.errors import UserError
from runners.datasets.named.names import DESCRIPTION_FILE


@click.command()
@click.argument("folder", type=Path)
@click.option("--print", "prints", is_flag=True, help="Print the draft, and write no file.")
def describe(folder: Path, prints: bool) -> int:
    """Draft a graph.toml for a folder of tables, from their names, ids and matching columns."""
    from runners.datasets.described.drafting import draft  # Imports pyarrow, which is slow.

    path = folder / DESCRIPTION_FILE
    if path.exists() and not prints:
        raise UserError(f"{path} exists already. To see a new draft beside it, give --print.")
    text = draft(folder)
    click.echo(text, nl=False)
    if not prints:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
        click.echo(f"\nWrote {path}. Check it, and then train with its folder as --dataset.")
    return 0
