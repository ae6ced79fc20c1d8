"""Finds the opt-outs, removals or erasure in an invalid user update, so that they still apply.

Also keeps its secrets out of its dead letter.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from msgspec.json import encode

from schemas.consent import MAX_SOURCE_CHARS
from schemas.errors import Invalid
from schemas.preferences import NO
from schemas.spelling import FieldNames, fold
from schemas.users import MAX_UPDATE_BYTES, UserUpdate, decode_update
from schemas.wire import repair_text
from schemas.wrappers import without_envelope, without_frame

_NAMES = FieldNames(UserUpdate)
# By type of update, the fields that may say what to remove.
_REMOVED_BY = {
    "device_removed": ("token",),
    "endpoint_removed": ("url", "endpointId"),
    "unsubscribe": ("audience",),
}
_REMOVAL_TYPES = {fold(name): name for name in ("erase", *_REMOVED_BY)}
# It reads text that need not be JSON, so it errs towards finding one.
_MAY_HOLD_SECRET = re.compile(
    rb"""whsec_|p256dh|endpoint|https?:[\\/]+hooks\.|(?:secret|\burl|\bauth|\bkeys)[\\"'\s]*[:=]""",
    re.IGNORECASE,
)
# Room in the remainder for the id, a token, a URL and the source.
_MAX_OPT_OUT_BYTES = MAX_UPDATE_BYTES - 16 * 1024
# More than fit in that room, so it bounds only the time that invalid ones take.
_MAX_OPT_OUTS = 4000
_ADDRESSES = ("email", "phone")

Path = tuple[str, ...]


def with_withdrawals(error: Invalid, raw: bytes) -> Invalid:
    """The error for an invalid update, with any withdrawals in the update as its `remainder`."""
    document = _parse(raw)
    return with_withdrawals_of(error, document) if document else error


def with_withdrawals_by_http(error: Invalid, body: bytes, kind: str, user_id: str) -> Invalid:
    """The same for the body of a PUT, whose URL gives its type and user, and where `null` clears.

    A user's token may put preferences, so only a profile can remove an address.
    """
    given = _NAMES.respell(document := _parse(body))
    if str(given.get("userId") or user_id) != user_id:
        return error
    listed = clear if isinstance(clear := given.pop("clear", None), list) else [clear]
    if kind == "profile":
        given["clear"] = listed + [n for n in _ADDRESSES if document.get(n, True) in (None, "")]
    return with_withdrawals_of(error, given | {"type": kind, "userId": user_id})


def without_secrets(raw: bytes) -> bytes:
    """What a dead letter may keep: the update, or if it may hold a secret, only whose it is."""
    if not _MAY_HOLD_SECRET.search(raw.replace(b"\0", b"")):  # It may be UTF-16.
        return raw
    given = _NAMES.respell(_parse(raw))
    kept = {name: given[name] for name in ("type", "userId") if type(given.get(name)) in (str, int)}
    return json.dumps(kept).encode()


def with_withdrawals_of(error: Invalid, document: dict[str, Any]) -> Invalid:
    """The same as `with_withdrawals`, for an update that is already parsed."""
    given = _NAMES.respell(document)
    update = {"type": "preferences", "userId": given.get("userId")}

    def is_valid(**fields: object) -> bool:
        with suppress(Invalid, RecursionError, UnicodeError):
            return bool(decode_update(encode(update | fields)))
        return False

    if not is_valid():
        return error
    found: dict[str, Any] = {}
    room = _MAX_OPT_OUT_BYTES
    for path, value in islice(_opt_outs(given), _MAX_OPT_OUTS):
        # At the most, its last two keys are new.
        size = len(json.dumps(path[1:])) + len(":{:false}")
        if size > room:
            break
        if is_valid(**_put({}, path, value)):
            _put(found, path, value)
            room -= size
    clear = given.get("clear")
    listed = clear if isinstance(clear, list) else [clear]
    if addresses := [name for name in _ADDRESSES if name in listed and name not in given]:
        found["clear"] = addresses
    kind = _REMOVAL_TYPES.get(fold(given["type"])) if isinstance(given.get("type"), str) else None
    if kind == "erase":
        found = {"type": kind}
    elif kind:
        for name in _REMOVED_BY[kind]:
            if is_valid(type=kind, **{name: given.get(name)}):
                found |= {"type": kind, name: given[name]}
    if not (found and is_valid(**found)):
        return error
    if is_valid(**found, updatedAt=given.get("updatedAt")):
        found["updatedAt"] = given.get("updatedAt")
    source = given.get("source")
    if isinstance(source, str) and is_valid(source=source[:MAX_SOURCE_CHARS]):
        found["source"] = source[:MAX_SOURCE_CHARS]
    if given.get("via") == "file":
        found["via"] = "file"

    applied = "erasure applies" if kind == "erase" else "opt-outs and removals apply"
    partial = type(error)(f"{error.problem} (only its {applied})", error.field)
    partial.remainder = encode(update | found)
    return partial


def _parse(raw: bytes) -> dict[str, Any]:
    # Unlike msgspec, this parser reads past NaN, a raw line break and bytes that are not UTF-8.
    parse = json.JSONDecoder(strict=False).decode
    text = repair_text(without_frame(raw)).decode(errors="surrogateescape")
    try:
        document = without_envelope(parse(text))
        if isinstance(document, str):
            document = parse(document)
    except ValueError, RecursionError:
        return {}
    return document if isinstance(document, dict) else {}


def _opt_outs(given: dict[str, Any]) -> Iterator[tuple[Path, bool]]:
    """Where each opt-out and mute is, and its value. The widest come first."""
    for name, value in _entries(given.get("channels")):
        if _is_no(value):
            yield ("channels", name), False
    categories = _entries(given.get("categories"))
    for name, choice in sorted(categories, key=lambda c: c[0] not in ("marketing", "engagement")):
        if _is_no(choice):
            yield ("categories", name), False
        for key, value in _entries(choice):
            if _is_no(value) and key != "digest":
                yield ("categories", name, key), False
    for kind, names in _entries(given.get("muted")):
        for name, value in names.items() if isinstance(names, dict) else ():
            if kind in ("actors", "entities") and str(value).lower() in ("true", "1"):
                yield ("muted", kind, name), True


def _entries(value: object) -> list[tuple[str, Any]]:
    pairs = value.items() if isinstance(value, dict) else ()
    return [(name.strip().lower(), each) for name, each in pairs]


def _is_no(value: object) -> bool:
    return isinstance(value, str | int) and str(value).lower() in NO


def _put(document: dict[str, Any], path: Path, value: bool) -> dict[str, Any]:
    parent = document
    for key in path[:-1]:
        parent = parent.setdefault(key, {})
        if not isinstance(parent, dict):  # All of the category is off already.
            return document
    parent[path[-1]] = value
    return document
