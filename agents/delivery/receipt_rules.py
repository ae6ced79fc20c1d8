"""Decides which receipts change a delivery, since they may come early, twice or out of order."""

from typing import Literal

from agents.delivery.states import UNSETTLED
from schemas.deliveries import Delivery, Receipt


def counts(delivery: Delivery, receipt: Receipt) -> bool:
    """Whether the receipt says something new about the delivery in its present state."""
    attempt, outcome = receipt.attempt, receipt.outcome
    if not 0 < attempt <= delivery.attempt:
        return False
    if outcome == "delivered":
        return True
    if delivery.state == "sent":
        # Only a webhook can take back an acceptance, and only of the attempt that was accepted.
        return attempt == delivery.accepted and outcome not in ("sent", "in_doubt", "not_called")
    if outcome == "in_doubt":
        return attempt == delivery.attempt and delivery.state == "calling"
    is_current = attempt == delivery.attempt and delivery.state in UNSETTLED
    return is_current or (outcome == "sent" and attempt in delivery.doubted)


def is_repeatable(delivery: Delivery, *, collapses: bool) -> bool:
    """Whether a call that may have been accepted is made again."""
    # A code that never comes is worse than two. An offer that comes twice is worse than none.
    return delivery.about.priority == "transactional" or bool(collapses and delivery.collapse_key)


def after_doubt(delivery: Delivery, *, collapses: bool) -> Literal["repeat", "await", "abandon"]:
    """What to do about a call that may or may not have been accepted."""
    is_harmless = collapses and delivery.collapse_key
    if delivery.state == "calling" and delivery.receipt_expected and not is_harmless:
        return "await"
    return "repeat" if is_repeatable(delivery, collapses=collapses) else "abandon"
