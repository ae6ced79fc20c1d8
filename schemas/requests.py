"""A request to notify one user."""

import re
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field, json

from schemas.addresses import clean_email, clean_locale, clean_phone, clean_zone, fingerprint
from schemas.content import Channel, Priority, check_channels
from schemas.errors import Invalid
from schemas.times import Time
from schemas.topics import NOTIFICATIONS_MARKETING, NOTIFICATIONS_TRANSACTIONAL, Topic
from schemas.wire import Decoder, Id, check_nesting, parse_json

MAX_REQUEST_BYTES = 128 * 1024
MAX_TTL_SECONDS = 366 * 24 * 60 * 60

_ADDRESS_ID = re.compile(r"to-([0-9a-f]{32})")


class Recipient(Struct, gc=False, omit_defaults=True):
    """Addresses this one message. If it names an address, the profile's are not used."""

    email: str | None = None
    phone: str | None = None
    locale: str | None = None
    timezone: str | None = None


class Request(Struct, gc=False, omit_defaults=True, rename="camel"):
    """`userId` may be left out only when `to` names an address."""

    idempotency_key: Id
    template_id: Id
    user_id: Id = ""
    variables: dict[str, Any] = field(default_factory=dict)
    priority: Literal["transactional", "marketing"] | None = None
    channels: Annotated[list[Channel], Meta(max_length=8)] | None = None
    schedule_at: Time | None = None
    ttl_seconds: Annotated[int, Meta(ge=1, le=MAX_TTL_SECONDS)] | None = None
    to: Recipient | None = None
    caller: Id | None = None
    campaign_id: Id | None = None
    trace_id: Id | None = None


_decoder = Decoder(Request, MAX_REQUEST_BYTES)


def decode_request(raw: bytes) -> Request:
    return decode_requests([raw])[0]


def decode_requests(raws: list[bytes]) -> list[Request]:
    """The one check of a request's form, whether it comes by Kafka, by HTTP or in a file."""
    requests = _decoder.decode_all(raws)
    for request, raw in zip(requests, raws, strict=True):
        if request.to:
            _clean(request, request.to)
        if request.channels:
            check_channels(request.channels)
        if not request.user_id:
            raise Invalid("is required", "userId")
        check_nesting(request.variables, "variables", raw)
    return requests


def salvage(raw: bytes) -> tuple[Request, bytes]:
    """Whose an invalid request was, as far as that can be read, and its bytes with no variables.

    An envelope may hold them at any depth, or in any encoding. So all that is kept is the plain
    fields of a request at the top level, or else nothing.
    """
    try:
        document = parse_json(raw[: 8 * MAX_REQUEST_BYTES])
    except Invalid:
        document = None
    if not isinstance(document, dict):
        return Request("", ""), b""

    def text(name: str) -> str:
        return str(value)[:256] if isinstance(value := document.get(name), str | int) else ""

    request = Request(text("idempotencyKey"), text("templateId"), text("userId"))
    request.caller, request.campaign_id = text("caller") or None, text("campaignId") or None
    request.trace_id = text("traceId") or None
    kept = {
        name: value
        for name, value in document.items()
        if name in Request.__struct_encode_fields__ and name != "variables" and _is_flat(value)
    }
    return request, raw if len(kept) == len(document) else json.encode(kept)


def _is_flat(value: object) -> bool:
    if isinstance(value, dict):
        return value.keys() <= set(Recipient.__struct_fields__) and _is_flat([*value.values()])
    return not (isinstance(value, list) and any(isinstance(each, dict | list) for each in value))


def address_in_user_id(user_id: str) -> bytes | None:
    """The address's fingerprint, if this id was made for a request that had only `to`."""
    return bytes.fromhex(match[1]) if (match := _ADDRESS_ID.fullmatch(user_id)) else None


def request_topic(priority: Priority) -> Topic:
    return NOTIFICATIONS_MARKETING if priority == "marketing" else NOTIFICATIONS_TRANSACTIONAL


def _clean(request: Request, to: Recipient) -> None:
    to.email = clean_email(to.email, "to.email") if to.email else None
    to.phone = clean_phone(to.phone, "to.phone") if to.phone else None
    to.locale = clean_locale(to.locale, "to.locale") if to.locale else None
    to.timezone = clean_zone(to.timezone, "to.timezone") if to.timezone else None
    if not request.user_id and (address := to.email or to.phone):
        request.user_id = f"to-{fingerprint(address).hex()}"
