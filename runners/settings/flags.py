"""The settings as command-line flags, and the sections of `--help`."""

import shlex
from collections.abc import Callable
from itertools import pairwise
from types import UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

import click
from pydantic import ByteSize

from runners.settings.declaring import SettingsGroup, as_flag_text
from runners.settings.groups import MODEL_SETTINGS
from runners.settings.recommending import OPEN_FOR_LINKS
from runners.settings.rules.base import Settings, flag
from runners.settings.spec import COMMON_SETTINGS, DEFAULTS, RunSpec, has_open_default
from runners.settings.tasks import EDGES, TASKS, task_dependent_settings
from runners.settings.user_method import declared_options, read_method
from runners.user_code.method_file import is_user_method

_Decorated = TypeVar("_Decorated", bound=Callable[..., Any])

_GROUPS = [base for base in reversed(RunSpec.__bases__) if issubclass(base, SettingsGroup)]
_FIRST_FLAGS = (
    *("dataset", "nodes", "edges", "task", "model", "n_epochs"),
    *("servers", "workers", "config", "out"),
)
"""What a newcomer needs. `--help` shows these before all groups."""
_METAVARS = {int: "N", float: "X", ByteSize: "SIZE"}


class GroupedOption(click.Option):
    """An option that the `--help` of a `TrainingCommand` lists under `heading`."""

    def __init__(self, *arguments: Any, heading: str, **details: Any) -> None:
        super().__init__(*arguments, **details)
        self.heading = heading


class TrainingCommand(click.Command):
    """A command with `spec_flags`, which also takes the options of a `--method FILE:CLASS`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        methods = [after for word, after in pairwise(args) if word == "--method"]
        methods += [word.removeprefix("--method=") for word in args if word.startswith("--method=")]
        if methods and is_user_method(methods[-1]):
            self._add_options_of(methods[-1])
        return super().parse_args(ctx, args)

    def _add_options_of(self, method: str) -> None:
        options = declared_options(method, read_method(method), COMMON_SETTINGS)
        self.params = [param for param in self.params if param.name not in options]
        for name, default in options.items():
            details: dict[str, Any] = {"heading": "Your method", "help": f"[default: {default}]"}
            if isinstance(default, bool):  # Both `--name` and `--name false` work.
                details |= {"is_flag": False, "flag_value": "True"}
            self.params.append(GroupedOption([flag(name), name], **details))

    def sections(self, ctx: click.Context) -> dict[str, list[click.Option]]:
        """Return the options that `--help` shows, by heading."""
        options = (param for param in self.get_params(ctx) if isinstance(param, click.Option))
        params = {option.name: option for option in options if not option.hidden}
        sections = {"Start with these": [params.pop(n) for n in _FIRST_FLAGS if n in params]}
        sections |= {group.heading: [] for group in _GROUPS}
        for param in params.values():
            heading = param.heading if isinstance(param, GroupedOption) else "Other options"
            sections.setdefault(heading, []).append(param)
        return {heading: members for heading, members in sections.items() if members}

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, members in self.sections(ctx).items():
            rows = [row for param in members if (row := param.get_help_record(ctx))]
            with formatter.section(heading):
                formatter.write_dl(rows, col_max=26)


class _TaskChoice(click.Choice[str]):
    """The names in `TASKS` when the command line is read, which may be after a task was added."""

    def __init__(self) -> None:
        self.case_sensitive = True

    @property
    def choices(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(TASKS)


def spec_flags(command: _Decorated) -> _Decorated:
    """Give a click command an option for each setting that has a help text."""
    for name in reversed(RunSpec.model_fields):
        if _has_flag(name):
            command = setting_flag(name)(command)
    return command


def setting_flag(
    name: str, shown_default: str | None = None, **changes: Any
) -> Callable[[_Decorated], _Decorated]:
    """Return the click option for a setting. The spec checks the value's range.

    `shown_default` is for a command in which something else than the declared default holds.
    """
    declaration = RunSpec.declaration(name)
    kind = _value_type(RunSpec.model_fields[name].annotation)
    details: dict[str, Any] = {"help": declaration.help}
    if kind is bool:
        details |= {"is_flag": True, "default": DEFAULTS[name]}
    else:
        details["type"] = _click_type(name, kind)
        details["metavar"] = declaration.metavar or _METAVARS.get(kind)
        # None tells `make_spec` that the flag was not given.
        details["default"] = lambda: None if has_open_default(name) else DEFAULTS.get(name)
        if shown := shown_default or _default_text(name):
            details["help"] += f"  [default: {shown}]"
    heading = next(group.heading for group in _GROUPS if name in group.model_fields)
    return click.option(flag(name), name, cls=GroupedOption, heading=heading, **details | changes)


def _has_flag(name: str) -> bool:
    return RunSpec.declaration(name).help is not None


def _value_type(annotation: Any) -> Any:
    """Return the first type of a union, such as `int` of `int | None`."""
    return get_args(annotation)[0] if get_origin(annotation) in (Union, UnionType) else annotation


def _click_type(name: str, kind: Any) -> Any:
    if name == "task":
        return _TaskChoice()
    if get_origin(kind) is Literal:
        return click.Choice(get_args(kind))
    return str if get_origin(kind) is Annotated or kind is ByteSize else kind


def _default_text(name: str) -> str:
    """Return a setting's default and its exceptions, as in `4; 3 for regression`."""
    usual = DEFAULTS.get(name)
    if usual is None:
        usual = RunSpec.declaration(name).fallback
    cases = dict(usual) if isinstance(usual, dict) else {"": usual}
    cases |= {task.name: task.defaults.get(name) for task in TASKS.values()}
    texts = {case: as_flag_text(value) for case, value in cases.items() if value is not None}
    return "; ".join(f"{text} for {case}" if case else text for case, text in texts.items())


def flag_words(settings: Settings) -> list[str]:
    """Return the command-line words that give `settings`. Those without a flag are left out."""
    words = []
    for name, value in settings.items():
        if name == "method_options" and value:
            for option, given in value.items():
                if given is not None:
                    words += [flag(option), str(given)]
        elif value is True and _has_flag(name):
            words.append(flag(name))
        elif value is not False and _has_flag(name):
            words += [flag(name), str(as_flag_text(value))]
    return words


def as_flags(spec: RunSpec) -> str:
    """Return the flags that give `spec`, quoted for a shell."""
    settings = spec.model_dump(exclude_defaults=True, exclude={"dataset"} if spec.edges else None)
    if spec.task_rules.defaults or spec.learned_embeddings:  # These change some defaults.
        settings |= spec.model_dump(include=task_dependent_settings(), exclude_none=True)
    if spec.model_settings is not None:  # A user's model keeps its defaults for the others.
        settings = {name: value for name, value in settings.items() if name not in MODEL_SETTINGS}
        settings |= spec.model_dump(include=set(spec.model_settings))
    if spec.task_rules.labels == EDGES:
        settings |= spec.model_dump(include=set(OPEN_FOR_LINKS))
    unset = spec.left_to_data or ()
    return shlex.join(flag_words({name: settings[name] for name in settings if name not in unset}))
