"""Tells a user's devices, by a silent push, that their unread count has changed."""

from agents.channels.push import PUSH
from agents.delivery import lifecycle
from agents.routing import dispatch
from agents.routing.recipients import deliveries_for
from agents.unit_of_work import UnitOfWork
from agents.users import consent
from schemas.deliveries import NotificationMeta
from schemas.ids import hash_of, new_id
from schemas.times import HOUR_MS
from tables.users import NOBODY


def update_badge(uow: UnitOfWork, user_id: str) -> None:
    """The push has no content. Its sender reads the count just before the call.

    Past the limit on silent pushes, one waits for the next free turn, so that the badge ends true.
    """
    user, now_ms = uow.user(user_id) or NOBODY, uow.now_ms
    about = NotificationMeta(new_id(now_ms, hash_of(user_id)), user_id, now_ms, priority="social")
    deliveries, why = deliveries_for(about, user, PUSH, None, 0, False, uow.controls.opt_in)
    routes = uow.dependencies.provider_router.routes
    # A browser must show every push, or it drops the subscription.
    deliveries = [each for each in deliveries if each.platform != "web" and routes(each)]
    if why or not deliveries or consent.opt_out(user, about, uow.controls.opt_in):
        return
    counters, due_ms = uow.counters(user_id), now_ms
    if any(at_ms > now_ms for at_ms in counters.silent_ms):
        return  # One is waiting already.
    while not consent.take_silent_push(counters, due_ms):
        due_ms = counters.silent_ms[0] + HOUR_MS
    for delivery in deliveries:
        delivery.silent, delivery.deadline_ms = True, due_ms + uow.settings.deadline
        if due_ms > now_ms:
            lifecycle.defer(uow, delivery, due_ms, "silent_limit")
    if due_ms == now_ms:
        dispatch.queue(uow, deliveries, user)
