"""Profiles, preferences, devices and user tokens."""

from functools import partial
from typing import Any, get_args

import msgspec
from msgspec import Struct

from agents.users import profiles, tokens
from app.http.routes import Call, Routes, Services, up_to
from schemas.errors import Conflict, Invalid, Unavailable
from schemas.ids import hash_of
from schemas.spelling import FieldNames
from schemas.times import DAY_MS, HOUR_MS, SECOND_MS, now_ms, rfc3339
from schemas.users import MAX_UPDATE_BYTES, Clearable, Device, Preferences, Profile, decode_update
from schemas.wire import check_nesting, parse_json
from tables.users import User

routes = Routes()

MAX_TOKEN_SECONDS = 30 * DAY_MS // SECOND_MS
_USER = "/v1/users/{userId}"
# Every record on `user-updates` may have these, and the same JSON works here.
_COMMON_FIELDS = ("type", "userId", "updatedAt", "clear")
_BODIES: dict[str, type[Struct]] = {"profile": Profile, "preferences": Preferences}
_NAMES = {kind: FieldNames(body, also=_COMMON_FIELDS) for kind, body in _BODIES.items()}
_DEVICE_NAMES = FieldNames(Device, also=["updatedAt"])
_READ_ONLY_FIELDS = ("devices", "suppressed")


class UserView(Profile, kw_only=True, rename="camel"):
    user_id: str
    devices: list[Device]
    suppressed: dict[str, str]
    """By channel, why nothing is sent to the address."""


class Devices(Struct):
    devices: list[Device]


class Erasing(Struct, rename="camel"):
    user_id: str
    status: str


class UserToken(Struct, rename="camel"):
    token: str
    expires_at: str


@routes.add("PUT", _USER, "users", body=Profile, reply=UserView, errors=(409,))
async def put_profile(services: Services, call: Call) -> UserView:
    """Create a user, or change the fields that are given. `null` clears one."""
    return _view(call, await _update(services, call, "profile", _fields(call, "profile")))


@routes.add("GET", _USER, "users", "read", reply=UserView, errors=(404,))
async def read_profile(services: Services, call: Call) -> UserView:
    """A user's profile and devices."""
    return _view(call, _find(services, call))


@routes.add("DELETE", _USER, "users", reply=Erasing, status=202)
async def erase(services: Services, call: Call) -> Erasing:
    """Erase a user. A later PUT starts a new, empty one.

    Their own data is gone when this replies. An `erased` status event follows, once they are out
    of other people's notifications too.
    """
    await _update(services, call, "erase", {})
    return Erasing(call["userId"], "erasing")


@routes.add(
    "PUT",
    f"{_USER}/preferences",
    "users",
    body=Preferences,
    reply=Preferences,
    errors=(409,),
    for_users=True,
)
async def put_preferences(services: Services, call: Call) -> Preferences:
    """Change the channels, categories and quiet hours that are given. `null` clears the hours."""
    user = await _update(services, call, "preferences", _fields(call, "preferences"))
    return profiles.preferences_of(user)


@routes.add(
    "GET", f"{_USER}/preferences", "users", "read", reply=Preferences, errors=(404,), for_users=True
)
async def read_preferences(services: Services, call: Call) -> Preferences:
    """A user's preferences."""
    return profiles.preferences_of(_find(services, call))


@routes.add(
    "POST", f"{_USER}/devices", "users", body=Device, reply=Devices, errors=(409,), for_users=True
)
async def add_device(services: Services, call: Call) -> Devices:
    """Register a device, and take it from any user who had it before."""
    document = _document(call)
    # SDKs describe a device with many more fields, and none of them changes what is sent.
    _DEVICE_NAMES.check(document, refuse_unknown=False)
    user = await _update(services, call, "device", _DEVICE_NAMES.respell(document))
    return Devices(profiles.devices_of(user))


@routes.add(
    "DELETE", f"{_USER}/devices/{{token:.+}}", "users", status=204, errors=(404,), for_users=True
)
async def remove_device(services: Services, call: Call) -> None:
    """Stop sending to a device."""
    _find(services, call)
    await _update(services, call, "device_removed", {"token": call["token"]})


@routes.add(
    "POST",
    f"{_USER}/token",
    "users",
    reply=UserToken,
    query={"ttlSeconds": up_to(MAX_TOKEN_SECONDS)},
)
async def issue_token(services: Services, call: Call) -> UserToken:
    """A token for this user's inbox, preferences and devices. It lasts an hour by default."""
    seconds = call.number("ttlSeconds", HOUR_MS // SECOND_MS, MAX_TOKEN_SECONDS)
    if not (secrets := services.agents.controls.secrets):
        raise Unavailable("This worker is starting")
    expires_ms = now_ms() + seconds * SECOND_MS
    return UserToken(
        tokens.issue(secrets[0], "user", call["userId"], expires_ms), rfc3339(expires_ms)
    )


async def _update(services: Services, call: Call, kind: str, fields: dict[str, Any]) -> User:
    """Do what the same record would do on the `user-updates` topic."""
    document = fields | {"type": kind, "userId": call["userId"]}
    users, update = services.agents.users, decode_update(msgspec.json.encode(document))
    (user,) = await services.runtime.call_each(
        users, hash_of(update.user_id), users.update, [update]
    )
    if user.erased and kind != "erase":
        raise Conflict("was erased. Only a new profile can start it again", "userId")
    return user


def _document(call: Call) -> dict[str, Any]:
    """The body's JSON object. PHP writes an empty one as []."""
    document = parse_json(call.body, dict[str, Any] | tuple[()], MAX_UPDATE_BYTES) or {}
    check_nesting(document, "", call.body)
    return document


def _fields(call: Call, kind: str) -> dict[str, Any]:
    """The body as the fields of an update of this type, with each `null` listed in `clear`.

    Other types' fields are kept out: a user's token may set their preferences, but not their email.
    """
    document = _document(call)
    if kind == "profile" and "userId" in document:  # What GET returns can be edited and put back.
        document = {name: v for name, v in document.items() if name not in _READ_ONLY_FIELDS}
    own = _BODIES[kind].__struct_encode_fields__
    if kind == "profile" and (misplaced := document.keys() & Preferences.__struct_encode_fields__):
        raise Invalid(f"is not part of a profile; use PUT {_USER}/preferences", min(misplaced))
    _NAMES[kind].check(document, refuse_unknown=True)
    for name, expected in (("type", kind), ("userId", call["userId"])):
        if str(document.get(name) or expected) != expected:
            raise Invalid("does not agree with the URL", name)

    clearable, listed = [n for n in get_args(Clearable) if n in own], document.get("clear") or []
    if not (isinstance(listed, list) and all(name in clearable for name in listed)):
        raise Invalid(f"must be a list of this route's fields: {', '.join(clearable)}", "clear")
    nulls = [name for name in clearable if document.get(name, True) in (None, "", [])]
    fields = {name: document[name] for name in (*own, "updatedAt") if name in document}
    return fields | {"clear": listed + nulls}


def _find(services: Services, call: Call) -> User:
    users, user_id = services.agents.users, call["userId"]
    return services.runtime.read(users, hash_of(user_id), partial(users.find, user_id=user_id))


def _view(call: Call, user: User) -> UserView:
    return UserView(
        user_id=call["userId"],
        email=user.email,
        phone=user.phone,
        locale=user.locale,
        timezone=user.timezone,
        devices=profiles.devices_of(user),
        suppressed={
            channel: why for channel, why in user.suppressions.items() if why != "unchecked"
        },
    )
