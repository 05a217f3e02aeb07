"""Writes docs/reference.md from the commands' flags and the record's fields."""

import ast
import inspect
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from halograph.cli import cli
from runners.formats.records import RunRecord
from runners.settings.flags import TrainingCommand

PAGE = Path(__file__).parents[1] / "docs/reference.md"

_Row = tuple[str, ...]


def page() -> str:
    context = click.Context(cli)
    train = cli.commands["train"]
    assert isinstance(train, TrainingCommand)
    parts = [
        "# Reference",
        "This page is written from the code. `halograph COMMAND --help` explains every flag.",
        "## Commands",
        _table(("Command", "Does", "Flags not listed below"), _commands(train)),
        "## Flags of train",
    ]
    for heading, options in train.sections(context).items():
        if rows := [_flag(option) for option in options if option in train.params]:
            parts += [f"### {heading}", _table(("Flag", "Meaning"), rows)]
    parts += ["## result.json", _table(("Key", "Meaning"), _record_keys())]
    return "\n\n".join(parts) + "\n"


def _commands(train: click.Command) -> Iterator[_Row]:
    described = {param.name for param in train.params}
    for name, command in cli.commands.items():
        flags = [
            f"`{param.opts[-1]}`"
            for param in command.params
            if isinstance(param, click.Option) and param.name not in described
        ]
        yield f"`{name}`", command.get_short_help_str(limit=200), ", ".join(flags)


def _flag(option: click.Option) -> _Row:
    name = option.opts[-1]
    if isinstance(option.type, click.Choice):
        name += " " + "|".join(map(str, option.type.choices))
    elif option.metavar:
        name += f" {option.metavar}"
    return f"`{name}`", " ".join((option.help or "").split()).replace("*", r"\*")


def _record_keys() -> Iterator[_Row]:
    """Yield each run of fields with the docstring that follows it."""
    (record,) = ast.parse(inspect.getsource(RunRecord)).body
    assert isinstance(record, ast.ClassDef)
    names = []
    for statement in record.body:
        match statement:
            case ast.AnnAssign(target=ast.Name(id=name)):
                names.append(f"`{name}`")
            case ast.Expr(value=ast.Constant(value=str(text))) if names:
                yield ", ".join(names), " ".join(text.split())
                names = []
    assert not names, f"RunRecord needs a docstring after {names}."


def _table(header: _Row, rows: Iterable[_Row]) -> str:
    def line(cells: _Row) -> str:
        return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"

    return "\n".join([line(header), "|---" * len(header) + "|", *map(line, rows)])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
