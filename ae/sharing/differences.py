"""What differs between two sweeps in code, settings, data and hosts."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ae.results.run import RunSummary
from ae.tables.notes import listed
from launcher.base.cluster import format_rate
from runners.settings.named_files import FILE_SETTINGS
from runners.settings.rules.base import flag
from runners.settings.spec import RunSpec

UNKNOWN = "unknown"

Facts = Mapping[str, Any]
"""Values by their names. One that a record lacks is `UNKNOWN`."""
RowPairs = Mapping[str, Sequence[tuple[RunSummary, RunSummary]]]
"""For each row that both sweeps have, by its name, the runs that are compared."""

_NOT_SETTINGS = ("dataset", *FILE_SETTINGS, "dataset_path", "command_files", "method_options")
_SETTINGS = [
    name
    for name in RunSpec.model_fields
    if name not in _NOT_SETTINGS and not name.endswith("_source")
]


def describe_differences(rows: RowPairs, launchers: tuple[Facts, Facts]) -> Iterator[str]:
    """`launchers` has the versions of the libraries on each sweep's launching machine."""
    yield from _topic("Code", rows, _code)
    yield from _topic("Settings", rows, lambda a, b: _changes(_settings(a), _settings(b)))
    yield from _topic("Data", rows, _data)
    yield from _topic("Hosts", rows, lambda a, b: _changes(_hosts(a), _hosts(b)))
    first, second = launchers
    if not (first and second):
        yield f"Other libraries: {UNKNOWN}, since a sweep did not store their versions."
    elif found := list(_changes(first, second)):
        yield from ("Libraries on the launching machine:", *(f"  {change}" for change in found))
    else:
        yield "Libraries on the launching machine: same."


def _topic(
    title: str, rows: RowPairs, find: Callable[[RunSummary, RunSummary], Iterator[str]]
) -> Iterator[str]:
    found = defaultdict(list)
    for name, pairs in rows.items():
        for text in dict.fromkeys(text for pair in pairs for text in find(*pair)):
            found[text].append(name)
    yield f"{title}:" if found else f"{title}: same."
    for text, names in found.items():
        yield f"  {text} ({'all rows' if len(names) == len(rows) else listed(names, '; ')})"


def _changes(first: Facts, second: Facts) -> Iterator[str]:
    for name in {**first, **second}:
        before, after = (_shown(facts.get(name)) for facts in (first, second))
        if before != after:
            yield f"{name}: {before} in A, {after} in B"


def _shown(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(str, value)) or UNKNOWN
    return "not set" if value is None else str(value)


def _code(first: RunSummary, second: RunSummary) -> Iterator[str]:
    if lacking := [side for side, run in zip("AB", (first, second), strict=True) if not run.code]:
        yield f"{UNKNOWN}: the records of {' and '.join(lacking)} have no fingerprint"
    else:
        for part in first.code | second.code:
            if first.code.get(part) != second.code.get(part):
                yield f"{part} differs"
    releases = (
        {"version": _recorded(run, "halograph"), "commit": run.environment.commit or UNKNOWN}
        for run in (first, second)
    )
    yield from _changes(*releases)


def _settings(run: RunSummary) -> Facts:
    settings = {flag(name): run.setting(name) for name in _SETTINGS}
    if words := settings.pop(flag("command")):
        settings["command"] = shlex.join(map(str, words))
    return settings | {
        flag(k): value for k, value in (run.spec.get("method_options") or {}).items()
    }


def _data(first: RunSummary, second: RunSummary) -> Iterator[str]:
    facts = [run.data.model_dump(exclude={"key", "content"}) for run in (first, second)]
    yield from _changes(*facts)
    if first.data.content and second.data.content and first.data.content != second.data.content:
        yield "the content differs"
    elif first.data.key != second.data.key:
        yield "the key differs: other files, or another split or preparation of them"


def _hosts(run: RunSummary) -> Facts:
    environment = run.environment
    rate = environment.link_bits_per_second
    return {
        "cluster": environment.cluster or UNKNOWN,
        "hosts": environment.hosts,
        "workers": environment.workers,
        "devices": environment.device_names(", ") or UNKNOWN,
        "backend": environment.backend or UNKNOWN,
        "transports": environment.transports,
        "link": format_rate(rate) if rate else "unshaped",
        **{name: _recorded(run, name) for name in ("python", "torch", "numpy")},
    }


def _recorded(run: RunSummary, name: str) -> Any:
    return getattr(run.environment, name, None) or UNKNOWN
