"""Submitting notifications."""

import asyncio
from collections import defaultdict
from contextlib import suppress
from itertools import starmap
from time import monotonic
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Raw, Struct

from agents.controls import TemplateUnreadable
from agents.routing.admission import Verdict
from agents.routing.admission_rules import Refusal
from agents.routing.agent import Router
from agents.routing.notification import Notification
from agents.runtime.futures import together
from agents.runtime.runtime import Elsewhere
from agents.topology import Topology
from app.http.problems import Problem, problem_for
from app.http.routes import MAX_BATCH_ITEMS, Call, Routes, Services
from schemas.errors import Invalid, Unavailable
from schemas.ids import hash_of
from schemas.requests import Request, adopt_traceparent, decode_request
from schemas.times import now_ms
from schemas.wire import parse_json

routes = Routes()

_SETTLE_TIMEOUT_S, _SETTLE_POLL_S = 3, 0.002
_Items = Annotated[list[Raw], Meta(max_length=MAX_BATCH_ITEMS)]


class Queued(Struct, rename="camel", omit_defaults=True):
    notification_id: str
    status: Literal["queued"]
    campaign_id: str | None = None
    """For a request to an audience."""


class Outcome(Struct, rename="camel", omit_defaults=True):
    status: Literal["queued", "rejected"]
    notification_id: str | None = None
    error: Problem | None = None
    campaign_id: str | None = None


class Outcomes(Struct):
    items: list[Outcome]
    """In the order of the requests."""


class _Wrapped(Struct, forbid_unknown_fields=True):
    notifications: _Items


@routes.add(
    "POST",
    "/v1/notifications",
    "send",
    body=Request,
    reply=Queued,
    status=202,
    errors=(404, 409, 429),
)
async def submit(services: Services, call: Call) -> Queued:
    """Submit one notification.

    The reply comes once it is committed. The same idempotency key and payload give the same id.
    """
    request = _read(call, call.body)
    (verdict,) = await _admit(services, hash_of(request.user_id), [request])
    if isinstance(verdict, Refusal):
        raise verdict.error
    return Queued(_id_in(verdict), "queued", _campaign_of(request, verdict))


@routes.add(
    "POST", "/v1/notifications/batch", "send", body=list[Request], reply=Outcomes, status=202
)
async def submit_batch(services: Services, call: Call) -> Outcomes:
    """Submit an array of notifications. Each is accepted or rejected by itself.

    After a 503, send the whole array again: the idempotency keys make that safe.
    """
    parsed = parse_json(call.body, _Items | _Wrapped)
    raws = parsed.notifications if isinstance(parsed, _Wrapped) else parsed
    owners, outcomes = services.runtime.owners, dict[int, Outcome]()
    here: defaultdict[int, dict[int, Request]] = defaultdict(dict)
    elsewhere: defaultdict[str, list[int]] = defaultdict(list)
    for index, raw in enumerate(raws):
        try:
            request = _read(call, bytes(raw))
        except Invalid as error:
            outcomes[index] = Outcome("rejected", error=problem_for(error))
            continue
        number = hash_of(request.user_id) % len(owners)
        if owners[number] == services.runtime.url:
            here[number][index] = request
        else:
            elsewhere[owners[number]].append(index)

    async def run_partition(number: int, requests: dict[int, Request]) -> None:
        indexes, size = list(requests), services.agents.route.batch_size
        for part in (indexes[start : start + size] for start in range(0, len(indexes), size)):
            verdicts = await _admit(services, number, [requests[index] for index in part])
            for index, verdict in zip(part, verdicts, strict=True):
                outcomes[index] = _outcome(requests[index], verdict)

    async def run_at(url: str, indexes: list[int]) -> None:
        body = msgspec.json.encode([raws[index] for index in indexes])
        answer = await services.peers.fetch(call.request, url, Outcomes, body)
        outcomes.update(zip(indexes, answer.items, strict=True))

    try:
        await together([*starmap(run_partition, here.items()), *starmap(run_at, elsewhere.items())])
    except Elsewhere:
        raise Unavailable("The partition is moving") from None
    return Outcomes([outcomes[index] for index in range(len(raws))])


def _read(call: Call, raw: bytes) -> Request:
    request = decode_request(raw, refuse_unknown=True)
    request.caller = call.caller.name or request.caller
    if header := call.request.headers.get("traceparent"):
        adopt_traceparent(request, header)
    return request


async def _admit(services: Services, hashed: int, requests: list[Request]) -> list[Verdict]:
    """Submit requests of one partition, with a second try if a user or template is unknown."""

    async def submit_all(some: list[Request]) -> list[Verdict]:
        routers = [_router_for(services.agents, request) for request in some]
        answers = {}
        for router in dict.fromkeys(routers):
            own = [request for request, its in zip(some, routers, strict=True) if its is router]
            verdicts = await services.runtime.call_each(router, hashed, router.submit, own)
            answers[router] = iter(verdicts)
        return [next(answers[router]) for router in routers]

    verdicts = await submit_all(requests)
    early = [
        i for i, each in enumerate(verdicts) if isinstance(each, Refusal) and each.may_be_early
    ]
    if early:
        await _until_settled(services)
        for index, verdict in zip(
            early, await submit_all([requests[i] for i in early]), strict=True
        ):
            verdicts[index] = verdict
    return verdicts


async def _until_settled(services: Services) -> None:
    """Return once every user update, template and switch that Kafka holds now has taken effect."""
    at_ms, give_up_at = now_ms() + 1, monotonic() + _SETTLE_TIMEOUT_S
    while not services.agents.group.has_settled(at_ms):
        if monotonic() > give_up_at:
            raise Unavailable("User updates are behind, so it is too soon to say")
        await asyncio.sleep(_SETTLE_POLL_S)


def _router_for(agents: Topology, request: Request) -> Router:
    """The router for the template's priority, so that marketing by HTTP cannot delay a code."""
    with suppress(TemplateUnreadable):
        template = agents.controls.template(request.template_id)
        if template and template.template.priority == "marketing":
            return agents.marketing_route
    return agents.route


def _id_in(verdict: Notification | str) -> str:
    return verdict if isinstance(verdict, str) else verdict.pending.about.id


def _campaign_of(request: Request, verdict: Notification | str) -> str | None:
    return request.audience and (request.campaign_id or _id_in(verdict))


def _outcome(request: Request, verdict: Verdict) -> Outcome:
    if isinstance(verdict, Refusal):
        return Outcome("rejected", error=problem_for(verdict.error))
    return Outcome("queued", _id_in(verdict), None, _campaign_of(request, verdict))
