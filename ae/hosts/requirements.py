"""The versions of Python and of the packages that Halograph works with. setup.cfg states them."""

from configparser import ConfigParser
from importlib import metadata

from packaging.requirements import Requirement
from packaging.version import Version

from ae.hosts.site import CODE_ROOT


def _declared() -> tuple[str, list[str]]:
    """Return the bound on Python, and the requirements. A checkout need not be installed."""
    setup = ConfigParser(interpolation=None)
    setup.read(CODE_ROOT / "setup.cfg", encoding="utf-8")
    if setup.get("metadata", "name", fallback=None) == "halograph":
        return setup["options"]["python_requires"], setup["options"]["install_requires"].split()
    installed = metadata.distribution("halograph")
    return installed.metadata["Requires-Python"], installed.requires or []


_python, _lines = _declared()
REQUIREMENTS = {entry.name: entry for entry in map(Requirement, _lines) if entry.marker is None}
OLDEST_PYTHON = _python.removeprefix(">=")
OLDEST_PYTHON_FOR_SCRIPTS = "3.7"
"""`halograph launch` accepts this, since only the agent's spawner runs in the user's Python."""

LAUNCHING_PACKAGES = ("fabric", "paramiko", "jinja2", "matplotlib", "tensorboard", "packaging")
"""Only the launching machine needs these."""
TRAINING_PACKAGES = ("torch", *sorted(REQUIREMENTS.keys() - {"torch", *LAUNCHING_PACKAGES}))

_REASONS = {
    "torch": " (before 2.10, a crafted model or checkpoint can run code as it is loaded)",
    "requests": " (older ones warn about chardet 7 whenever they are imported)",
    "scipy": " (1.13.0 does not merge repeated edges)",
}


def is_older(version: str, bound: str) -> bool:
    return _release(version) < Version(bound)


def suits(package: str, version: str | None) -> bool:
    if version is None or package not in REQUIREMENTS:
        return version is not None
    return _release(version) in REQUIREMENTS[package].specifier


def describe_mismatch(package: str, version: str) -> str:
    return f"{package} {version}, but needs {REQUIREMENTS[package]}{_REASONS.get(package, '')}"


def _release(version: str) -> Version:
    """Keep only the release's numbers, so that `2.10.0a0+git` counts as 2.10."""
    return Version(Version(version.partition("+")[0]).base_version)
