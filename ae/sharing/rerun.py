"""The configs, files and commands with which a bundle's sweeps run again."""

import os
import pprint
import shlex
from collections.abc import Iterable
from pathlib import Path, PurePath
from typing import Any

from ae.hosts.config import SANDBOX
from ae.results.manifest import MANIFEST_NAME, REUSED
from ae.results.run import Environment
from ae.sharing.archive import put
from ae.sharing.records import Logs, StoredRun, Sweep
from ae.sharing.started import SweepStart
from ae.sharing.user_files import REFERENCES, bundled_path, files_of, moved
from ae.sharing.withholding import map_texts
from launcher.base.cluster import rate_text
from runners.base.files import digest
from runners.datasets.named.names import is_name
from runners.settings.flags import as_flags, flag_words
from runners.settings.named_files import FILE_SETTINGS, files_in, with_dataset, with_paths
from runners.settings.spec import RunSpec

DATA = "data"
_CONFIG = "configs.py"
# The bundle's config replaces these flags, or they only say how one invocation was carried out.
_NOT_REPEATED = {
    *("config", "servers", "workers", "link", "stall_timeout", "dataset_path", "datasets"),
    *("logs", "detach", "verbose", "fresh", "redone_rows", *FILE_SETTINGS),
}


def _trial_flags(sweep: Sweep) -> list[str]:
    """Name the sweep's number of trials, unless each of its experiments has its own."""
    last_trials = {cell.experiment: cell.trial for cell in sweep.manifest.cells}
    last, *others = set(last_trials.values())
    return [] if others else ["--trials", str(last + 1)]


def data_places(logs: Logs) -> dict[str, str]:
    """Return, for each of the user's datasets, where in `data/` a rerun looks for it."""
    datasets = [cell.dataset for sweep in logs.sweeps for cell in sweep.manifest.cells]
    datasets += [spec.dataset for _, spec in logs.runs if spec]
    paths: dict[str, str] = {}

    def place(path: str) -> str:
        name = PurePath(path).name
        unique = f"{digest(path)[:6]}/{name}" if name in paths.values() else name
        return paths.setdefault(path, unique)

    return {dataset: with_paths(dataset, place) for dataset in datasets if not is_name(dataset)}


