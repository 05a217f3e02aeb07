"""The files that `--init-from` names. Their hash stands for them in a run's key."""

from pathlib import Path

from runners.base.errors import UserError, describe_os_error
from runners.base.files import digest
from runners.user_code.program_files import file_hash

WEIGHTS, RECORD, EMBEDDINGS = "model.pt", "result.json", "learned-embeddings.npy"
PREDICTIONS = "predictions.csv"


def initial_files(path: Path) -> dict[str, Path]:
    """Return the files of a run's folder, or the file of a state dict, by their names in a run."""
    if path.is_file():
        return {WEIGHTS: path}
    if not ((path / WEIGHTS).is_file() and (path / RECORD).is_file()):
        raise UserError(
            f"--init-from finds no weights and record at {path}. Give the folder of a run that "
            "finished, or a file from torch.save(model.state_dict(), FILE)."
        )
    names = WEIGHTS, RECORD, EMBEDDINGS, PREDICTIONS
    return {name: path / name for name in names if (path / name).is_file()}


def initial_key(path: Path) -> str:
    try:
        files = initial_files(path)
        return digest([file_hash(files[name]) for name in (WEIGHTS, EMBEDDINGS) if name in files])
    except OSError as error:
        raise UserError(f"--init-from cannot read {describe_os_error(error)}.") from None
