"""A bundle's README and its two scripts."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ae.results.run import Environment
from ae.sharing.archive import put
from ae.sharing.records import Logs
from ae.sharing.rerun import DATA, data_places
from ae.sharing.source_code import versions_used
from ae.tables.notes import listed, one_line
from runners.datasets.named.names import is_synthetic
from runners.settings.named_files import files_in

_COUNTS = {"num_vertices": "vertices", "num_edges": "directed edges", "num_features": "features"}

_ENVIRONMENT_SCRIPT = """\
# Sourced by the two scripts, which set $root. Builds .venv once, unless HALOGRAPH_PYTHON names a
# Python that has the libraries already. That one is not changed.
python=${HALOGRAPH_PYTHON:-$root/.venv/bin/python}
case $python in [!/]*/*) python=$PWD/$python ;; esac
if [ -z "${HALOGRAPH_PYTHON:-}" ] && [ ! -f "$root/.venv/.installed" ]; then
    echo "Installing the requirements into $root/.venv. This takes a few minutes, once." >&2
    "${PYTHON:-python3}" -m venv "$root/.venv"
    # Pip's arguments for the build of torch that this machine's GPUs need, if not the default one.
    torch=$(sed -n 's/^torch==//p' "$root/constraints.txt")
    build=${torch:+$(cd "$root/code" && "$python" -m runners.machine.torch_builds "$torch")}
    (cd "$root" && "$python" -m pip install -q -c constraints.txt $build -e ./code) >&2
    touch "$root/.venv/.installed"
fi

status=0
halograph() {
    PYTHONPATH=$root/code${PYTHONPATH:+:$PYTHONPATH} "$python" -P -m halograph "$@" || status=$?
    [ "$status" != 130 ] || exit 130  # After a failed run the rest go on, but not after Ctrl-C.
}
"""

_START = """\
set -eu
root=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd)
"""

_PARSE_SCRIPT = f"""\
#!/bin/sh
# Rebuilds the tables from the bundled records. Arguments go to `halograph report`.
{_START}. "$root/environment.sh"
halograph report "$root/Logs" --out "$root/rebuilt" "$@"
for table in "$root"/tables/*; do
    diff "$table" "$root/rebuilt/${{table##*/}}"
done
echo "The rebuilt tables equal those in tables/."
exit "$status"
"""

_RUN_SCRIPT = f"""\
#!/bin/sh
# Runs everything again, into a new folder: the argument, or else ./Rerun.
{_START}logs=${{1:-Rerun}}
if [ -e "$logs" ]; then
    echo "Error: $logs exists, and its runs would be skipped. Name a new folder." >&2
    exit 1
fi
. "$root/environment.sh"
mkdir -p -- "$logs"
logs=$(CDPATH='' cd -- "$logs" && pwd)

"""

_README = """\
# Halograph bundle

The records of {contents}, with the code and config to run them again.
{notes}
## Rebuild the tables

    sha256sum -c --quiet SHA256SUMS
    sh parse_ae.sh

This writes the tables, plots and `report.html` to `rebuilt/`, and checks the tables against the
authors' in `tables/`. The first script that you run builds `.venv` from `code/` and
`constraints.txt`. To use a Python that has the libraries already, set `HALOGRAPH_PYTHON` to its
path. The runs used {versions}.

## Run it again

    sh run_ae.sh Rerun

`Rerun` must be a new folder, so that no run is skipped; the new tables go to `Rerun/tables`. The
configs, and the authors' own files as they ran, are in `rerun/`. With `$root` for this
folder and `$logs` for the new one, the script's commands are:

{commands}

{cluster}

## Data

No dataset is included.

{data}

## What is included

{disclosure}
"""


def write_instructions(
    root: Path, logs: Logs, commands: Sequence[str], notes: Sequence[str]
) -> None:
    put(root / "environment.sh", _ENVIRONMENT_SCRIPT)
    put(root / "parse_ae.sh", _PARSE_SCRIPT)
    ending = ['halograph report "$logs" --out "$logs/tables"', 'exit "$status"', ""]
    put(root / "run_ae.sh", _RUN_SCRIPT + "\n".join([*commands, *ending]))

    contents = [f"sweep {sweep.manifest.id}" for sweep in logs.sweeps]
    if logs.lone_runs:
        contents.append("single runs")
    if logs.artifact_files:
        contents.append("the GraNNDis artifact")
    versions = versions_used(logs)
    used = [
        f"{name} {' or '.join(versions[name])}" for name in ("python", "torch") if name in versions
    ]
    cluster = "It runs in the sandbox, an emulated cluster on one machine."
    if _real_hosts(logs):
        cluster = (
            "**First put your own hosts in each config in `rerun/`**, which names the authors'. "
            "`halograph doctor --install` prepares them."
        )
    if logs.variables:
        cluster += f" The authors' config also set these in `env`: {_code(listed(logs.variables))}."
    readme = _README.format(
        contents=_code(", ".join(contents)),
        notes=f"\n## Read this first\n\n{_block(notes)}\n" if notes else "",
        versions=_code(" and ".join(used) or "versions that were not recorded"),
        commands=_block(commands),
        cluster=cluster,
        data=_block(list(needed_data(logs))),
        disclosure=_block(disclosure(logs)),
    )
    put(root / "README.md", readme)


def needed_data(logs: Logs) -> Iterator[str]:
    """Say for each dataset where a rerun gets it, and by what it is recognised."""
    places = data_places(logs)
    described = {
        spec.dataset: record.dataset for record, spec in logs.runs if spec and record.dataset
    }
    for name, facts in described.items():
        origin = "It is generated." if is_synthetic(name) else "It is downloaded if it is missing."
        if name in places:
            paths = list(files_in(places[name]).values()) or [places[name]]
            name = " + ".join(paths)
            wanted = " and ".join(f"{DATA}/{path}" for path in paths)
            origin = f"Get it from the authors, and put it at {wanted}."
        size = ", ".join(f"{facts[key]:,} {what}" for key, what in _COUNTS.items() if key in facts)
        yield f"{name}: {size}; key {facts.get('content') or facts.get('key')}. {origin}"


def disclosure(logs: Logs) -> list[str]:
    """Say what a bundle reveals, and what it keeps back."""
    hosts = listed(_real_hosts(logs)) or "none, only the sandbox's"
    variables = f" ({listed(logs.variables)})" if logs.variables else ""
    return [
        f"Included: host names and logins ({hosts}), names of devices, classes and features, the "
        "paths of data and users' files, those files' text, commands, error messages, and "
        "Halograph's source.",
        f"Left out: the config's own text, the values of `env`{variables}, ranks' logs, weights, "
        "logits, predictions, checkpoints and datasets. Each configs.py in rerun/ is regenerated "
        "from a sweep's settings.",
    ]


def _real_hosts(logs: Logs) -> list[str]:
    found = [sweep.manifest.conditions for sweep in logs.sweeps]
    found += [run.record.environment for run in logs.runs]
    clusters = map(Environment.model_validate, found)
    return [host for cluster in clusters if not cluster.is_sandbox for host in cluster.hosts]


def _block(lines: Sequence[str]) -> str:
    """Indent the lines as code, so that users' text in them is not read as Markdown."""
    return "\n".join(f"    {one_line(line)}" for line in lines)


def _code(text: str) -> str:
    return f"`{one_line(text).replace('`', ' ')}`"
