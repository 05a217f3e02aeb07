"""The spec's fields as command-line flags."""

import shlex
from collections.abc import Callable
from itertools import pairwise
from types import UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

import click
from pydantic import ByteSize

from runners.settings.own_method import own_options, read_method
from runners.settings.rules.base import Settings, flag
from runners.settings.spec import COMMON_SETTINGS, MODEL_SETTINGS, RunSpec
from runners.settings.tasks import TASKS, task_dependent_settings
from runners.user_code.method_file import is_user_method

Command = TypeVar("Command", bound=Callable[..., Any])


class _TaskChoice(click.Choice[str]):
    """The names in `TASKS` when the command line is read, which may be after a task was added."""

    def __init__(self) -> None:
        self.case_sensitive = True

    @property
    def choices(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(TASKS)


def setting_flag(name: str, **changes: Any) -> Callable[[Command], Command]:
    """Return the click option for a field of `RunSpec`. The spec checks the value's range."""
    field = RunSpec.model_fields[name]
    kind = _TaskChoice() if name == "task" else _click_type(field.annotation)
    details: dict[str, Any] = {"help": field.description}
    if kind is bool:
        details |= {"is_flag": True, "default": field.default}
    elif (
        name in task_dependent_settings() or name in MODEL_SETTINGS
    ) and field.default is not None:
        # Without a default of click's, `make_spec` can tell whether the flag was given.
        others = (
            f"; {task.name}: {task.defaults[name]}"
            for task in TASKS.values()
            if name in task.defaults
        )
        defaults = f"[default: {field.default}{''.join(others)}]"
        details = {"type": kind, "help": f"{field.description}  {defaults}"}
    elif not field.is_required():
        details |= {"type": kind, "default": field.default, "show_default": True}
    return click.option(flag(name), name, **details | changes)


def spec_flags(command: Command) -> Command:
    """Give a click command an option for each field of `RunSpec` that has a help text."""
    for name, field in reversed(RunSpec.model_fields.items()):
        if field.description is not None:
            command = setting_flag(name)(command)
    return command


class TrainingCommand(click.Command):
    """A command with `spec_flags`, which also takes the options of a `--method FILE:CLASS`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        named = [after for word, after in pairwise(args) if word == "--method"]
        named += [word.removeprefix("--method=") for word in args if word.startswith("--method=")]
        if named and is_user_method(method := named[-1]):
            options = own_options(method, read_method(method), COMMON_SETTINGS)
            self.params = [own for own in self.params if own.name not in options]
            for name, default in options.items():
                switch: dict[str, Any] = {"is_flag": False, "flag_value": "True"}
                details = switch if isinstance(default, bool) else {}
                help_text = f"Of your method [default: {default}]."
                self.params.append(click.Option([flag(name), name], help=help_text, **details))
        return super().parse_args(ctx, args)


def _click_type(annotation: Any) -> Any:
    if get_origin(annotation) in (Union, UnionType):
        return _click_type(get_args(annotation)[0])
    if get_origin(annotation) is Literal:
        return click.Choice(get_args(annotation))
    return str if get_origin(annotation) is Annotated or annotation is ByteSize else annotation


def flag_words(settings: Settings) -> list[str]:
    """Return the command-line words that give `settings`. Those without a flag are left out."""
    words = []
    for name, value in settings.items():
        if name == "method_options" and value:
            given = {own: text for own, text in value.items() if text is not None}
            words += [word for own, text in given.items() for word in (flag(own), str(text))]
        elif value is not False and RunSpec.model_fields[name].description is not None:
            text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
            words += [flag(name)] if value is True else [flag(name), text]
    return words


def as_flags(spec: RunSpec) -> str:
    """Return the flags that give `spec`, quoted for a shell."""
    settings = spec.model_dump(exclude_defaults=True, exclude={"dataset"} if spec.edges else None)
    if spec.task_rules.defaults or spec.learned_embeddings:  # These change some defaults.
        settings |= spec.model_dump(include=task_dependent_settings(), exclude_none=True)
    if spec.model_settings is not None:  # A user's model keeps its defaults for the others.
        settings = {name: value for name, value in settings.items() if name not in MODEL_SETTINGS}
        settings |= spec.model_dump(include=set(spec.model_settings))
    return shlex.join(flag_words(settings))
