"""A user as one record, and the updates that put it back.

Each value keeps the time of its change. So an old export can be restored over newer data without
undoing an opt-out, and the input topic can be replayed on top of it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime
from itertools import batched
from typing import Any

import msgspec
from msgspec import Struct, field

from agents.users import consent_history, id_backfill
from agents.users.preferences import preferences_of
from app.exports.framing import Dataset, Exported, Warn
from app.exports.snapshot import Scratch, Snapshot
from app.files.sending import Messages
from app.words import counted
from schemas.consent import PastChange
from schemas.content import ChannelName, Platform
from schemas.endpoints import EndpointChannel, PushKeys
from schemas.ids import key_for
from schemas.preferences import Muted
from schemas.times import as_datetime, epoch_ms
from schemas.topics import NOTIFICATION_STATUS, USER_UPDATES
from schemas.users import MAX_UPDATE_BYTES, Categories, QuietHours, decode_update
from tables.users import USERS, User

_SINGLE = ("email", "phone", "locale", "timezone", "quietHours")
# Within what one update may hold.
_VALUES_AT_ONCE, _BYTES_AT_ONCE = 400, MAX_UPDATE_BYTES // 2
_CHANGES_AT_ONCE = 20

_Path = tuple[str, ...]
_encode = msgspec.json.Encoder().encode


class _Part(Struct, omit_defaults=True, forbid_unknown_fields=True, rename="camel"):
    updated_at: datetime


class DeviceRecord(_Part):
    platform: Platform
    token: str
    provider: str | None = None
    keys: PushKeys | None = None


class EndpointRecord(_Part):
    channel: EndpointChannel
    url: str
    secret: str | None = None
    provider: str | None = None


class UserRecord(Exported):
    user_id: str
    email: str | None = None
    phone: str | None = None
    locale: str | None = None
    timezone: str | None = None
    data: dict[str, Any] = field(default_factory=dict)
    channels: dict[ChannelName, bool] = field(default_factory=dict)
    categories: Categories = field(default_factory=dict)
    quiet_hours: QuietHours | None = None
    muted: Muted | None = None
    devices: list[DeviceRecord] = field(default_factory=list)
    endpoints: list[EndpointRecord] = field(default_factory=list)
    updated_at: datetime | None = None
    """When the values above were set, apart from those in `changed_at`."""
    changed_at: dict[str, datetime] = field(default_factory=dict)
    """By a value's path, as in `channels/sms`."""
    consent_history: list[PastChange] = field(default_factory=list)


def record_of(user_id: str, user: User) -> UserRecord:
    chosen = preferences_of(user)
    record = UserRecord(
        user_id,
        user.email,
        user.phone,
        user.locale,
        user.timezone,
        user.data,
        chosen.channels,
        chosen.categories,
        chosen.quiet_hours,
        chosen.muted or None,
        [
            DeviceRecord(as_datetime(d.at_ms), d.platform, d.token, d.provider, d.keys)
            for d in user.devices
        ],
        [
            EndpointRecord(as_datetime(e.at_ms), e.channel, e.url, e.secret, e.provider)
            for e in user.endpoints
        ],
    )
    record.consent_history = consent_history.history_of(user)
    stamps = {"/".join(path): _stamp(user, path) for path, _ in _values(record)}
    if counts := Counter(filter(None, stamps.values())):
        usual_ms = max(counts, key=lambda ms: (counts[ms], ms))
        record.updated_at = as_datetime(usual_ms)
        record.changed_at = {
            name: as_datetime(ms) for name, ms in stamps.items() if ms and ms != usual_ms
        }
    return record


def restore(record: UserRecord, messages: Messages) -> None:
    common = {"userId": record.user_id, "via": "file", "source": consent_history.RESTORE_SOURCE}
    for update in _updates(record):
        raw = _encode(common | update)
        messages.add(USER_UPDATES, decode_update(raw).user_id, raw)


def _values(record: UserRecord) -> Iterator[tuple[_Path, Any]]:
    """Each value that has a time of its own, by its path in an update."""
    singles = record.email, record.phone, record.locale, record.timezone, record.quiet_hours
    yield from (((name,), value) for name, value in zip(_SINGLE, singles, strict=True) if value)
    yield from ((("data", key), value) for key, value in record.data.items())
    yield from ((("channels", name), is_on) for name, is_on in record.channels.items())
    for name, choice in record.categories.items():
        entries = choice if isinstance(choice, dict) else {"enabled": choice}
        yield from ((("categories", name, key), value) for key, value in entries.items())
    if muted := record.muted:
        for kind, names in (("actors", muted.actors), ("entities", muted.entities)):
            yield from ((("muted", kind, name), value) for name, value in names.items())


