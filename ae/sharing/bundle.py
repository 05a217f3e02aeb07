"""Making a bundle: one archive from which an evaluator rebuilds the tables and reruns the sweep."""

import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from ae.hosts.config import load_config
from ae.reporting.report import make_report
from ae.results.manifest import safe_name
from ae.sharing.archive import put, write_archive
from ae.sharing.instructions import disclosure, needed_data, write_instructions
from ae.sharing.records import Logs, copy_logs, shown_logs
from ae.sharing.rerun import Rerun
from ae.sharing.source_code import code_notes, constraints, copy_code, versions_used
from ae.sharing.withholding import Secrets, may_be_secret, secrets_of
from ae.tables.notes import listed
from runners import __version__
from runners.base.errors import UserError

BUNDLE_VERSION = 1
SUFFIX = ".tar.gz"


def make_bundle(folder: Path, out: Path | None, default_config: Path) -> tuple[Path, list[str]]:
    """Bundle what the report of `folder` shows. Return the archive, and lines for its author."""
    original = shown_logs(folder)
    newest = original.sweeps[-1].folder if original.sweeps else folder
    out = out or Path(f"halograph-{safe_name(newest.resolve().name)}{SUFFIX}")
    if os.path.lexists(out):
        raise UserError(f"{out} exists already. Choose another --out.")
    secrets, notes = _find_secrets(original, default_config)
    with TemporaryDirectory() as temporary:
        root = Path(temporary) / safe_name(out.name.removesuffix(SUFFIX))
        copy_logs(original, root / "Logs", secrets)
        copy_code(root / "code")
        # All else is made from the copies, so it has no secret and fits the bundled records.
        logs = shown_logs(root / "Logs")
        report = make_report(root / "Logs")
        for name, text in report.log_files.items():
            put(root / "tables" / name, text.encode(errors="backslashreplace"))
        if report.num_missing:
            notes.append(f"Runs without a result: {report.num_missing}. The tables say why.")
        rerun = Rerun(logs, root)
        notes += [*code_notes(original), *rerun.notes, *_secret_notes(root, secrets)]
        notes = list(dict.fromkeys(notes))
        facts = {
            "format_version": BUNDLE_VERSION,
            "halograph": __version__,
            "created": time.time(),
            "sweeps": [sweep.manifest.id for sweep in logs.sweeps],
            "notes": notes,
        }
        put(root / "bundle.json", json.dumps(facts, indent=1) + "\n")
        put(root / "constraints.txt", constraints(versions_used(logs)))
        write_instructions(root, logs, rerun.commands, notes)
        write_archive(root, out)
    data = [f"Data: {line}" for line in needed_data(logs)]
    return out, [*disclosure(logs), *data, *(f"Note: {note}" for note in notes)]


def _find_secrets(logs: Logs, default_config: Path) -> tuple[Secrets, list[str]]:
    """Return the secrets that are exported or in a config, and a note on each unreadable config."""
    secrets, notes = {}, []
    for name in logs.variables:
        if may_be_secret(name, value := os.environ.get(name, "")):
            secrets[value] = name
    configs = {default_config.absolute(): os.curdir} if default_config.exists() else {}
    for sweep in logs.sweeps:
        origin = sweep.start and sweep.start.place
        # A config is a program, so one that is named by a folder from elsewhere is not run.
        if origin and origin.config and Path(origin.sweep) == sweep.folder.resolve():
            configs[Path(origin.config)] = origin.directory
    for config, directory in configs.items():
        try:
            with chdir(directory):
                secrets |= secrets_of(load_config(config))
        except (UserError, OSError):  # The message is left out, as it may quote a secret.
            notes.append(f"{config.name} does not load, so its `env` values were not looked for.")
    return secrets, notes


def _secret_notes(root: Path, secrets: Secrets) -> Iterator[str]:
    names = set()
    for path in (root / "Logs").rglob("*.json"):
        names.update(re.findall(r"<withheld ([^>]+)>", path.read_text(errors="replace")))
    if names:
        yield (
            f"The value of {listed(sorted(names))} stood in a record, a command or a file. It is "
            "replaced by <withheld NAME>; where a rerun needs it, put in your own."
        )
    for path in (root / "code").rglob("*.py"):
        text = path.read_text(errors="replace")
        if found := [name for value, name in secrets.items() if value in text]:
            yield f"The value of {listed(found)} is also in {path.relative_to(root)}, unchanged."
