"""Making sure that a run never writes over another's results."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

from filelock import FileLock, Timeout

from runners.errors import UserError
from runners.records import RunFiles, read_record


@contextmanager
def claim_folder(files: RunFiles, resume: bool) -> Iterator[None]:
    """Hold the folder for one run. What an earlier attempt left there is moved to `attempt-N`."""
    files.folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(files.lock, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise UserError(
            f"Another run is writing to {files.folder}. Choose another --out."
        ) from None
    try:
        if not resume:
            refuse_results(files)
        set_aside(files)
        yield
    finally:
        lock.release()


def is_claimed(files: RunFiles) -> bool:
    try:
        with FileLock(files.lock, timeout=0):
            return False
    except Timeout:
        return True


def refuse_results(files: RunFiles) -> None:
    """A new run may reuse a folder only if nothing in it is worth keeping in place."""
    if files.has_checkpoints():
        raise UserError(
            f"{files.folder} belongs to an earlier run that left checkpoints. "
            "Add --resume to continue it, or choose another --out."
        )
    if any(file.exists() for file in files.outputs()) and not _has_failed(files):
        raise UserError(f"{files.folder} already holds results. Choose another --out.")


def _has_failed(files: RunFiles) -> bool:
    try:
        return read_record(files.result).status != "ok"
    except UserError:
        return False


def set_aside(files: RunFiles) -> None:
    """Move an earlier attempt's files, and nothing else that the user keeps in the folder."""
    leftovers = [path for path in files.outputs() if path.exists()]
    names = (files.folder / f"attempt-{number}" for number in count(1))
    folder = next(name for name in names if not name.exists())
    for path in (*leftovers, *files.logs.glob("rank-*.log")):
        target = folder / path.relative_to(files.folder)
        target.parent.mkdir(parents=True, exist_ok=True)
        path.rename(target)
