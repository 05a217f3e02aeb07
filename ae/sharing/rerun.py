"""The configs and commands with which a bundle's sweeps run again."""

import pprint
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

from pydantic import ValidationError

from ae.hosts.config import SANDBOX
from ae.results.manifest import MANIFEST_NAME, REUSED
from ae.results.run import Environment
from ae.sharing.archive import put
from ae.sharing.records import Logs, Sweep
from ae.sharing.started import Started, rate_text
from ae.sharing.user_files import REFERENCES, UserFiles, moved
from ae.sharing.withholding import map_texts
from runners.base.files import digest
from runners.datasets.named.names import is_name
from runners.formats.records import RunFiles, RunRecord, read_record
from runners.settings.flags import as_flags, flag_words
from runners.settings.named_files import FILE_SETTINGS, files_in, with_dataset, with_paths
from runners.settings.spec import RunSpec

DATA = "data"
_CONFIG, _RERUN, _DATA_FROM_RERUN = "configs.py", "rerun", f"../../{DATA}"
# The bundle's config replaces these flags, or they only say how one invocation was carried out.
_NOT_REPEATED = {
    *("config", "servers", "workers", "link", "stall_timeout", "dataset_path", "datasets"),
    *("logs", "detach", "fresh", "redone_rows", *FILE_SETTINGS),
}


def data_places(logs: Logs) -> dict[str, str]:
    """Return, for each dataset that is a user's own, where in `data/` a rerun looks for it."""
    named = [cell.dataset for sweep in logs.sweeps for cell in sweep.manifest.cells]
    named += [str(own.spec["dataset"]) for own in logs.records() if "dataset" in own.spec]
    places: dict[str, str] = {}
    paths: dict[str, str] = {}

    def place(path: str) -> str:
        name = PurePath(path).name
        free = f"{digest(path)[:6]}/{name}" if name in paths.values() else name
        return paths.setdefault(path, free)

    for dataset in dict.fromkeys(own for own in named if not is_name(own)):
        places[dataset] = with_paths(dataset, place)
    return places


