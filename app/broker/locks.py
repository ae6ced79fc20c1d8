"""File locks, which the system releases however their holders end."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

POLL_S = 0.05


@contextmanager
def locked(path: Path, timeout_s: float) -> Iterator[int]:
    """Hold the lock on `path`. A child that inherits the descriptor holds it too.

    Raises `BlockingIOError` if someone else keeps it for longer than `timeout_s`.
    """
    deadline = time.monotonic() + timeout_s
    with path.open("a") as file:
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() >= deadline:
                    raise
                time.sleep(POLL_S)
        yield file.fileno()
