"""Reads CSV, TSV and other delimited text as a `Table`.

pyarrow parses each block. One that it refuses goes to Python's `csv`, which is slower, forgives
padding and ragged empty cells, and knows the line of each row.
"""

import csv
import io
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute
from pyarrow import csv as arrow_csv

from runners.base.errors import UserError
from runners.datasets.base.columns import shown
from runners.datasets.base.limits import MAX_LINE_BYTES
from runners.datasets.base.raw import reading
from runners.datasets.tables.cells.headers import Start, cells_of, is_comment
from runners.datasets.tables.cells.id_index import IdIndex
from runners.datasets.tables.cells.rows import RowBatch, ShortRowError, Table, as_text
from runners.datasets.tables.cells.text_blocks import TextBlocks

_LINES_SEARCHED = 50
_JODIE_FEATURES = "comma_separated_list_of_features"  # One name for all the remaining columns.
_IF_ADJACENCY_LIST = " If this is an adjacency list, give each edge a line of its own."
_COMMENT = re.compile(rb"^[ \t]*#.*", re.MULTILINE)
# How networkx ends a line: a Python dict of the edge's attributes, without quotes around it.
_ATTRIBUTES = re.compile(rb"""(?<=[ \t,;|])\{(?:['"].*['"]:.*)?\}(?=[ \t]*$)""", re.MULTILINE)


class DelimitedTable(Table):
    """A table that begins where `find_start` says, given the file's first lines.

    Lines that start with `#`, and not with one of `ids`, are comments only if there is no header,
    or if the header itself starts with `#`.
    """

    def __init__(
        self, path: Path, find_start: Callable[[list[str]], Start], ids: IdIndex | None = None
    ) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
        self.path, self._text, self._ids = path, TextBlocks(path), ids
        blocks = iter(self._text)
        lines: list[bytes] = []
        for _, block in blocks:
            lines += block.split(b"\n", _LINES_SEARCHED)
            if rest := lines.pop():
                lines.append(rest.removesuffix(b"\n"))
            if len(lines) > _LINES_SEARCHED:
                break
        top = [_ATTRIBUTES.sub(b"{}", line).decode() for line in lines[:_LINES_SEARCHED]]
        found = find_start(top)
        start = found.index
        self.delimiter, self.has_header, self.hints = found.delimiter, found.has_header, found.hints
        self.notes = [found.note] if found.note else []
        if self._text.encoding == "cp1252":
            self.notes.append(f"{path.name} is not UTF-8, so it was read as Windows-1252.")
        text = "\n".join(top[start:])
        self._has_comments = not self.has_header or text.lstrip().startswith("#")
        reader = self._reader((text.removeprefix("#") if self.has_header else text).lstrip(" "))
        self.names = [name.strip() for name in next(reader, [])]
        self._has_attributes = not self.has_header and self.names[2:] == ["{}"]
        if self.has_header:
            if not any(self.names):
                raise UserError(f"{path} is empty. It needs a header, and rows below it.")
            if any(line.strip(' \t,;|"') and not line.startswith("#") for line in top[:start]):
                self.notes.append(
                    f"{path.name}: skipped what is above the header in line {start + 1}."
                )
            start += reader.line_num
            if self.names[-1] == _JODIE_FEATURES:
                self.names += [""] * (len(next(reader, [])) - len(self.names))
        self._blocks = chain([(start + 1, b"\n".join([*lines[start:], b""]))], blocks)

    def read(self) -> Iterator[RowBatch]:
        for first_line, block in self._whole_records():
            columns = self._parse_with_arrow(block) or self._parse_with_csv(first_line, block)
            if columns and len(columns[0]):
                yield RowBatch(self, columns, partial(self._place, first_line, block))

    def _without_comment(self, match: re.Match[bytes]) -> bytes:
        line, ids = match[0].decode(), self._ids
        if not is_comment(line, ids, [self.delimiter]):
            return match[0]
        first, *others = cells_of(line, self.delimiter) or [""]
        if len(others) + 1 == len(self.names) and re.match(r"#[^\s#]", first):
            is_row = ids is None or (first[1:] not in ids and any(cell in ids for cell in others))
            if is_row:
                raise UserError(
                    f"{self.path}: the line {shown(line)} could be a row or a comment. If it is a "
                    "row, give the file a header without a #; if not, put a space after the #."
                )
        return b""

    def _whole_records(self) -> Iterator[tuple[int, bytes]]:
        """Yield the blocks without comments, merging any that ends inside a quoted cell."""
        delimiter = re.escape(self.delimiter).encode()
        quoted = re.compile(rb'(?:^|%s) *+"(?:[^"]++|"")*+("?)' % delimiter, re.MULTILINE)
        held, held_line, opened = b"", 0, 0
        for line, block in self._blocks:
            if self._has_comments and b"#" in block:
                block = _COMMENT.sub(self._without_comment, block)
            if self._has_attributes:
                block = _ATTRIBUTES.sub(_quoted, block)
            if self.delimiter == " ":
                block = block.replace(b"\t", b" ")
            if held:
                line, block, held = held_line, held + block, b""
            if block.count(b'"') % 2:
                unclosed = next((cell for cell in quoted.finditer(block) if not cell[1]), None)
                if unclosed:
                    held, held_line = block, line
                    opened = line + block.count(b"\n", 0, unclosed.start())
            if len(held) > MAX_LINE_BYTES:
                break
            if not held:
                yield line, block
        if held:
            raise UserError(
                f"{self.path}, line {opened}: a quotation mark is never closed. "
                'Close it, and write one inside a quoted cell as "".'
            )

    def _parse_with_arrow(self, block: bytes) -> list[pa.Array] | None:
        # pyarrow takes a quotation mark after padding for text.
        if b'"' in block and self.delimiter != " " and _has_padded_quote(block, self.delimiter):
            return None
        try:
            columns = _parse(block, self.delimiter, len(self.names), pa.string()).columns
        except pa.ArrowInvalid:
            return None
        columns = [column.combine_chunks() for column in columns]
        empty = None
        for column in columns:
            gaps = compute.equal(as_text(column), "")
            if self.delimiter == " " and gaps.true_count:
                return None
            empty = gaps if empty is None else compute.and_(empty, gaps)
            if self.delimiter != " " and not empty.true_count:
                return columns
        return [column.filter(compute.invert(empty)) for column in columns]

    def _parse_with_csv(self, first_line: int, block: bytes) -> list[pa.Array]:
        rows, width = [], len(self.names)
        needed = max((index + 1 for index, name in enumerate(self.names) if name), default=0)
        needed = 0 if self.pads_short_rows else needed
        for line, cells in self._records(first_line, block):
            if len(cells) < needed or "".join(cells[width:]).strip():
                expected = "the header" if self.has_header else "the first row"
                fix = "" if self.has_header else _IF_ADJACENCY_LIST
                raise (ShortRowError if len(cells) < needed else UserError)(
                    f"{self.path}, line {line}: the row has {len(cells)} cells, but {expected} has "
                    f"{width}. Add what is missing, or quote cells that hold {self.delimiter!r}."
                    + fix
                )
            rows.append(cells[:width] + [""] * (width - len(cells)))
        return [pa.array(cells, pa.string()) for cells in zip(*rows, strict=True)]

    def _reader(self, text: str) -> Any:
        if self.delimiter == " ":
            text = re.sub(r" +$", "", text.replace("\t", " "), flags=re.MULTILINE)
        lines = io.StringIO(text, newline="")
        return csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True)

    def _records(self, first_line: int, block: bytes) -> Iterator[tuple[int, list[str]]]:
        reader, line = self._reader(block.decode()), first_line
        for cells in reader:
            if "".join(cells).strip():
                yield line, cells
            line = first_line + reader.line_num

    def _place(self, first_line: int, block: bytes, row: int) -> str:
        found = next(islice(self._records(first_line, block), row, None), None)
        return f"line {found[0]}" if found else f"after line {first_line}"


