"""Reads a file for a command: shows progress, reports bad rows and counts the good ones."""

from collections.abc import Iterator

import msgspec
from rich.console import Console
from rich.progress import Progress

from agents.mapping.kinds import MessageKind
from app.files.messages import read_messages
from app.files.options import FileOptions
from app.files.source import BadRow, Source
from app.words import counted
from schemas.errors import BelfryError

MAX_BAD_ROWS_SHOWN = 20

_ROWS_PER_UPDATE = 1000


def progress_on_stderr() -> Progress:
    """Draws only on a terminal. What it prints is users' text, so none of it is markup."""
    console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
    return Progress(
        console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal
    )


class Reading[T: msgspec.Struct]:
    """One pass over a file, yielding each good row's message and bytes."""

    def __init__(
        self, source: Source, kind: MessageKind[T], options: FileOptions, progress: Progress
    ) -> None:
        self.good = 0
        self.bad = 0
        self._source = source
        self._progress = progress
        self._results = read_messages(source, kind, options, note=progress.console.print)

    def __iter__(self) -> Iterator[tuple[T, bytes]]:
        task = self._progress.add_task("Reading", total=self._source.size)
        for result in self._results:
            if isinstance(result, BadRow):
                self.bad += 1
                if self.bad <= MAX_BAD_ROWS_SHOWN:
                    self._progress.console.print(str(result))
            else:
                self.good += 1
                yield result
            if (rows := self.good + self.bad) % _ROWS_PER_UPDATE == 0:
                text = f"Read {rows:,} rows"
                self._progress.update(task, completed=self._source.position, description=text)
        self._progress.remove_task(task)

    def fail_if_any_bad(self) -> None:
        if self.bad:
            hidden = self.bad > MAX_BAD_ROWS_SHOWN
            which = f" The first {MAX_BAD_ROWS_SHOWN} are shown above." if hidden else ""
            raise BelfryError(f"Left out {counted(self.bad, 'bad row')}.{which}")
