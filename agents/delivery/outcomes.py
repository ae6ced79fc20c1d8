"""Turns what a provider said, by reply or by webhook, into a receipt."""

from agents.providers import base
from schemas.deliveries import Outcome, Receipt

_OUTCOMES: dict[type[base.DeliveryError], Outcome] = {
    base.Undeliverable: "refused",
    base.DeadAddress: "dead_address",
    base.OptedOut: "opted_out",
    base.Unsubscribed: "unsubscribed",
    base.RetryLater: "retry",
    base.AddressBusy: "retry",
    base.Throttled: "throttled",
    base.BadCredentials: "bad_credentials",
    base.InDoubt: "in_doubt",
}


def receipt_for(
    delivery_id: str,
    attempt: int,
    provider: str,
    result: base.Result,
    provider_message_id: str | None = None,
    *,
    by_callback: bool = False,
) -> Receipt:
    if isinstance(result, str):
        return Receipt(
            delivery_id, attempt, provider, result, provider_message_id, by_callback=by_callback
        )
    return Receipt(
        delivery_id,
        attempt,
        provider,
        _OUTCOMES[type(result)],
        provider_message_id,
        result.code,
        result.after_ms if isinstance(result, base.RetryLater) else None,
        result.since_ms if isinstance(result, base.DeadAddress) else None,
        by_callback,
    )
