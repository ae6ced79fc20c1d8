"""Profiles, preferences, devices, endpoints and user tokens."""

from functools import partial
from typing import Any, NoReturn, get_args

import msgspec
from msgspec import Struct

from agents.users import preferences, profiles, tokens
from agents.users.consent_log import Origin
from app.http.routes import Call, Routes, Services, up_to
from schemas.endpoints import EndpointChannel, endpoint_id, masked_url
from schemas.errors import Conflict, Invalid, Unavailable
from schemas.ids import hash_of
from schemas.spelling import FieldNames
from schemas.times import DAY_MS, HOUR_MS, SECOND_MS, now_ms, rfc3339
from schemas.users import (
    MAX_UPDATE_BYTES,
    Clearable,
    Device,
    NewEndpoint,
    Preferences,
    Profile,
    UserUpdate,
    decode_update,
)
from schemas.wire import check_nesting, parse_json, quoted
from schemas.withdrawals import with_withdrawals_by_http, with_withdrawals_of
from tables.users import User

routes = Routes()


class EndpointRemoval(Struct):
    """Give one of the two."""

    id: str | None = None
    url: str | None = None


MAX_TOKEN_SECONDS = 30 * DAY_MS // SECOND_MS
_USER = "/v1/users/{userId}"
# Every record on `user-updates` may have these, and the same JSON works here.
_COMMON_FIELDS = ("type", "userId", "updatedAt", "source", "clear")
_BODIES: dict[str, type[Struct]] = {"profile": Profile, "preferences": Preferences}
_NAMES = {kind: FieldNames(body, also=_COMMON_FIELDS) for kind, body in _BODIES.items()}
_DEVICE_NAMES = FieldNames(Device, also=["updatedAt", "source"])
_ENDPOINT_NAMES = FieldNames(NewEndpoint, also=["updatedAt", "source"])
_REMOVAL_NAMES = FieldNames(EndpointRemoval, also=["updatedAt", "source"])
_READ_ONLY_FIELDS = ("devices", "suppressed")


class UserView(Profile, kw_only=True, rename="camel"):
    user_id: str
    devices: list[Device]
    suppressed: dict[str, str]
    """By channel, why nothing is sent to the address."""


class Devices(Struct):
    devices: list[Device]


class EndpointView(Struct):
    id: str
    channel: EndpointChannel
    url: str
    """A webhook's has no query, and a chat's no path, since whoever has that can post to it."""
    provider: str | None


class Endpoints(Struct):
    endpoints: list[EndpointView]


class Erasing(Struct, rename="camel"):
    user_id: str
    status: str


class UserToken(Struct, rename="camel"):
    token: str
    expires_at: str


@routes.add("PUT", _USER, "users", body=Profile, reply=UserView, errors=(409,))
async def put_profile(services: Services, call: Call) -> UserView:
    """Create a user, or change the fields that are given. `null` clears one."""
    return _view(call, await _put(services, call, "profile"))


@routes.add("GET", _USER, "users", "read", reply=UserView, errors=(404,))
async def read_profile(services: Services, call: Call) -> UserView:
    """A user's profile and devices."""
    return _view(call, find_user(services, call))


@routes.add("DELETE", _USER, "users", reply=Erasing, status=202)
async def erase(services: Services, call: Call) -> Erasing:
    """Erase a user. A later PUT starts a new, empty one.

    Their own data is gone when this replies. An `erased` status event follows, once they are out
    of other people's notifications too.
    """
    await update_user(services, call, "erase", {})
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
    """Change the channels, categories, mutes and quiet hours that are given. `null` resets one."""
    return preferences.preferences_of(await _put(services, call, "preferences"))


@routes.add(
    "GET", f"{_USER}/preferences", "users", "read", reply=Preferences, errors=(404,), for_users=True
)
async def read_preferences(services: Services, call: Call) -> Preferences:
    """A user's preferences."""
    return preferences.preferences_of(find_user(services, call))


@routes.add(
    "POST", f"{_USER}/devices", "users", body=Device, reply=Devices, errors=(409,), for_users=True
)
async def add_device(services: Services, call: Call) -> Devices:
    """Register a device, and take it from any user who had it before."""
    document = _document(call)
    # SDKs describe a device with many more fields, and none of them changes what is sent.
    _DEVICE_NAMES.check(document, refuse_unknown=False)
    user = await update_user(services, call, "device", _DEVICE_NAMES.respell(document))
    return Devices(profiles.devices_of(user))


@routes.add(
    "DELETE", f"{_USER}/devices/{{token:.+}}", "users", status=204, errors=(404,), for_users=True
)
async def remove_device(services: Services, call: Call) -> None:
    """Stop sending to a device."""
    find_user(services, call)
    await update_user(services, call, "device_removed", {"token": call["token"]})


