"""The process's limit on open files, and how it is shared out."""

import resource
from contextlib import suppress

# Far more than a worker uses. macOS refuses a soft limit that is much higher.
_WANTED = (65_536, 10_240)


def raise_open_file_limit() -> None:
    """Docker and systemd give a soft limit of 1,024, which one busy provider would use up."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in _WANTED:
        wanted = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        with suppress(ValueError, OSError):
            if 0 <= soft < wanted:
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            return


def files_for_providers() -> int:
    return _limit() * 4 // 10


def files_for_tables() -> int:
    """What is left after these two is for Kafka and for HTTP callers."""
    return _limit() * 4 // 10


def _limit() -> int:
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return _WANTED[0] if soft == resource.RLIM_INFINITY else soft
