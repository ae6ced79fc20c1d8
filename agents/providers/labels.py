"""Tags a message with its delivery id and attempt, and reads them back from a receipt."""

import re
from collections.abc import Mapping

from agents.providers.base import DeliveryReport, Message, Result
from schemas.errors import Invalid

_DELIVERY = "belfry_delivery"
_ATTEMPT = "belfry_attempt"


def attempt_labels(message: Message) -> list[tuple[str, str]]:
    return [(_DELIVERY, message.delivery_id), (_ATTEMPT, str(message.attempt))]


def report_for(
    labels: Mapping[str, str], provider_message_id: str | None, outcome: Result
) -> list[DeliveryReport]:
    """The report for a receipt, or none if it has no labels, as another program's would."""
    if _DELIVERY not in labels:
        return []
    if not re.fullmatch(r"[A-Za-z0-9-]{1,256}", labels[_DELIVERY]):
        raise Invalid("is not a delivery id", _DELIVERY)
    if not re.fullmatch(r"[0-9]{1,9}", labels.get(_ATTEMPT, "")):
        raise Invalid("must be a whole number", _ATTEMPT)
    return [DeliveryReport(labels[_DELIVERY], int(labels[_ATTEMPT]), provider_message_id, outcome)]