def _stamp(user: User, path: _Path) -> int:
    match path:
        case "data", key:
            return user.stamps.get(f"data:{key}", 0)
        case "channels", name:
            return user.stamps.get(f"channel:{name}", 0)
        case "categories", name, "enabled":
            return user.stamps.get(f"category:{name}", 0)
        case "categories", name, key:
            return user.choices[name].stamps.get(key, 0)
        case "muted", kind, name:
            return (user.muted_actors if kind == "actors" else user.muted_entities)[name]
    return user.stamps.get(path[0], 0)


def _updates(record: UserRecord) -> Iterator[dict[str, Any]]:
    """Choices come before addresses, so that nothing reaches a user whose opt-outs are not back."""
    by_time = defaultdict[int, list[tuple[_Path, Any]]](list)
    for path, value in _values(record):
        at = record.changed_at.get("/".join(path), record.updated_at)
        by_time[epoch_ms(at) if at else 0].append((path, value))
    updates = [each for ms in sorted(by_time) for each in _profile_updates(ms, by_time[ms])]
    if len(updates) > 1:
        for update in list(updates):
            if addresses := {
                name: update.pop(name) for name in ("email", "phone") if name in update
            }:
                updates.append({"type": "profile", "updatedAt": update["updatedAt"]} | addresses)
    for kind, parts in (("device", record.devices), ("endpoint", record.endpoints)):
        updates += ({"type": kind} | msgspec.to_builtins(part) for part in parts)
    if (history := record.consent_history) or record.channels or record.categories:
        at = history[-1].updated_at if history else record.updated_at
        for some in list(batched(history, _CHANGES_AT_ONCE, strict=False)) or [()]:
            updates.append({"type": "preferences", "updatedAt": at, "consentHistory": some})
    yield from updates or [{"type": "profile"}]


def _profile_updates(at_ms: int, values: list[tuple[_Path, Any]]) -> Iterator[dict[str, Any]]:
    update: dict[str, Any] = {"type": "profile", "updatedAt": at_ms}
    count = size = 0
    for path, value in values:
        # A category's boolean must stay with its exceptions, which would otherwise lose a tie.
        is_split = path[0] == "categories" and path[1] in update.get("categories", ())
        if (count >= _VALUES_AT_ONCE or size > _BYTES_AT_ONCE) and not is_split:
            yield update
            update, count, size = {"type": "profile", "updatedAt": at_ms}, 0, 0
        parent = update
        for key in path[:-1]:
            parent = parent.setdefault(key, {})
        parent[path[-1]] = value
        count, size = count + 1, size + len(_encode((path, value)))
    yield update


async def records(snapshot: Snapshot, warn: Warn) -> Iterator[UserRecord]:
    users, ids = await snapshot.copy(USERS), snapshot.scratch()
    if any(not (user.id or user.erased) for _, user in users):
        await _find_ids(snapshot, ids)

    def each() -> Iterator[UserRecord]:
        nameless = 0
        for key, user in users:
            if user.erased:
                continue
            if user_id := user.id or (ids.get(key) or b"").decode():
                yield record_of(user_id, user)
            else:
                nameless += 1
        if nameless:
            warn(
                f"Left out {counted(nameless, 'user')} with no address, device or inbox, whose id "
                "0.1.0 stored only as a hash. Any update to such a user brings them in."
            )

    return each()


async def _find_ids(snapshot: Snapshot, ids: Scratch) -> None:
    """Format 1 has a user's id only as a hash, so look wherever else it may be written."""

    def note(names: Iterator[str]) -> None:
        ids.update((key_for(name), name.encode()) for name in names)

    for table, id_in in id_backfill.SOURCES:
        note(name for _, value in await snapshot.copy(table) if (name := id_in(value)))
    for topic in (USER_UPDATES, NOTIFICATION_STATUS):
        async for some in snapshot.read(topic):
            note(record.key.decode(errors="replace") for record in some if record.key)


DATASET = Dataset("users", UserRecord, records, restore)
