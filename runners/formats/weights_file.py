"""Reading `model.pt` without torch, which would load a damaged one without complaint."""

import io
import zipfile
from pathlib import Path

from runners.base.errors import UserError, first_line

DECODER_NAME = "pair_decoder"
"""Starts the names of the weights that a task adds to the model's."""


def read_weights(path: Path) -> bytes:
    """Return the file's content, once every member of its zip archive matches its CRC-32."""
    content = path.read_bytes()
    try:
        if content.startswith(b"\x80"):  # A pickle: torch's format before 1.6, with no checksum.
            return content
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            for member in archive.infolist():
                archive.read(member)
    except Exception as error:  # zipfile raises many kinds, by where the damage is.
        raise UserError(
            f"{path} is damaged: {first_line(error)}. Restore it from a copy, or train again."
        ) from None
    return content
