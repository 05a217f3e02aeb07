"""Halograph's source for a bundle, and the versions of the libraries to install with it."""

import re
from collections import defaultdict
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from ae.hosts.requirements import OLDEST_PYTHON, REQUIREMENTS
from ae.hosts.site import CODE_PACKAGES, CODE_ROOT
from ae.sharing.archive import put
from ae.sharing.records import Logs
from ae.tables.notes import listed
from runners import __version__
from runners.formats.fingerprint import changed_parts, fingerprint
from runners.formats.records import RunRecord

_DATA_FILES = ("page.html", "py.typed", "SHA256SUMS")
_PACKAGING = ("setup.cfg", "pyproject.toml", "README.md", "LICENSE")
_PIN = re.compile(r"\w[\w.-]*==\w[\w.]*", re.ASCII)

_SETUP = f"""\
[metadata]
name = halograph
version = {__version__}

[options]
packages = find:
python_requires = >={OLDEST_PYTHON}
install_requires =
{{requirements}}
[options.package_data]
* = {", ".join(_DATA_FILES)}

[options.entry_points]
console_scripts = halograph = halograph.__main__:main
"""


def copy_code(target: Path, root: Path = CODE_ROOT) -> None:
    """Copy the packages in `root`, and the files that pip needs to install them."""
    for package in CODE_PACKAGES:
        for path in (root / package).rglob("*"):
            if path.is_file() and (path.suffix == ".py" or path.name in _DATA_FILES):
                put(target / path.relative_to(root), path.read_bytes())
    if all((root / name).is_file() for name in _PACKAGING):
        for name in _PACKAGING:
            put(target / name, (root / name).read_bytes())
        return
    # Installed from a wheel, which has none of those files.
    requirements = "".join(f"    {requirement}\n" for requirement in REQUIREMENTS.values())
    put(target / "setup.cfg", _SETUP.format(requirements=requirements))
    put(target / "pyproject.toml", '[build-system]\nrequires = ["setuptools>=70.1"]\n')
    installed = metadata.distribution("halograph")
    licence = installed.read_text("licenses/LICENSE") or installed.read_text("LICENSE")
    put(target / "LICENSE", licence or "")


def code_notes(logs: Logs) -> Iterator[str]:
    """Say where the bundled code or the pinned libraries may not be those behind the records."""
    finished = [run for run in logs.runs if run.spec and run.record.status == "ok"]
    changed, parts = [], []
    for record, spec in finished:
        if spec and (differing := changed_parts(record.code, fingerprint(spec))):
            changed.append(record)
            parts += differing
    if changed:
        yield (
            f"The code differs: {len(changed)} of {len(finished)} records were produced by other "
            f"code of Halograph (in: {listed(parts)}) than today's, which the bundle holds and "
            f"reruns. They name {listed(map(_release, changed), '; ')}."
        )
    if unknown := [run.record for run in finished if not run.record.code]:
        yield (
            f"The code is unknown: {len(unknown)} of {len(finished)} records have no fingerprint, "
            f"and name {listed(map(_release, unknown), '; ')}. The bundle holds and reruns today's "
            f"code, of version {__version__}, which may differ."
        )
    versions = versions_used(logs)
    if several := [f"{name} {' and '.join(used)}" for name, used in versions.items() if used[1:]]:
        yield f"The runs used several versions, of which the first is pinned: {listed(several)}."
    if "scipy" not in versions:
        yield "Only torch and numpy are pinned, since the records give no other library's version."


def _release(record: RunRecord) -> str:
    version = record.environment.get("halograph") or "unknown"
    return f"version {version}, commit {record.environment.get('commit') or 'unknown'}"


def versions_used(logs: Logs) -> dict[str, list[str]]:
    """Return the versions of Python and of each library, the latest sweep's first.

    Records name those of torch and numpy on the hosts. The rest are the launching machine's.
    """
    recorded, launching = defaultdict(list), defaultdict(list)
    for record, _ in reversed(logs.runs):
        for name in record.environment.keys() & {"python", "torch", "numpy"}:
            recorded[name].append(str(record.environment[name]))
    for start in reversed(logs.starts):
        for name, version in start.versions.items():
            launching[name].append(version)
    merged = sorted((launching | recorded).items())
    return {name: list(dict.fromkeys(used)) for name, used in merged}


def constraints(versions: dict[str, list[str]]) -> str:
    """Return a constraints file for pip. A suffix such as `+cu126` depends on the machine."""
    lines = ["# The versions that ran. README.md names Python's, and torch's build."]
    for name, used in versions.items():
        pin = f"{name}=={used[0].partition('+')[0]}"
        if name != "python" and _PIN.fullmatch(pin):
            lines.append(pin)
    return "\n".join(lines) + "\n"
