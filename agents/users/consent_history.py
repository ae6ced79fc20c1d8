"""Takes a user's own record of consent out for an export, and puts it back in a restore."""

from agents.users import consent_log
from agents.users.consent_log import without_addresses
from schemas.consent import PastChange
from schemas.times import as_datetime, epoch_ms
from tables.users import ConsentChange, User

RESTORE_SOURCE = "export"
"""The `source` of the updates that restore an export."""

_SAME = ("caller", "source", "category", "channel", "allowed", "previous", "number")


def history_of(user: User) -> list[PastChange]:
    """Oldest first."""
    return [
        PastChange(
            each.change,
            as_datetime(each.at_ms),
            as_datetime(each.made_ms),
            each.via,
            **{name: getattr(each, name) for name in _SAME},
        )
        for each in consent_log.read(user)
    ]


def restore(user: User, history: list[PastChange]) -> None:
    """Merge it in, in place of the entries that restoring the user's choices has just made."""
    own = [e for e in consent_log.read(user) if (e.via, e.source) != ("file", RESTORE_SOURCE)]
    merged = {(e.at_ms, e.number, e.change): e for e in (*map(_stored, history), *own)}
    consent_log.write(user, [merged[key] for key in sorted(merged)])


def _stored(past: PastChange) -> ConsentChange:
    same = {name: getattr(past, name) for name in _SAME}
    same |= {name: without_addresses(same[name]) for name in ("source", "category") if same[name]}
    return ConsentChange(
        past.change, epoch_ms(past.updated_at), past.via, at_ms=epoch_ms(past.at), **same
    )
