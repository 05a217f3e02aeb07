"""Making a bundle: one archive from which an evaluator rebuilds the tables and reruns the sweep."""

import json
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from ae.reporting.report import Report, make_report
from ae.results.manifest import safe_name
from ae.sharing import instructions
from ae.sharing.archive import put, write_archive
from ae.sharing.own_code import constraints, copy_code, versions_used
from ae.sharing.records import copy_logs, shown_logs
from ae.sharing.rerun import Rerun
from ae.sharing.today import code_changes, examine_configs
from ae.sharing.withholding import Secrets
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
    with TemporaryDirectory() as temporary:
        secrets, changes = examine_configs(original, default_config)
        root = Path(temporary) / safe_name(out.name.removesuffix(SUFFIX))
        copy_logs(original, root / "Logs", secrets)
        # All else is made from the copies, so it has no secret and fits the bundled records.
        logs, report = shown_logs(root / "Logs"), make_report(root / "Logs")
        _write_tables(report, root / "tables")
        copy_code(root / "code")
        rerun, versions = Rerun(logs, root), versions_used(logs)
        notes = [*code_changes(original), *changes, *rerun.notes]
        notes += [*_gaps(report, versions), *_secrets_found(root, secrets)]
        notes = list(dict.fromkeys(notes))
        facts = {"format_version": BUNDLE_VERSION, "halograph": __version__, "created": time.time()}
        facts |= {"sweeps": [own.manifest.id for own in logs.sweeps], "notes": notes}
        put(root / "bundle.json", json.dumps(facts, indent=1) + "\n")
        put(root / "constraints.txt", constraints(versions))
        put(root / "environment.sh", instructions.ENVIRONMENT_SCRIPT)
        put(root / "parse_ae.sh", instructions.PARSE_SCRIPT)
        put(root / "run_ae.sh", instructions.run_script(rerun.lines))
        put(root / "README.md", instructions.readme(logs, rerun.lines, notes, versions))
        write_archive(root, out)
        data = [f"Data: {line}" for line in instructions.needed_data(logs)]
        return out, [*instructions.disclosure(logs), *data, *(f"Note: {own}" for own in notes)]


def _write_tables(report: Report, folder: Path) -> None:
    texts = {f"{safe_name(name)}_results.log": text for name, text in report.texts.items()}
    texts |= {"claims.log": report.claims_text} if report.verdicts else {}
    for name, text in texts.items():
        put(folder / name, text.encode(errors="backslashreplace"))


def _gaps(report: Report, versions: dict[str, list[str]]) -> Iterator[str]:
    if report.num_missing:
        yield f"Runs without a result: {report.num_missing}. The tables give the reasons."
    if several := [f"{name} {' and '.join(own)}" for name, own in versions.items() if own[1:]]:
        yield f"The runs used several versions, of which the first is pinned: {listed(several)}."
    if "scipy" not in versions:
        yield "Only torch and numpy are pinned, since the records give no other library's version."


def _secrets_found(root: Path, secrets: Secrets) -> Iterator[str]:
    names = set()
    for path in (root / "Logs").rglob("*.json"):
        names |= set(re.findall(r"<withheld ([^>]+)>", path.read_text(errors="replace")))
    if names:
        yield (
            f"The value of {listed(sorted(names))} stood in a record, a command or a file. It is "
            "replaced by <withheld NAME>; where a rerun needs it, put in your own."
        )
    for path in (root / "code").rglob("*.py") if secrets else ():
        text = path.read_text(errors="replace")
        if found := [name for value, name in secrets.items() if value in text]:
            yield f"The value of {listed(found)} is also in {path.relative_to(root)}, unchanged."
