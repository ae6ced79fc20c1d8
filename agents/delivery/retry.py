"""How long to wait before looking at a message again. `chance` is a random number from 0 to 1."""

from schemas.content import Priority
from schemas.times import MINUTE_MS, SECOND_MS

BASE_MS = 2 * SECOND_MS
CAP_MS = 10 * MINUTE_MS
# An OTP that is held must go soon after the way clears. Bulk work is many, and can wait.
_URGENT_RECHECK_MS, _BULK_RECHECK_MS = 2 * SECOND_MS, 5 * MINUTE_MS


def back_off_ms(failures: int, chance: float) -> int:
    return int(min(CAP_MS, BASE_MS << min(max(failures - 1, 0), 20)) * (0.5 + chance))


def recheck_ms(priority: Priority | None, waited_ms: int, chance: float) -> int:
    """For a message that is held by something with no known end, such as a pause."""
    longest_ms = _URGENT_RECHECK_MS if priority == "transactional" else _BULK_RECHECK_MS
    return int(min(max(waited_ms // 4, SECOND_MS // 2), longest_ms) * (0.5 + chance))
