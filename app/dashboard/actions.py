"""What an operator with an `admin` key may do from a page, after a confirmation.

Each action has one function that describes it, so the page that asks and the request that acts
cannot disagree.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

import msgspec
from aiohttp import web

from agents.controls import order_records
from agents.status.census import Waiting
from app.dashboard.cluster import gather
from app.dashboard.rendering import Visit, action, page
from app.dead_letters import Filter, replay_letters
from app.explain.lookup import address_path, api_path, as_id
from app.http.routes import Routes
from app.words import counted
from schemas.controls import Order
from schemas.errors import Invalid, NotFound
from schemas.status import IN_PROGRESS
from schemas.times import now_ms
from schemas.wire import Decoder

routes = Routes()

_REPLAY_RATE = 1000
_decode_order = Decoder(Order, 4096).decode
_EFFECTS = {
    "pause": "They, and any that follow, are held until it is resumed. Their TTLs keep running.",
    "resume": "This lifts its pause and its throttle.",
    "cancel": "What was submitted so far, and is not yet sent, is dropped. This cannot be undone.",
}
_LETTER_FIELDS = {"notification": "notification_id", "campaign": "campaign_id"}
_ADDRESS_FIELDS = ("email", "phone")


@dataclass
class Plan:
    question: str
    perform: Callable[[], Awaitable[object]]
    measure: Callable[[], Awaitable[list[str]]]
    """Sentences about what it would touch. The first says how many."""

    @property
    def button(self) -> str:
        return self.question.partition(" ")[0]


@routes.add("GET", "/dashboard/confirm")
@page
async def confirm(visit: Visit) -> web.Response:
    visit.require_admin()
    at_ms, plan, back = now_ms(), await _plan(visit), visit.query("back")
    return visit.show(
        "confirm",
        plan=plan,
        sentences=await plan.measure(),
        target=visit.call.request.rel_url.update_query(at=at_ms),
        # A link may have come from anywhere, and must not lead away from the dashboard.
        back=back if back.startswith("/dashboard/") else "/",
    )


@routes.add("POST", "/dashboard/confirm")
@action
async def act(visit: Visit) -> None:
    await (await _plan(visit)).perform()


async def _plan(visit: Visit) -> Plan:
    verb, target, name = map(visit.query, ("action", "target", "name"))
    if verb == "replay":
        return _replay(visit, target, name)
    if not visit.services.settings.delivery.enabled:
        raise NotFound("This deployment only aggregates")
    if verb == "lift":
        return await _lift(visit, target, name)
    if (verb, target) == ("cancel", "notification"):
        return _cancel(visit, name)
    order = _decode_order(msgspec.json.encode({"action": verb, "target": target, "name": name}))
    order_records(order, 0)  # It refuses an action that its target does not take.
    return _switch(visit, order)


def _switch(visit: Visit, order: Order) -> Plan:
    def is_touched(each: Waiting) -> bool:
        names = {"campaign": each.campaign_id, "template": each.template_id, "caller": each.caller}
        return (
            order.name in each.providers
            if order.target == "provider"
            else names[order.target] == order.name
        )

    async def measure() -> list[str]:
        cluster = await gather(visit)
        touched = list(filter(is_touched, cluster.waiting))
        about = "about " * any(each.is_estimate for each in touched)
        count = counted(sum(each.count for each in touched), "waiting message")
        path = api_path("campaigns", order.name)
        if order.target == "campaign" and (campaign := await visit.client.get(path)):
            # This one is exact, and takes in what waits in Kafka.
            about, count = "", counted(campaign["progress"]["waiting"], "waiting message")
        sentences = [f"It touches {about}{count}.", _EFFECTS[order.action]]
        if order.target == "campaign":
            return [*sentences, "It also touches an audience's members who have not been reached."]
        if (order.action, order.target) == ("pause", "provider"):
            sentences.append("Where the channel has another provider, that one takes over.")
        if unread := sum(queue.lag for worker in cluster.workers for queue in worker.queues):
            sentences.append(
                f"Belfry's queues hold {counted(unread, 'record')} in all. It also touches any of "
                "its own that are still unread in Kafka."
            )
        if cluster.unreachable:
            sentences.append("A worker does not answer, so its share has not been counted.")
        return sentences

    question = f"{order.action.capitalize()} the {order.target} {order.name}?"
    return Plan(question, partial(visit.client.send, "POST", "/v1/switches", order), measure)


def _cancel(visit: Visit, name: str) -> Plan:
    if not (notification_id := as_id(name)):
        raise Invalid("is not a notification's id", "name")
    path = f"/v1/notifications/{notification_id}"

    async def measure() -> list[str]:
        if not (current := await visit.client.get(path)):
            raise NotFound("No notification of the last 30 days has this id")
        waiting = sum(each["status"] in IN_PROGRESS for each in current["perChannel"])
        count = counted(waiting or int(current["status"] in IN_PROGRESS), "waiting message")
        return [f"It touches {count}.", "Any later steps are dropped too. This cannot be undone."]

    question = f"Cancel the notification {notification_id}?"
    return Plan(question, partial(visit.client.send, "DELETE", path), measure)


def _replay(visit: Visit, target: str, name: str) -> Plan:
    if target not in ("reason", *_LETTER_FIELDS) or not name:
        raise Invalid("must be reason, notification or campaign, and have a name", "target")
    equal = {} if target == "reason" else {_LETTER_FIELDS[target]: name}
    # Letters that came after the confirmation was shown are not part of it.
    until_ms = visit.call.number("at", now_ms(), 2**59)
    wanted = Filter(equal, "" if equal else name, until_ms=until_ms)

    async def replay(*, dry_run: bool) -> Counter[str]:
        # In a thread, since reading a month of letters must not hold up the agents.
        work = replay_letters(visit.services.settings, wanted, _REPLAY_RATE, dry_run=dry_run)
        return await asyncio.to_thread(asyncio.run, work)

    async def measure() -> list[str]:
        counts = await replay(dry_run=True)
        return [
            f"It touches {counted(counts.pop('', 0), 'dead letter')}.",
            "Consent is checked afresh. A letter that was replayed before is not sent again.",
            *(f"It skips {count:,}: {obstacle}." for obstacle, count in counts.most_common()),
        ]

    question = f"Replay the dead letters of the {target} {name}?"
    return Plan(question, partial(replay, dry_run=False), measure)


async def _lift(visit: Visit, target: str, name: str) -> Plan:
    """A user's page shows no whole address, so its links name the user and the field."""
    address = name
    if target in _ADDRESS_FIELDS:
        profile = await visit.client.get(api_path("users", name))
        address = profile and profile[target]
    if not (address and (found := await visit.client.get(address_path("addresses", address)))):
        raise NotFound("There is no such address")

    async def measure() -> list[str]:
        return [
            f"It touches 1 address, held by {counted(len(found['userIds']), 'user')}.",
            "Messages go to it again, marketing too. Do this only if its owner wants them.",
        ]

    lift = partial(visit.client.send, "DELETE", address_path("suppressions", address))
    return Plan(f"Lift the suppression of {found['address']}?", lift, measure)
