"""The checkpoint format. No torch, so the launching side can check one before anything starts.

Line 1 is JSON with the format version and the SHA-256 of all that follows, which finds damage
that torch would load without complaint. Line 2 is JSON with the run's identity. The rest is a
`torch.save` archive of tensors and plain values.
"""

import hashlib
import io
import json
import pickle
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from runners.base.errors import UserError
from runners.base.files import atomic_writer
from runners.formats.encoding import Encoding, encoding_of
from runners.formats.job import PreparedData
from runners.formats.records import RunFiles, RunRecord, settings_of_format_1
from runners.settings.rules.base import flag
from runners.settings.spec import DEFAULTS, RunSpec
from runners.settings.tags import Affects

CHECKPOINT_VERSION = 2

Identity = dict[str, Any]


class Inherited(BaseModel):
    """What a resumed run takes from its checkpoint before its data is prepared."""

    settings: dict[str, Any] = {}
    encoding: Encoding | None = None

    def applied_to(self, spec: RunSpec) -> RunSpec:
        """Return `spec` with those of the settings that the user left unset."""
        unset = {name for name in self.settings if getattr(spec, name) is None}
        return spec.model_copy(update={name: self.settings[name] for name in unset})


def run_identity(spec: RunSpec, data: PreparedData, workers: Sequence[int]) -> Identity:
    """Return all that must match for a checkpoint to continue a run."""
    stopping = spec.affecting(Affects.STOPPING)
    settings = {name: value for name, value in spec.computation().items() if name not in stopping}
    if spec.lr_schedule:  # It is stretched over the epochs, so their number shapes every one.
        settings["n_epochs"] = spec.n_epochs
    # Any other run's batches, samples or stale rows depend on how the graph is split.
    is_exact = spec.rules.is_exact() and not spec.allow_approximate
    return settings | {
        "data": spec.earlier_key if data.is_stored_run else data.source or data.split,
        "workers": list(workers),
        "fits_any_cluster": is_exact and not spec.rules.has_worker_state(),
    }


def inherited_from(files: RunFiles) -> Inherited:
    """Read the newest sound checkpoint. Without one, nothing is inherited."""
    for path in files.saved_checkpoints():
        if content := _read(path):
            identity, body = content
            record = _record_in(body)
            if record.may_be_mislabelled():
                raise UserError(
                    f"{path} is damaged: its release could mix up the labels under eas with "
                    "--norm batch. Start again with a new --out."
                )
            settings = {}
            if key := identity.get("earlier_key"):
                settings = settings_of_format_1(record.dataset | {"key": key})
            return Inherited(settings=settings, encoding=encoding_of(record.dataset, path))
    return Inherited()


def check_resumable(files: RunFiles, spec: RunSpec, identity: Identity) -> None:
    """Refuse checkpoints that `spec` cannot continue, before anything in their folder moves."""
    for path in files.saved_checkpoints():
        is_sound = bool(read_checkpoint(path, identity))
        if is_sound and path > files.checkpoint(spec.n_epochs):  # The names sort by epoch.
            raise UserError(
                f"The checkpoint {path.name} is past the last epoch: raise --n-epochs from "
                f"{spec.n_epochs}. The run in {files.folder} is as it was."
            )


def write_checkpoint(path: Path, identity: Identity, body: bytes) -> None:
    content = json.dumps(identity).encode() + b"\n" + body
    header = {"format_version": CHECKPOINT_VERSION, "sha256": hashlib.sha256(content).hexdigest()}
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_writer(path) as file:
        file.write(json.dumps(header).encode() + b"\n")
        file.write(content)


def read_checkpoint(path: Path, identity: Identity) -> bytes | None:
    """Return the archive, or None if the file is damaged. Refuse another run's checkpoint."""
    if (content := _read(path)) is None:
        return None
    stored, body = content
    # An identity leaves out settings that are at their defaults, or newer than the checkpoint.
    names = list(identity | stored)
    stored, identity = DEFAULTS | stored, DEFAULTS | identity
    if identity["method"] == "auto" and stored["method"] == "full-batch":
        stored["method"] = "auto"  # The earlier default, which computes the same and has no state.
    ignored = ["fits_any_cluster"]
    if stored.get("fits_any_cluster"):
        ignored.append("workers")
    if stored.get("earlier_key"):  # Its model is built as it was then, whichever flags are given.
        ignored.append("model_settings")
    for name in names:
        if name not in ignored and stored.get(name) != identity.get(name):
            raise UserError(_explain(path, name, stored.get(name), identity.get(name)))
    return body


def _explain(path: Path, name: str, stored: Any, given: Any) -> str:
    if name == "n_epochs":
        return (
            f"{path} was made with --n-epochs {stored}, not {given}, and --lr-schedule sets every "
            f"epoch's rate from that number. Resume with --n-epochs {stored}, or start again with "
            "a new --out."
        )
    if name == "model_settings":
        before = " ".join(map(flag, stored or ())) or "no flag"
        now = " ".join(map(flag, given or ())) or "no flag"
        return (
            f"{path} was made with {before} for its model, not with {now}. Resume with the same "
            "flags, or choose a new --out."
        )
    if name == "workers":
        return (
            f"{path} was made with workers {stored}, not {given}, and goes on only with those. "
            "Resume on a cluster of that shape, or choose a new --out."
        )
    return (
        f"{path} was made with {name if name == 'data' else flag(name)} {stored}, not {given}. "
        "Resume with the same settings and data, or choose a new --out."
    )


def _read(path: Path) -> tuple[Identity, bytes] | None:
    """Return the identity in today's form and the archive, or None if the file is damaged."""
    line, _, content = path.read_bytes().partition(b"\n")
    try:
        header = json.loads(line)
        is_newer = header["format_version"] > CHECKPOINT_VERSION
        expected = header["sha256"]
    except (ValueError, KeyError, TypeError):
        return None
    if is_newer:
        raise UserError(f"{path} has a format newer than this release's. Upgrade Halograph.")
    if hashlib.sha256(content).hexdigest() != expected:
        return None
    line, _, body = content.partition(b"\n")
    identity = json.loads(line)
    if header["format_version"] == 1:
        identity = settings_of_format_1(_record_in(body).dataset) | identity
        identity["fits_any_cluster"] = "workers" not in identity
    return identity, body


class _PlainValues(pickle.Unpickler):
    """Reads an archive's plain values. Tensors and all other objects become empty, and no code
    that the file names is imported or run."""

    def find_class(self, module: str, name: str) -> Any:
        return lambda *arguments: {}

    def persistent_load(self, key: Any) -> None:
        return None


def _record_in(body: bytes) -> RunRecord:
    with zipfile.ZipFile(io.BytesIO(body)) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
        content = _PlainValues(io.BytesIO(archive.read(name))).load()
    return RunRecord(**content["common"]["record"])