def number_blocks(path: Path, dtype: Any) -> Iterator[NDArray[Any]]:
    """Yield a file of only numbers and commas as 2-D arrays. A gap among floats is NaN."""
    width = None
    with reading(path):
        for line, block in TextBlocks(path):
            width = width or block.partition(b"\n")[0].count(b",") + 1
            try:
                table = _parse(block, ",", width, pa.from_numpy_dtype(dtype))
            except pa.ArrowInvalid as error:
                raise ValueError(f"counting from line {line}, {error}") from None
            values = np.stack([column.to_numpy() for column in table.columns], axis=1)
            if values.dtype != dtype:
                raise ValueError(f"a number is missing at or after line {line}")
            yield values


def _parse(block: bytes, delimiter: str, width: int, kind: pa.DataType) -> pa.Table:
    names = [str(index) for index in range(width)]
    return arrow_csv.read_csv(
        pa.BufferReader(block),
        arrow_csv.ReadOptions(column_names=names, block_size=len(block) + 1, use_threads=False),
        arrow_csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, kind), check_utf8=False),
    )


def _quoted(attributes: re.Match[bytes]) -> bytes:
    return b'"%s"' % attributes[0].replace(b'"', b"'")


def _has_padded_quote(block: bytes, delimiter: str) -> bool:
    pattern = rb'(?:^|%s) ++"' % re.escape(delimiter).encode()
    return b' "' in block and re.search(pattern, block, re.MULTILINE) is not None