# A user's token opens none of these. It must not send their messages to a URL for good.
@routes.add("POST", f"{_USER}/endpoints", "users", body=NewEndpoint, reply=Endpoints, errors=(409,))
async def add_endpoint(services: Services, call: Call) -> Endpoints:
    """Send the user's webhooks or chat messages to a URL. The same URL again changes its secret."""
    _ENDPOINT_NAMES.check(document := _document(call), refuse_unknown=True)
    return _endpoints(await update_user(services, call, "endpoint", document))


@routes.add("GET", f"{_USER}/endpoints", "users", "read", reply=Endpoints, errors=(404,))
async def list_endpoints(services: Services, call: Call) -> Endpoints:
    """A user's endpoints, without their secrets."""
    return _endpoints(find_user(services, call))


@routes.add(
    "DELETE", f"{_USER}/endpoints", "users", body=EndpointRemoval, status=204, errors=(404,)
)
async def remove_endpoint(services: Services, call: Call) -> None:
    """Stop sending to the endpoint that has this `url` or `id`."""
    document = _document(call) if call.body else dict(call.request.query)
    find_user(services, call)
    try:
        _REMOVAL_NAMES.check(document, refuse_unknown=True)
        update = _decode(call, "endpoint_removed", {"endpointId": document.get("id")} | document)
    except Invalid as error:
        named = {"endpointId": document.get("id"), "url": document.get("url")}
        removal = named | {"type": "endpoint_removed", "userId": call["userId"]}
        await _refuse(services, call, with_withdrawals_of(error, removal))
    await _apply(services, call, update)


@routes.add("DELETE", f"{_USER}/endpoints/{{endpointId}}", "users", status=204, errors=(404,))
async def remove_endpoint_by_id(services: Services, call: Call) -> None:
    """Stop sending to an endpoint."""
    find_user(services, call)
    await update_user(services, call, "endpoint_removed", {"endpointId": call["endpointId"]})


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


async def update_user(services: Services, call: Call, kind: str, fields: dict[str, Any]) -> User:
    """Do what the same record would do on the `user-updates` topic."""
    return await _apply(services, call, _decode(call, kind, fields))


async def _put(services: Services, call: Call, kind: str) -> User:
    try:
        update = _decode(call, kind, _fields(call, kind))
    except Invalid as error:
        refusal = with_withdrawals_by_http(error, call.body, kind, call["userId"])
        await _refuse(services, call, refusal)
    return await _apply(services, call, update)


async def _refuse(services: Services, call: Call, error: Invalid) -> NoReturn:
    """An update that is refused still applies its opt-outs and removals, as it would on Kafka."""
    if error.remainder:
        await _apply(services, call, decode_update(error.remainder))
    raise error from None


def _decode(call: Call, kind: str, fields: dict[str, Any]) -> UserUpdate:
    return decode_update(msgspec.json.encode(fields | {"type": kind, "userId": call["userId"]}))


async def _apply(services: Services, call: Call, update: UserUpdate) -> User:
    users = services.agents.users
    _check_provider(services, update)
    origin = Origin("user_token" if call.caller.expires_ms else "http", call.caller.name or None)
    (user,) = await services.runtime.call_each(
        users, hash_of(update.user_id), users.update, [(update, origin)]
    )
    if isinstance(user, Invalid):
        raise user
    if user.erased and update.type != "erase":
        raise Conflict("was erased. Only a new profile can start it again", "userId")
    return user


def _check_provider(services: Services, update: UserUpdate) -> None:
    known = services.agents.provider_router.dispatchers
    if update.provider and update.provider not in known:
        raise Invalid(f"there is no provider {quoted(update.provider, 'of that name')}", "provider")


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
    if document.get("data") == []:  # PHP's empty map, which merges nothing.
        del document["data"]
    nulls = [name for name in clearable if document.get(name, True) in (None, "", [])]
    fields = {name: document[name] for name in (*own, "updatedAt", "source") if name in document}
    return fields | {"clear": listed + nulls}


def find_user(services: Services, call: Call) -> User:
    users, user_id = services.agents.users, call["userId"]
    return services.runtime.read(users, hash_of(user_id), partial(users.find, user_id=user_id))


def _endpoints(user: User) -> Endpoints:
    return Endpoints(
        [
            EndpointView(
                endpoint_id(each.url),
                each.channel,
                masked_url(each.url, keeps_path=each.channel == "webhook"),
                each.provider,
            )
            for each in user.endpoints
        ]
    )


def _view(call: Call, user: User) -> UserView:
    return UserView(
        user_id=call["userId"],
        email=user.email,
        phone=user.phone,
        locale=user.locale,
        timezone=user.timezone,
        data=user.data,
        devices=profiles.devices_of(user),
        suppressed=user.known_suppressions(),
    )
