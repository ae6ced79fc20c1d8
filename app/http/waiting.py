"""Holds a request for a moment, until the workers have caught up with recent changes."""

import asyncio
from time import monotonic

from app.http.routes import Services
from schemas.errors import Unavailable
from schemas.times import now_ms

_TIMEOUT_S = 3
_POLL_S = 0.002


async def until_settled(services: Services) -> None:
    """Return once every user update, template and switch that Kafka holds now has taken effect."""
    at_ms, give_up_at = now_ms() + 1, monotonic() + _TIMEOUT_S
    while not services.agents.group.has_settled(at_ms):
        if monotonic() > give_up_at:
            raise Unavailable("User updates are behind, so it is too soon to say")
        await asyncio.sleep(_POLL_S)
