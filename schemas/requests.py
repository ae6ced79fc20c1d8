"""A request to notify one user, or an audience."""

import re
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Raw, Struct, field, json
from msgspec.structs import replace

from schemas.addresses import clean_email, clean_locale, clean_phone, clean_zone, fingerprint
from schemas.attachments import MAX_ATTACHMENTS, Attachment, clean_attachments
from schemas.content import ChannelName, Priority
from schemas.errors import Invalid, TooLarge
from schemas.ids import key_for
from schemas.inputs import InputDecoder
from schemas.times import Time, check_recent
from schemas.topics import NOTIFICATIONS_MARKETING, NOTIFICATIONS_TRANSACTIONAL, Topic
from schemas.traces import clean_traceparent
from schemas.wire import Id, check_nesting, parse_json

MAX_REQUEST_BYTES = 128 * 1024
"""Not counting attachments."""
MAX_RECORD_BYTES = 960 * 1024
"""With attachments, on Kafka, whose own limit is 1 MB. HTTP takes more."""
MAX_TTL_SECONDS = 366 * 24 * 60 * 60
MAX_EXCEPT = 10_000

_ATTACHMENTS = re.compile(rb'attach?ments?\\*"\s*:\s*[\[{]', re.IGNORECASE)
_ADDRESS_ID = re.compile(r"to-([0-9a-f]{32})")


class Recipient(Struct, gc=False, omit_defaults=True):
    """Where to send this one message. If it names an address, the profile's are not used."""

    email: str | None = None
    phone: str | None = None
    locale: str | None = None
    timezone: str | None = None


class Request(Struct, gc=False, omit_defaults=True, rename="camel"):
    """`userId` may be left out only when `to` names an address, or with `audience`."""

    idempotency_key: Id
    template_id: Id
    user_id: Id = ""
    variables: dict[str, Any] = field(default_factory=dict)
    priority: Literal["transactional", "marketing"] | None = None
    channels: Annotated[list[ChannelName], Meta(max_length=8)] | None = None
    schedule_at: Time | None = None
    ttl_seconds: Annotated[int, Meta(ge=1, le=MAX_TTL_SECONDS)] | None = None
    to: Recipient | None = None
    caller: Id | None = None
    campaign_id: Id | None = None
    trace_id: Id | None = None
    audience: Id | None = None
    except_: Annotated[list[Id], Meta(max_length=MAX_EXCEPT)] | None = field(
        default=None, name="except"
    )
    """The members of `audience` to leave out."""
    local_time: bool = False
    """Then `scheduleAt` has no zone, and is read in each user's."""
    brand: Id | None = None
    """In place of the template's."""
    attachments: Annotated[list[Attachment], Meta(max_length=MAX_ATTACHMENTS)] | None = None
    traceparent: str | None = None
    """In place of the header of that name."""


# Other systems' words for it. Ignoring one would send the message at once.
SYNONYMS = dict.fromkeys(("scheduledAt", "scheduledFor", "sendAt", "deliverAt"), "scheduleAt")

_decoder = InputDecoder(Request, MAX_RECORD_BYTES, SYNONYMS)
_strict_decoder = InputDecoder(Request, 8 << 20, SYNONYMS, refuse_unknown=True)


def decode_request(raw: bytes, *, refuse_unknown: bool = False) -> Request:
    """`refuse_unknown` is for HTTP, where the caller sees the error and can correct it."""
    decoder = _strict_decoder if refuse_unknown else _decoder
    return decoder.plain(decode_requests([raw], decoder))[0]


