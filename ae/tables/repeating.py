"""The command that repeats a run."""

import os
import shlex
from collections.abc import Sequence
from contextlib import suppress

from pydantic import ValidationError

from ae.results.run import RunSummary
from ae.tables.notes import one_line
from launcher.base.cluster import rate_text
from runners.base.errors import UserError
from runners.settings.flags import as_flags
from runners.settings.spec import RunSpec
from runners.settings.user_method import read_method
from runners.user_code.reading import split_reference


def command(run: RunSummary) -> str | None:
    """Return the `halograph train` command, or None if the run's settings are not recorded.

    A comment says what else it needs, or why there is no such command.
    """
    try:
        spec = RunSpec.model_validate(run.spec)
    except ValidationError:
        return None
    if run.is_command:
        words = one_line(shlex.join(map(str, run.spec.get("command") or ())))
        return f"# Only `halograph run` repeats this row, since it starts on every worker: {words}"
    environment = run.environment
    remarks = _method_remarks(spec)
    if environment.is_sandbox and len(set(environment.workers)) == 1:
        cluster = sandbox_flags(environment.workers, environment.link_bits_per_second)
    else:
        cluster = f"--config configs.py{_link_flag(environment.link_bits_per_second)}"
        hosts = zip(environment.hosts, environment.workers, strict=False)
        remarks.insert(0, ", ".join(f"{host} with {count} workers" for host, count in hosts))
    comment = f"  # {one_line('; '.join(remarks))}" if remarks else ""
    return f"halograph train {as_flags(spec)} {cluster}{comment}"


def _method_remarks(spec: RunSpec) -> list[str]:
    """Warn if the file of a user's method is missing from here, or is not the one that ran."""
    if not spec.method_source:
        return []
    file = split_reference(spec.method)[0]
    state = "is not found from this folder"
    if os.path.isfile(os.path.expanduser(file)):
        state = "has changed since this run"
        with suppress(UserError):
            if read_method(spec.method) == spec.method_source:
                return []
    return [f"{file} {state}. The text that ran is spec.method_source in result.json"]


def sandbox_flags(workers: Sequence[int], link: int | None) -> str:
    """Return the flags for a sandbox whose servers have equally many workers."""
    return f"--servers {len(workers)} --workers {workers[0]}{_link_flag(link)}"


def _link_flag(rate: int | None) -> str:
    return "" if rate is None else f" --link {rate_text(rate)}"
