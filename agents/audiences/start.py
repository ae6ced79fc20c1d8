"""Sends a request or an event that names an audience to every partition."""

import msgspec

from agents.runtime.batch import Batch
from schemas.audiences import FAN_OUT, FanOut
from schemas.deliveries import NotificationMeta


def fan_out(
    batch: Batch, audience: str, message: object, about: NotificationMeta | None = None
) -> None:
    """`about` is for a request."""
    count, encoded = batch.layout.partitions, msgspec.json.encode(message)
    part = FanOut(audience, encoded, batch.now_ms, count, about)
    for number in range(count):
        batch.post(FAN_OUT, number, part)