class Rerun:
    """Writes a folder in `rerun/` for each sweep, and gathers the lines of the script."""

    def __init__(self, logs: Logs, root: Path) -> None:
        self._root, self._data = root, data_places(logs)
        self.lines: list[str] = []
        self.notes: list[str] = []
        for sweep in logs.sweeps:
            self._enter(sweep.folder.name, sweep.started.command_texts if sweep.started else {})
            if sweep.started:
                self._run_again(sweep, sweep.started)
            else:
                self._train_cells(sweep)
        if logs.lone_runs:
            self._enter("+runs", {})
            for run in logs.lone_runs:
                self._train(run.name, read_record(RunFiles(run).result))
        if logs.artifact_files:
            self.notes.append("The GraNNDis artifact's logs lack settings, so they are not rerun.")

    def _enter(self, name: str, command_texts: dict[str, str]) -> None:
        self._folder = self._root / _RERUN / name
        self._files = UserFiles(self._folder, (_CONFIG, MANIFEST_NAME), command_texts)
        self.lines.append(f'cd "$root"/{shlex.quote(f"{_RERUN}/{name}")}')
        put(self._folder / ".keep", "")  # An archive holds no empty folder.

    def _run_again(self, sweep: Sweep, started: Started) -> None:
        paths = self._restore_files(sweep, started)

        def relocated(text: str) -> str:
            return self._data.get(text) or moved(text, paths)

        config = map_texts(started.config, relocated)
        for host, count in zip(config["hosts"], sweep.manifest.conditions["workers"], strict=True):
            host["workers"] = count
        for experiment in config.get("experiments", {}).values():
            experiment.get("settings", {}).pop("dataset_path", None)
        self._write_config(_CONFIG, config)
        kept = (words for name, words in started.flags.items() if name not in _NOT_REPEATED)
        words = [word for own in kept for word in own]
        if "datasets" in started.flags:
            used = dict.fromkeys(relocated(cell.dataset) for cell in sweep.manifest.cells)
            words += ["--datasets", ",".join(used)]
        elif started.flags.keys() & FILE_SETTINGS:
            words += flag_words(files_in(relocated(sweep.manifest.cells[0].dataset)))
        command = shlex.join(["halograph", "run", "--config", _CONFIG, *words])
        self.lines.append(f'{command} --logs "$logs"')

    def _restore_files(self, sweep: Sweep, started: Started) -> dict[str, str]:
        """Write the files of all records, and return the paths of the newest version of each."""
        paths: dict[str, str] = {}
        pairs = zip(sweep.manifest.cells, sweep.records, strict=True)
        texts = self._files.written
        for _, record in sorted(pairs, key=lambda pair: pair[0].folder.startswith(REUSED)):
            spec = record.spec if record else {}
            for file, path in self._files.restore(spec).items():
                if texts[paths.setdefault(file, path)] != texts[path]:
                    self.notes.append(
                        f"Sweep {sweep.manifest.id} has records of several versions of {file}. Its "
                        f"rerun uses {paths[file]} for all rows; {path} is another version."
                    )
            for file, key in (spec.get("command_files") or {}).items():
                if key not in started.command_texts:
                    self.notes.append(
                        f"A command needs {file} (SHA-256 {key}...), which is left out as large, "
                        "binary, hidden or the config. Get it from the authors."
                    )
        return paths

    def _train_cells(self, sweep: Sweep) -> None:
        """Train each run by itself, under a copy of the manifest that makes them a sweep again."""
        manifest, name = sweep.manifest.model_copy(deep=True), sweep.folder.name
        out = f'"$logs"/{shlex.quote(name)}'
        self.lines.append(f"mkdir {out} && cp {MANIFEST_NAME} {out}")
        for cell, record in zip(manifest.cells, sweep.records, strict=True):
            cell.attempts, cell.key = [], None
            self._train(f"{name}/{cell.folder}", record)
        manifest.id = f"{manifest.id} (rerun)"
        manifest.write(self._folder)

    def _train(self, out: str, record: RunRecord | None) -> None:
        with suppress(ValidationError):
            if record and (own := Environment.model_validate(record.environment)).workers:
                spec = RunSpec.model_validate(self._restored(record.spec))
                config = _cluster(own)
                name = f"cluster-{digest(config)[:6]}.py"
                self._write_config(name, config)
                flags = f'{as_flags(spec)} --config {name} --out "$logs"/{shlex.quote(out)}'
                self.lines.append(f"halograph train {flags}")
                return
        self.notes.append(f"{out} is not rerun, since no record gives its settings and cluster.")

    def _restored(self, spec: Mapping[str, Any]) -> dict[str, Any]:
        """Write the files of `spec`, and return it with the paths that they have in the bundle."""
        paths, dataset = self._files.restore(spec), spec.get("dataset", "")
        references = {name: moved(spec[name], paths) for name in REFERENCES if spec.get(name)}
        settings = {**spec, **references, "dataset_path": None}
        return with_dataset(settings, self._data.get(dataset, dataset))

    def _write_config(self, name: str, config: dict[str, Any]) -> None:
        config = config | ({"data_loc": _DATA_FROM_RERUN} if self._data else {})
        text = pprint.pformat(config, width=100, sort_dicts=False)
        heading = '"""The config as it was, less `env` and paths on the hosts. Edit `hosts`."""'
        put(self._folder / name, f"{heading}\n\nglobal_configs = (\n{text}\n)\n")


def _cluster(environment: Environment) -> dict[str, Any]:
    is_sandbox = environment.cluster in ("sandbox", "loopback")
    names: Sequence[str] = [SANDBOX] * len(environment.workers) if is_sandbox else environment.hosts
    hosts = [{"host": h, "workers": n} for h, n in zip(names, environment.workers, strict=False)]
    link = {"link": rate_text(environment.link_bits_per_second)} if is_sandbox else {}
    return {"hosts": hosts} | link
