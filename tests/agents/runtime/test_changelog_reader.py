import pytest

from agents.runtime.changelog_reader import is_usable
from tables.store import Position
from tables.table import TOMBSTONE_LIFE_MS

LONG_AFTER = TOMBSTONE_LIFE_MS + 1


@pytest.mark.parametrize(
    ("position", "now_ms", "usable"),
    [
        (Position(50, 0), 1, True),
        (None, 1, False),
        (Position(5, 0), 1, False),  # The log has been cut since.
        (Position(200, 0), 1, False),  # It is ahead of the log, so of some other one.
        (Position(50, 0), LONG_AFTER, False),  # It may have missed a deletion.
        (Position(99, 0), LONG_AFTER, True),  # Nothing has happened but its own commit marker.
    ],
)
def test_a_stale_or_foreign_copy_is_not_built_on(position, now_ms, usable):
    assert is_usable(position, 10, 100, now_ms) is usable