def decode_requests(raws: list[bytes], decoder: InputDecoder[Request] = _decoder) -> list[Request]:
    """The one check of a request's form, whether it comes by Kafka, by HTTP or in a file."""
    if has_large := max(map(len, raws), default=0) > MAX_REQUEST_BYTES:
        for raw in raws:
            _check_size(0 if _ATTACHMENTS.search(raw) else len(raw))
    requests = decoder.decode_all(raws)
    if decoder.has_extras:  # A request that waits is stored.
        requests = decoder.plain(requests)
    for request, raw in zip(requests, raws, strict=True):
        if has_large and len(raw) > MAX_REQUEST_BYTES:
            _check_size(
                len(json.encode(replace(request, attachments=None)))
                if request.attachments
                else len(raw)
            )
        if request.attachments:
            clean_attachments(request.attachments)
        if request.audience or request.except_:
            _address_to_audience(request)
        if request.local_time and not (
            isinstance(request.schedule_at, datetime) and not request.schedule_at.tzinfo
        ):
            raise Invalid("needs a scheduleAt with no zone, as in 2027-01-20T09:00:00", "localTime")
        if request.to:
            _clean(request, request.to)
        if request.schedule_at:
            check_recent(request.schedule_at, "scheduleAt")
        if text := request.traceparent:
            request.traceparent = None
            adopt_traceparent(request, text)
        if not request.user_id:
            raise Invalid("is required", "userId")
        check_nesting(request.variables, "variables", raw)
    return requests


def has_attachments(raw: bytes) -> bool:
    """Whether a request may have them, even an invalid one. A variable of that name is none."""
    if not _ATTACHMENTS.search(raw):
        return False
    with suppress(Invalid):
        raw = json.encode(parse_json(raw, dict[str, Raw]) | {"variables": None})
    return bool(_ATTACHMENTS.search(raw))


def _check_size(size: int) -> None:
    if size > MAX_REQUEST_BYTES:
        raise TooLarge(f"{size:,} bytes is over the limit of {MAX_REQUEST_BYTES:,}")


def adopt_traceparent(request: Request, header: str) -> None:
    """What the request itself says comes first."""
    if not request.traceparent and (parent := clean_traceparent(header)):
        request.traceparent, request.trace_id = parent, request.trace_id or parent.split("-")[1]


def salvage(raw: bytes) -> tuple[Request, bytes]:
    """Read the ids of an invalid request for its status, and strip its variables for its letter.

    An envelope may hold variables at any depth, or in any encoding. So the bytes that are returned
    keep only the plain fields of a request at the top level, or else nothing.
    """
    try:
        document = parse_json(raw[: 8 * MAX_REQUEST_BYTES])
    except Invalid:
        document = None
    if not isinstance(document, dict):
        return Request("", ""), b""

    fields = _decoder.names.respell(document)

    def text(name: str) -> str:
        return str(value)[:256] if isinstance(value := fields.get(name), str | int) else ""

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


def user_id_for(address_fingerprint: bytes) -> str:
    return f"to-{address_fingerprint.hex()}"


def address_in_user_id(user_id: str) -> bytes | None:
    """The address's fingerprint, if this id was made for a request that had only `to`."""
    return bytes.fromhex(match[1]) if (match := _ADDRESS_ID.fullmatch(user_id)) else None


def request_topic(priority: Priority) -> Topic:
    return NOTIFICATIONS_MARKETING if priority == "marketing" else NOTIFICATIONS_TRANSACTIONAL


def _clean(request: Request, to: Recipient) -> None:
    request.to = to = Recipient(
        clean_email(to.email, "to.email") if to.email else None,
        clean_phone(to.phone, "to.phone") if to.phone else None,
        clean_locale(to.locale, "to.locale") if to.locale else None,
        clean_zone(to.timezone, "to.timezone") if to.timezone else None,
    )
    if not request.user_id and (address := to.email or to.phone):
        request.user_id = user_id_for(fingerprint(address))


def _address_to_audience(request: Request) -> None:
    """The id stands in for a user's, to choose the partition that admits the request."""
    if not request.audience:
        raise Invalid("goes only with audience", "except")
    if request.attachments:  # Each member would need a copy.
        raise Invalid("cannot go to an audience; link to the file instead", "attachments")
    stand_in = f"audience-{key_for(request.audience).hex()}"
    if request.to or request.user_id not in ("", stand_in):
        raise Invalid("takes the place of userId and to; give only one", "audience")
    request.user_id = stand_in
