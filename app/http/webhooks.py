"""Receipts, bounces and replies from providers."""

from contextlib import suppress

from agents.delivery.address_reports import change_for
from agents.delivery.outcomes import receipt_for
from agents.providers.base import AddressReport, DeliveryError, DeliveryReport, Webhook
from app.http.problems import BodyTooLarge
from app.http.routes import MAX_OPEN_BODY_BYTES, Call, Routes, Services
from schemas.addresses import clean_address
from schemas.errors import Invalid, NotFound, Unavailable
from schemas.ids import hash_in_id, is_id
from schemas.times import now_ms
from schemas.topics import ADDRESS_CHANGES, DELIVERY_RECEIPTS
from tables.addresses import address_hash

# SendGrid posts its events once they pass 768 KB.
_MAX_BATCH_BYTES = 1 << 20

routes = Routes()


@routes.add(
    "POST",
    "/v1/webhooks/{provider}",
    status=204,
    errors=(400, 403, 404, 503),
    max_body_bytes=_MAX_BATCH_BYTES,
)
async def take_webhook(services: Services, call: Call) -> None:
    """Receipts, bounces and replies from a provider, verified by its signature."""
    if not (dispatcher := services.agents.provider_router.dispatchers.get(call["provider"])):
        raise NotFound("no such provider", "provider")
    if len(call.body) > MAX_OPEN_BODY_BYTES and not dispatcher.provider.batches_events:
        raise BodyTooLarge(f"The body is over the limit of {MAX_OPEN_BODY_BYTES:,} bytes")
    webhook = Webhook(call.request.rel_url.raw_query_string, call.request.headers, call.body)
    try:
        reports = await dispatcher.provider.read_webhook(webhook)
    except DeliveryError as error:
        raise Unavailable(f"Cannot verify the signature just now ({error.code})") from None
    receipts = [
        receipt_for(
            r.delivery_id,
            r.attempt,
            dispatcher.name,
            r.outcome,
            r.provider_message_id,
            by_callback=True,
        )
        for r in reports
        if isinstance(r, DeliveryReport) and is_id(r.delivery_id)
    ]
    changes = []
    for report in reports:
        if isinstance(report, AddressReport):
            with suppress(Invalid):  # Nothing could have been sent to such an address.
                report.address = clean_address(report.address)
                changes.append(change_for(report, dispatcher.name, now_ms()))
    if changes:
        await services.publisher.post(
            ADDRESS_CHANGES, [(address_hash(c.fingerprint), c) for c in changes]
        )
    if receipts:
        await services.publisher.post(
            DELIVERY_RECEIPTS, [(hash_in_id(r.delivery_id), r) for r in receipts]
        )
