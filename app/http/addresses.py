"""Who holds an address, and whether it is suppressed."""

from functools import partial
from typing import Literal

from msgspec import Struct

from agents.runtime.batch import Batch
from app.http.routes import Call, Routes, Services
from schemas.addresses import SuppressionReason, clean_address, clean_contact, fingerprint, masked
from schemas.errors import NotFound
from schemas.messages import AddressChange
from schemas.times import rfc3339
from schemas.topics import ADDRESS_NEWS
from schemas.wire import parse_json
from tables.addresses import address_hash

routes = Routes()


class AddressView(Struct, rename="camel"):
    address: str
    """Masked."""
    suppressed: bool
    reason: SuppressionReason | None
    since: str | None
    user_ids: list[str]
    unsubscribed: bool
    """Whether its reader has ended marketing to it, by a link."""


class NewSuppression(Struct, forbid_unknown_fields=True):
    reason: SuppressionReason | Literal["unsubscribe"]
    """The last ends only marketing."""


@routes.add("GET", "/v1/addresses/{address:.+}", "read", reply=AddressView)
async def read_address(services: Services, call: Call) -> AddressView:
    """Who holds an email address, a phone number or a device token, and if it is suppressed."""
    agent, address = services.agents.addresses, clean_address(call["address"])
    key = fingerprint(address)
    stored, holders = services.runtime.read(
        agent, address_hash(key), partial(agent.find, fingerprint=key)
    )
    since = rfc3339(stored.decided_ms) if stored.suppression else None
    return AddressView(
        masked(address),
        bool(stored.suppression),
        stored.suppression,
        since,
        holders,
        bool(stored.unsubscribed_by),
    )


@routes.add("GET", "/v1/suppressions/{address:.+}", "read", reply=AddressView, errors=(404,))
async def read_suppression(services: Services, call: Call) -> AddressView:
    """Why nothing is sent to an address."""
    view: AddressView = await read_address(services, call)
    if not view.suppressed:
        raise NotFound("is not suppressed", "address")
    return view


@routes.add("PUT", "/v1/suppressions/{address:.+}", "users", body=NewSuppression, reply=AddressView)
async def suppress(services: Services, call: Call) -> AddressView:
    """Stop sending to an email address or a phone number, whoever holds it now or later.

    The reply comes once its holders' profiles say so.
    """
    address = clean_contact(call["address"], "address")
    await _change(services, parse_json(call.body, NewSuppression).reason, address)
    view: AddressView = await read_address(services, call)
    return view


@routes.add("DELETE", "/v1/suppressions/{address:.+}", "admin", status=204)
async def lift_suppression(services: Services, call: Call) -> None:
    """Send to an address again, marketing too.

    The reply comes once its holders' profiles say so.
    """
    await _change(services, "lift", clean_address(call["address"]))


async def _change(
    services: Services, kind: SuppressionReason | Literal["unsubscribe", "lift"], address: str
) -> None:
    agent, key = services.agents.addresses, fingerprint(address)

    def change(batch: Batch) -> None:
        agent.on_records(batch, [AddressChange(kind, key, batch.now_ms, address=address)])

    await services.runtime.call(agent, address_hash(key), change)
    await services.runtime.until_read(ADDRESS_NEWS)
