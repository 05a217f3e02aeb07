"""The folder of a finished training, as read by whatever applies its model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runners.base.errors import UserError
from runners.base.files import file_crc32
from runners.formats.encoding import Encoding, encoding_of
from runners.formats.records import RunFiles, RunRecord, read_record, settings_of_format_1
from runners.settings.initial_weights import RECORD, initial_files
from runners.settings.spec import RunSpec, settings_that_affect
from runners.settings.tags import Affects

WITHOUT_TRAINING = {"method": "full-batch", "n_epochs": 0}
"""The settings of a spec that only applies a model."""

_INHERITED_SETTINGS = settings_that_affect(Affects.SOURCE | Affects.COLUMNS | Affects.MODEL)
_GRAPH_KEYS = {"key", "num_features", "num_classes"}


@dataclass(frozen=True)
class TrainedRun:
    files: RunFiles
    record: RunRecord

    @classmethod
    def at(cls, path: Path) -> "TrainedRun":
        """`path` is the folder, or a file in it."""
        files = RunFiles(path.absolute().parent if path.is_file() else path.absolute())
        record = read_record(files.result) if files.result.exists() else None
        if record is None or record.status != "ok" or not files.model.exists():
            raise UserError(
                f"{files.folder} holds no trained model. Give the folder of a `halograph train` "
                "that finished, with its result.json and model.pt."
            )
        if "dataset" not in record.spec or not record.dataset.keys() >= _GRAPH_KEYS:
            raise UserError(
                f"{files.result} is damaged: it lacks its dataset. Restore it, or retrain."
            )
        return cls(files, record)

    @property
    def encoding(self) -> Encoding | None:
        return encoding_of(self.record.dataset, self.files.result)

    @property
    def has_learned_rows(self) -> bool:
        return "vertex_key" in self.record.dataset

    def settings(self) -> dict[str, Any]:
        """Return the settings that name its graph, say how that is read, and build its model."""
        spec = self.record.spec
        kept = {name: spec[name] for name in _INHERITED_SETTINGS if name in spec}
        if self.record.format_version == 1:
            implied = settings_of_format_1(self.record.dataset)
            kept |= {name: value for name, value in implied.items() if kept.get(name) is None}
        return kept

    def undamaged(self, path: Path) -> Path:
        """Return `path`, one of its files with a checksum."""
        if not path.exists() or file_crc32(path) != self.record.checksums.get(path.name):
            raise UserError(f"{path} is missing or damaged. Restore it, or train again.")
        return path


def initial_encoding(spec: RunSpec) -> Encoding | None:
    """Return the encoding of the run of `--init-from`, whose weights fit no other."""
    if spec.init_from is None or RECORD not in initial_files(path := Path(spec.init_from)):
        return None
    return TrainedRun.at(path).encoding
