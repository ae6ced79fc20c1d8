"""Finds the opt-outs, removals or erasure in an invalid user update, so that they still apply."""

import json
from contextlib import suppress
from itertools import islice
from typing import Any

from msgspec.json import encode

from schemas.errors import Invalid
from schemas.spelling import FieldNames, fold
from schemas.users import MAX_CATEGORIES, UserUpdate, decode_update
from schemas.wire import repair_text
from schemas.wrappers import without_envelope, without_frame

_NAMES = FieldNames(UserUpdate)
_REMOVAL_TYPES = {"erase": "erase", "deviceremoved": "device_removed"}
_NO = ("false", "0", "no", "off")


def with_withdrawals(error: Invalid, raw: bytes) -> Invalid:
    """The error for an invalid update, with any withdrawals in the update as its `remainder`."""
    # Unlike msgspec, this parser reads past NaN, a raw line break and bytes that are not UTF-8.
    parse = json.JSONDecoder(strict=False).decode
    text = repair_text(without_frame(raw)).decode(errors="surrogateescape")
    try:
        document = without_envelope(parse(text))
        if isinstance(document, str):
            document = parse(document)
    except ValueError, RecursionError:
        return error
    return with_withdrawals_of(error, document) if isinstance(document, dict) else error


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
    found: dict[str, object] = {}
    for field in ("channels", "categories"):
        names = islice(_switched_off(given.get(field)), MAX_CATEGORIES)
        if off := {name: False for name in names if is_valid(**{field: {name: False}})}:
            found[field] = off
    clear = given.get("clear")
    listed = clear if isinstance(clear, list) else [clear]
    if addresses := [name for name in ("email", "phone") if name in listed and name not in given]:
        found["clear"] = addresses
    kind = _REMOVAL_TYPES.get(fold(given["type"])) if isinstance(given.get("type"), str) else None
    if kind == "erase":
        found = {"type": kind}
    elif kind and is_valid(type=kind, token=given.get("token")):
        found |= {"type": kind, "token": given["token"]}
    if not (found and is_valid(**found)):
        return error
    if is_valid(**found, updatedAt=given.get("updatedAt")):
        found["updatedAt"] = given.get("updatedAt")

    applied = "erasure applies" if kind == "erase" else "opt-outs and removals apply"
    partial = type(error)(f"{error.problem} (only its {applied})", error.field)
    partial.remainder = encode(update | found)
    return partial


def _switched_off(choices: object) -> list[str]:
    pairs = choices.items() if isinstance(choices, dict) else ()
    return [
        name.strip().lower()
        for name, value in pairs
        if isinstance(value, str | int) and str(value).lower() in _NO
    ]
