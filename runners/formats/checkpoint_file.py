"""The checkpoint format. No torch, so the launching side can check one before anything starts.

Line 1 is JSON with the format version, and with the start and SHA-256 of the content, which finds
damage that torch would load without complaint. The ranks' parts follow, and then the content: a
line of JSON with the run's identity, one with each part's place and CRC-32, and a `torch.save`
archive of plain values. Formats 1 and 2 have no parts and no line for them.
"""

import hashlib
import io
import json
import pickle
import zipfile
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from pydantic import BaseModel

from runners.base.errors import UserError
from runners.base.files import atomic_writer
from runners.formats.encoding import Encoding, encoding_of
from runners.formats.job import PreparedData
from runners.formats.records import RunFiles, RunRecord, settings_of_format_1
from runners.settings.rules.base import flag
from runners.settings.spec import DEFAULTS, RunSpec
from runners.settings.tags import Affects

CHECKPOINT_VERSION = 3
HEADER_BYTES = 160
_BLOCK_BYTES = 1 << 20

Identity = dict[str, Any]


class Part(NamedTuple):
    """Where a rank's state lies in the file."""

    start: int
    size: int
    crc32: int


class Checkpoint(NamedTuple):
    identity: Identity
    body: bytes
    """The archive."""
    parts: list[Part]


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
    spec = spec.settled(data.settled, workers)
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
        if checkpoint := _read(path):
            record = _record_in(checkpoint.body)
            if record.may_be_mislabelled():
                raise UserError(
                    f"{path} is damaged: its release could mix up the labels under eas with "
                    "--norm batch. Start again with a new --out."
                )
            settings = {}
            if key := checkpoint.identity.get("earlier_key"):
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


def write_checkpoint(
    path: Path,
    identity: Identity,
    body: bytes,
    write_parts: Callable[[Path], list[Part]] = lambda _: [],
) -> None:
    """`write_parts` gets the unfinished file, and fills it from `HEADER_BYTES` on without gaps."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_writer(path) as file:
        parts = write_parts(Path(file.name))
        content = f"{json.dumps(identity)}\n{json.dumps(parts)}\n".encode() + body
        start = HEADER_BYTES + sum(part.size for part in parts)
        sha256 = hashlib.sha256(content).hexdigest()
        header = {"format_version": CHECKPOINT_VERSION, "sha256": sha256, "start": start}
        file.write(json.dumps(header).ljust(HEADER_BYTES - 1).encode() + b"\n")
        file.seek(start)
        file.write(content)


def read_checkpoint(path: Path, identity: Identity) -> Checkpoint | None:
    """Return None if the file is damaged. Refuse another run's checkpoint."""
    if (checkpoint := _read(path)) is None:
        return None
    stored = checkpoint.identity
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
    return checkpoint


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


def _read(path: Path) -> Checkpoint | None:
    """Return it with its identity in today's form, or None if the file is damaged."""
    with path.open("rb") as file:
        try:
            header = json.loads(file.readline(_BLOCK_BYTES))
            if (version := header["format_version"]) > CHECKPOINT_VERSION:
                raise UserError(
                    f"{path} has a format newer than this release's. Upgrade Halograph."
                )
            start = header["start"] if version >= 3 else file.tell()
            file.seek(max(start, 0))
            if hashlib.file_digest(file, "sha256").hexdigest() != header["sha256"]:
                return None
            file.seek(start)
            identity = json.loads(file.readline())
            parts = [Part(*part) for part in json.loads(file.readline())] if version >= 3 else []
        except (ValueError, KeyError, TypeError):
            return None
        body = file.read()
        if any(_crc32(file, part) != part.crc32 for part in parts):
            return None
    if version == 1:
        identity = settings_of_format_1(_record_in(body).dataset) | identity
        identity["fits_any_cluster"] = "workers" not in identity
    return Checkpoint(identity, body, parts)


def _crc32(file: BinaryIO, part: Part) -> int:
    checksum = 0
    file.seek(part.start)
    for done in range(0, part.size, _BLOCK_BYTES):
        checksum = zlib.crc32(file.read(min(_BLOCK_BYTES, part.size - done)), checksum)
    return checksum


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
