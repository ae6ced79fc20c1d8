"""Routes to pause, resume, cancel and throttle sending."""

from msgspec import Struct

from agents.controls import order_records
from app.http.auth import bearer
from app.http.controls import publish_everywhere
from app.http.routes import Call, Routes, Services
from schemas.controls import Order, Switch
from schemas.errors import NotFound
from schemas.times import now_ms
from schemas.wire import Decoder

routes = Routes()

_decode_order = Decoder(Order, 4096).decode


class Switches(Struct):
    items: list[Switch]


@routes.add("POST", "/v1/switches", "admin", body=Order, reply=Switches, errors=(404,))
async def throw_switch(services: Services, call: Call) -> Switches:
    """Pause, resume, cancel or throttle, on every worker. The reply lists all that is in force."""
    order, providers = _decode_order(call.body), services.agents.provider_router.dispatchers
    if order.target == "provider" and order.action == "pause" and order.name not in providers:
        raise NotFound(f"no such provider; there are {', '.join(providers) or 'none'}", "name")
    await publish_everywhere(services, bearer(call.request), order_records(order, now_ms()))
    return Switches(list(services.agents.controls.switches.values()))


@routes.add("GET", "/v1/switches", "read", reply=Switches)
async def list_switches(services: Services, call: Call) -> Switches:
    """The pauses, cancellations and throttles in force."""
    return Switches(list(services.agents.controls.switches.values()))
