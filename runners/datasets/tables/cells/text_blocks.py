"""Streams a text file, gzipped or not, as UTF-8 blocks of whole lines."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import chardet

from runners.base import events
from runners.base.errors import UserError
from runners.datasets.base.limits import MAX_LINE_BYTES

BLOCK_BYTES = 4 << 20

_SAMPLE_BYTES = 32 << 20
_ENCODINGS = ["ascii", "cp1252", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]


class TextBlocks:
    """Yields each block, with LF as its line end, and the number of its first line."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with _opened(path) as (_, file):
            sample = file.read(_SAMPLE_BYTES)
        encoding = chardet.detect(
            sample,
            max_bytes=_SAMPLE_BYTES,
            include_encodings=_ENCODINGS,
            no_match_encoding="utf-8",
            compat_names=False,
        )["encoding"]
        if encoding is None:
            raise UserError(f"{path} holds binary data. Save it as CSV.")
        self.encoding = "utf-8" if encoding == "ascii" else encoding  # More may follow the sample.

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        path, line = self._path, 1
        progress = events.Progress(path.name, path.stat().st_size)
        with _opened(path) as (stored, file), io.TextIOWrapper(file, self.encoding) as text:
            while start := text.read(BLOCK_BYTES):
                rest = text.readline(MAX_LINE_BYTES)
                if len(start) - start.rfind("\n") + len(rest) > MAX_LINE_BYTES:
                    line += start.count("\n")
                    raise UserError(
                        f"{path}, line {line}: it is longer than {MAX_LINE_BYTES >> 20} MB, so "
                        "this is no table."
                    )
                block = (start + rest).encode()
                if b"\0" in block:  # As a crash or an unfinished download leaves them.
                    line += block.count(b"\n", 0, block.find(b"\0"))
                    raise UserError(f"{path}, line {line}: it holds zero bytes. Write it again.")
                yield line, block if block.endswith(b"\n") else block + b"\n"
                line += block.count(b"\n")
                progress.update(stored.tell())


def first_bytes(path: Path) -> bytes:
    """Return enough of the file's start to tell its format. A folder has none."""
    if path.is_dir():
        return b""
    with path.open("rb") as file:
        return file.read(64)


def uncompressed(path: Path) -> Iterator[bytes]:
    """Yield the file's bytes in pieces, unpacked if it is gzipped, and report the progress."""
    progress = events.Progress(path.name, path.stat().st_size)
    with _opened(path) as (stored, file):
        while piece := file.read(BLOCK_BYTES):
            yield piece
            progress.update(stored.tell())


@contextmanager
def _opened(path: Path) -> Iterator[tuple[io.BufferedReader, Any]]:
    """Yield the file as it is stored, and as it is unpacked."""
    try:
        with path.open("rb") as stored:
            is_gzip = stored.peek(2)[:2] == b"\x1f\x8b"
            yield stored, gzip.GzipFile(fileobj=stored) if is_gzip else stored
    except UnicodeDecodeError as error:
        around = error.object[max(error.start - 20, 0) : error.end + 20]
        raise UserError(
            f"{path} is not in one encoding throughout, or is cut short: see {around!r}. "
            "Save it as UTF-8."
        ) from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UserError(
            f"{path} is cut short or damaged ({error}). Copy, download or write it again."
        ) from None
