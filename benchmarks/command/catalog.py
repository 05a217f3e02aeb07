"""The sections, and what they need of the machine."""

import os
from collections.abc import Iterable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import click

from benchmarks.section import Section

NAMES = (
    *("commands", "distdgl", "granndis", "traffic", "methods", "accuracy", "planner"),
    *("one_worker", "tasks", "memory", "predicting"),
)
_EXTRAS = {"dgl": "dgl", "torch_geometric": "pyg"}


def load_sections(names: Iterable[str] = NAMES) -> dict[str, Section]:
    return {name: import_module(f"benchmarks.sections.{name}").SECTION for name in names}


def check_needs(sections: dict[str, Section], dataset_path: Path) -> None:
    """Stop if a graph, a peer or root is missing, and name all that are."""
    problems = []
    graphs = {graph for section in sections.values() for graph in section.graphs}
    if absent := sorted(graph for graph in graphs if not (dataset_path / graph).is_dir()):
        problems.append(
            f"{dataset_path} lacks the folders {', '.join(absent)}. "
            "The set-up in docs/measurements.md says where they come from."
        )
    for package in sorted({name for section in sections.values() for name in section.packages}):
        if find_spec(package) is None:
            wanted = f"'.[{_EXTRAS[package]}]'" if package in _EXTRAS else package
            problems.append(f"{package} is missing. Run: pip install -c constraints.txt {wanted}")
    privileged = [name for name, section in sections.items() if section.needs_root]
    if privileged and os.geteuid() != 0:
        problems.append(f"Run as root for {', '.join(privileged)}, or name only other sections.")
    if problems:
        raise click.ClickException("\n".join(problems))