class Rerun:
    """Writes a folder in `rerun/` for each sweep or lone run, and gathers the script's commands."""

    def __init__(self, logs: Logs, root: Path) -> None:
        self._root = root
        self._data = data_places(logs)
        self.commands: list[str] = []
        self.notes: list[str] = []
        for sweep in logs.sweeps:
            # Where rows ran different versions of a file, that of the sweep's own runs is kept.
            newest_first = sorted(sweep.runs, key=lambda folder: folder.startswith(REUSED))
            texts = sweep.start.command_texts if sweep.start else {}
            self._enter(sweep.folder.name, (sweep.runs[name] for name in newest_first), texts)
            if sweep.start:
                self._run_sweep(sweep, sweep.start)
            else:
                self._train_cells(sweep)
        for folder, run in logs.lone_runs.items():
            self._enter(folder.name, [run], {})
            self._train(folder.name, run)
        if logs.artifact_files:
            self.notes.append("The GraNNDis artifact's logs lack settings, so they are not rerun.")

    def _enter(self, name: str, runs: Iterable[StoredRun], command_texts: dict[str, str]) -> None:
        """Make the folder from which the next commands start, with the user's files of `runs`."""
        self._folder = self._root / "rerun" / name
        self._paths: dict[str, str] = {}
        self.commands.append(f'cd "$root"/{shlex.quote(f"rerun/{name}")}')
        put(self._folder / ".keep", "")  # An archive holds no empty folder.
        texts: dict[str, str] = {}
        for spec in (run.spec for run in runs if run.spec):
            for file, text in files_of(spec, command_texts):
                path = self._paths[file] = bundled_path(file, (_CONFIG, MANIFEST_NAME))
                if texts.setdefault(path, text) != text:
                    self.notes.append(
                        f"The records of {name} have several versions of {file}. Its rerun uses "
                        "the newest for all rows."
                    )
            if spec.init_from:
                self.notes.append(
                    f"A run of {name} starts from the weights of --init-from, which are left out. "
                    "Get them from the authors, and correct their path."
                )
            for file, key in (spec.command_files or {}).items():
                if key not in command_texts:
                    self.notes.append(
                        f"A command needs {file} (SHA-256 {key}...), which is left out as large, "
                        "binary, hidden or the config. Get it from the authors."
                    )
        for path, text in texts.items():
            put(self._folder / path, text)

    def _relocated(self, text: str) -> str:
        return self._data.get(text) or moved(text, self._paths)

    def _run_sweep(self, sweep: Sweep, start: SweepStart) -> None:
        config = map_texts(start.config.model_dump(), self._relocated)
        for host, count in zip(config["hosts"], sweep.manifest.conditions["workers"], strict=False):
            host["workers"] = count
        for experiment in config["experiments"].values():
            experiment.get("settings", {}).pop("dataset_path", None)
        self._write_config(_CONFIG, config)
        words = ["halograph", "run", "--config", _CONFIG]
        for name, given in start.flags.items():
            if name not in _NOT_REPEATED:
                words += given
        if "trials" not in start.flags:
            words += _trial_flags(sweep)
        datasets = [self._relocated(cell.dataset) for cell in sweep.manifest.cells]
        if "datasets" in start.flags:
            words += ["--datasets", ",".join(dict.fromkeys(datasets))]
        elif start.flags.keys() & FILE_SETTINGS:
            words += flag_words(files_in(datasets[0]))
        self.commands.append(f'{shlex.join(words)} --logs "$logs"')

    def _train_cells(self, sweep: Sweep) -> None:
        """Train each run by itself, under a copy of the manifest that makes them a sweep again."""
        name = sweep.folder.name
        manifest = sweep.manifest.model_copy(deep=True)
        self.notes.append(
            f"The config is unknown: sweep {manifest.id} did not store it. It is rerun from the "
            "settings in its records, one run at a time."
        )
        out = f'"$logs"/{shlex.quote(name)}'
        self.commands.append(f"mkdir {out} && cp {MANIFEST_NAME} {out}")
        for cell in manifest.cells:
            cell.attempts, cell.key = [], None
            self._train(f"{name}/{cell.folder}", sweep.runs.get(cell.folder))
        manifest.id += " (rerun)"
        manifest.write(self._folder)

    def _train(self, out: str, run: StoredRun | None) -> None:
        if not (run and run.spec and run.record.environment.get("workers")):
            self.notes.append(f"{out} is not rerun: no record gives its settings and cluster.")
            return
        settings = with_dataset(run.spec.model_dump(), self._relocated(run.spec.dataset))
        settings |= {
            name: moved(settings[name], self._paths) for name in REFERENCES if settings[name]
        }
        spec = RunSpec.model_validate(settings | {"dataset_path": None})
        config = _cluster(Environment.model_validate(run.record.environment))
        name = f"../cluster-{digest(config)[:6]}.py"  # Runs on one cluster share the file.
        self._write_config(name, config)
        flags = f'{as_flags(spec)} --config {name} --out "$logs"/{shlex.quote(out)}'
        self.commands.append(f"halograph train {flags}")

    def _write_config(self, name: str, config: dict[str, Any]) -> None:
        path = self._folder / name
        if self._data:
            config = config | {"data_loc": os.path.relpath(self._root / DATA, path.parent)}
        text = pprint.pformat(config, width=100, sort_dicts=False)
        heading = '"""The config as it was, less `env` and paths on the hosts. Edit `hosts`."""'
        put(path, f"{heading}\n\nglobal_configs = (\n{text}\n)\n")


def _cluster(environment: Environment) -> dict[str, Any]:
    """Return the config of the cluster that a record describes."""
    if environment.is_sandbox:
        rate = environment.link_bits_per_second
        hosts = [{"host": SANDBOX, "workers": count} for count in environment.workers]
        return {"hosts": hosts, "link": rate and rate_text(rate)}
    servers = zip(environment.hosts, environment.workers, strict=False)
    return {"hosts": [{"host": host, "workers": count} for host, count in servers]}
