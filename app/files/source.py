"""A file or standard input, gzipped or not, as numbered lines of text."""

import gzip
import io
import select
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from schemas.errors import BelfryError

# Far above any message, so a row that is merely too large is reported and its neighbours are read.
MAX_ROW_CHARS = 16_000_000
NOT_UTF8 = "is not UTF-8 text; save the file as UTF-8 (in a spreadsheet, as CSV UTF-8)"

_GZIP_MAGIC = b"\x1f\x8b"

Line = tuple[int, str]


class Unreadable(BelfryError):
    """A fault of the whole file, or one past which nothing can be read."""


class BadRow(NamedTuple):
    place: str
    problem: str

    def __str__(self) -> str:
        return f"{self.place}: {self.problem}"


class Source(io.BufferedIOBase):
    """A binary stream that counts the bytes read, and says when a read is about to block."""

    def __init__(self, stream: Any, size: int | None = None) -> None:
        self.size = size
        self.position = 0
        self.before_wait: Callable[[], None] = lambda: None
        """Called when a pipe is empty, so that rows already read need not wait for more."""
        self._stream = stream
        self._is_pipe = not stream.seekable()
        self._ahead: bytes = stream.read(len(_GZIP_MAGIC))
        self._peeked: list[Line] = []
        self._lines = self._read_lines()

    def readable(self) -> bool:
        return True

    def read1(self, size: int | None = -1, /) -> bytes:
        if self._ahead:
            chunk, self._ahead = self._ahead, b""
        else:
            if self._is_pipe and not select.select([self._stream], [], [], 0)[0]:
                self.before_wait()
            chunk = self._stream.read1(size)
        self.position += len(chunk)
        return chunk

    read = read1

    def peek(self) -> Iterator[str]:
        """The opening lines that are not blank, which `lines` will give again."""
        yield from (text for _, text in self._peeked)
        for line in self._lines:
            if not line[1].isspace():
                self._peeked.append(line)
                yield line[1]

    def lines(self) -> Iterator[Line]:
        return chain(self._peeked, self._lines)

    def _read_lines(self) -> Iterator[Line]:
        binary: Any = gzip.GzipFile(fileobj=self) if self._ahead == _GZIP_MAGIC else self
        # Stray bytes survive as far as their row, which can then be named and left out.
        text = io.TextIOWrapper(binary, encoding="utf-8-sig", errors="surrogateescape")
        number = 1
        try:
            while line := text.readline(MAX_ROW_CHARS + 1):
                if len(line) > MAX_ROW_CHARS:
                    raise Unreadable(
                        f"line {number}: longer than the limit of {MAX_ROW_CHARS:,} characters. "
                        "Write one row on each line (for a JSON array: jq -c '.[]')."
                    )
                yield number, line
                number += 1
        except (OSError, EOFError, zlib.error) as error:
            raise Unreadable(f"line {number}: the file is damaged or cut short ({error})") from None


@contextmanager
def open_source(name: str) -> Iterator[Source]:
    """Open the named file, or standard input for `-`."""
    if name == "-":
        yield Source(sys.stdin.buffer)
        return
    path = Path(name)
    try:
        stream = path.open("rb")
    except OSError as error:
        raise Unreadable(f"Cannot read {name}: {error.strerror}") from None
    with stream:
        yield Source(stream, path.stat().st_size if path.is_file() else None)
