"""The checkpoint format. No torch, so the launching side can check one before anything starts.

Line 1 is JSON with the format version and the SHA-256 of all that follows, which finds damage
that torch would load without complaint. Line 2 is JSON with the run's identity. The rest is a
`torch.save` archive of tensors and plain values.
"""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from runners.base.errors import UserError
from runners.base.files import atomic_writer
from runners.formats.job import PreparedData
from runners.formats.records import RunFiles
from runners.settings.rules.base import flag
from runners.settings.spec import RunSpec
from runners.settings.tags import Affects

CHECKPOINT_VERSION = 1


def run_identity(spec: RunSpec, data: PreparedData, workers: Sequence[int]) -> dict[str, Any]:
    """Return all that must match for a checkpoint to continue a run."""
    stopping = spec.affecting(Affects.STOPPING)
    settings = {name: value for name, value in spec.computation().items() if name not in stopping}
    if spec.lr_schedule:  # It is stretched over the epochs, so their number shapes every one.
        settings["n_epochs"] = spec.n_epochs
    may_move = spec.learned_embeddings and not spec.rules.has_worker_state()
    return settings | {"data": data.split} | ({} if may_move else {"workers": list(workers)})


def check_resumable(files: RunFiles, spec: RunSpec, identity: dict[str, Any]) -> None:
    """Refuse checkpoints that `spec` cannot continue, before anything in their folder moves."""
    for path in files.saved_checkpoints():
        if read_checkpoint(path, identity) and path > files.checkpoint(spec.n_epochs):
            raise UserError(
                f"The checkpoint {path.name} is past the last epoch: raise --n-epochs from "
                f"{spec.n_epochs}. The run in {files.folder} is as it was."
            )


def write_checkpoint(path: Path, identity: dict[str, Any], body: bytes) -> None:
    content = json.dumps(identity).encode() + b"\n" + body
    header = {"format_version": CHECKPOINT_VERSION, "sha256": hashlib.sha256(content).hexdigest()}
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_writer(path) as file:
        file.write(json.dumps(header).encode() + b"\n")
        file.write(content)


def read_checkpoint(path: Path, identity: dict[str, Any]) -> bytes | None:
    """Return the archive, or None if the file is damaged. Refuse another run's checkpoint."""
    line, _, content = path.read_bytes().partition(b"\n")
    try:
        header = json.loads(line)
        is_newer, expected = header["format_version"] > CHECKPOINT_VERSION, header["sha256"]
    except (ValueError, KeyError, TypeError):
        return None
    if is_newer:
        raise UserError(f"{path} has a format newer than this release's. Upgrade Halograph.")
    if hashlib.sha256(content).hexdigest() != expected:
        return None
    line, _, body = content.partition(b"\n")
    # A setting that is newer than the checkpoint had its default then.
    defaults = {
        name: field.default for name, field in RunSpec.model_fields.items() if name in identity
    }
    stored = defaults | json.loads(line)
    if identity["method"] == "auto" and stored["method"] == "full-batch":
        stored["method"] = "auto"  # The earlier default, which computes the same and has no state.
    for name in {**identity, **stored}:
        if stored.get(name) != identity.get(name):
            if name == "n_epochs":
                raise UserError(
                    f"{path} was made with --n-epochs {stored[name]}, not {identity[name]}, and "
                    "--lr-schedule sets every epoch's rate from that number. Resume with "
                    f"--n-epochs {stored[name]}, or start again with a new --out."
                )
            what = name if name in ("data", "workers") else flag(name)
            raise UserError(
                f"{path} was made with {what} {stored.get(name)}, not {identity.get(name)}. "
                "Resume with the same settings, data and cluster shape, or choose a new --out."
            )
    return body
