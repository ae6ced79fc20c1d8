"""Checks a delivery again just before each call, and builds the message for its provider."""

from random import random

from agents.channels import get_channel
from agents.controls import TemplateUnreadable
from agents.delivery import attachments, lifecycle, retry, send_rules
from agents.inbox.rows import Inbox
from agents.providers.base import Message
from agents.routing import dispatch, groups, hours, rendering
from agents.templates import RenderError
from agents.unit_of_work import UnitOfWork
from agents.users import unsubscribe
from schemas.content import Content
from schemas.deliveries import Delivery
from schemas.endpoints import endpoint_id
from schemas.ids import id_key
from schemas.status import Why
from tables.notifications import DELIVERIES, Mark
from tables.users import NOBODY, User

# What a silent push says when its row has gone. It still carries the badge.
_WITHDRAWN = Content("")


def prepare(
    uow: UnitOfWork, delivery: Delivery, mark: Mark | None, *, has_turn: bool
) -> Message | None:
    """The message to hand over now. Otherwise the delivery has been ended or deferred.

    One that `has_turn` in the backlog would lose it by going to have its address checked.
    """
    about, now_ms = delivery.about, uow.now_ms
    user = uow.user(about.user_id) or NOBODY
    ending = send_rules.reason_to_stop(
        delivery,
        user,
        uow.controls.opt_in,
        cancelled_by_caller=bool(mark),
        cancelled_by_operator=uow.controls.cancels(about),
    )
    if ending and not (ending[1] == "not_opted_in" and uow.controls.cannot_read_category(about)):
        lifecycle.end(uow, delivery, *ending)
    elif now_ms >= delivery.deadline_ms:
        lifecycle.expire(uow, delivery)
    elif ending:
        defer_briefly(uow, delivery, "template_unreadable")
    elif uow.controls.pauses(about):
        defer_briefly(uow, delivery, "paused")
    elif (has_turn and delivery.direct) or _follow_address(uow, delivery, user):
        guards = uow.dependencies.guards
        # Here the address is final, and every message to a provider passes.
        if guards.restricts_addresses and (why := guards.reason_to_stop(delivery)):
            lifecycle.end(uow, delivery, "suppressed", why)
        elif until_ms := _allowed_until(uow, delivery, user):
            return _message(uow, delivery, user, until_ms)
    return None


def defer_briefly(uow: UnitOfWork, delivery: Delivery, why: Why | None) -> None:
    """For an obstacle with no known end. The longer it has waited, the less often it is retried."""
    waited_ms = uow.now_ms - delivery.due_ms if delivery.state == "waiting" else 0
    delay_ms = retry.recheck_ms(delivery.about.priority, waited_ms, random())
    lifecycle.defer(uow, delivery, uow.now_ms + delay_ms, why)


def _follow_address(uow: UnitOfWork, delivery: Delivery, user: User) -> bool:
    """Whether its address still holds. If not, it is queued for an address check, or ended."""
    if delivery.direct:
        if delivery.state != "waiting":
            return True
        # No profile hears of a suppression, so after a wait it asks again.
    else:
        channel = get_channel(delivery.channel)
        if channel.holds(user, delivery.address):
            return True
        destinations = channel.destinations(user)
        for each in destinations:  # A dead letter has only the id of a browser's URL.
            if each.platform == "web" and endpoint_id(each.address) == delivery.address:
                delivery.address = each.address
                return True
        if not (destinations and channel.follows_address_changes):
            lifecycle.end(uow, delivery, "suppressed", "address_changed")
            return False
        delivery.address, delivery.country = destinations[0].address, destinations[0].country
    uow.batch.delete(DELIVERIES, id_key(delivery.id))
    dispatch.enqueue(uow, delivery, check=True)
    return False


def _allowed_until(uow: UnitOfWork, delivery: Delivery, user: User) -> int | None:
    """Until when the provider may hold it. None if it has been deferred to its hours, or ended."""
    now_ms, settings = uow.now_ms, uow.settings
    rules = send_rules.hours_of(delivery, user, settings)
    if not rules:
        return delivery.deadline_ms
    opening = hours.next_opening(tuple(rules.values()), now_ms)
    if opening and opening.from_ms <= now_ms:
        if get_channel(delivery.channel).expires_at_closing_time:
            return min(opening.until_ms, delivery.deadline_ms)
        return delivery.deadline_ms
    why = next(why for why, rule in rules.items() if not hours.allows(rule, now_ms))
    if not opening:
        lifecycle.end(uow, delivery, "suppressed", why)
        return None
    if not delivery.has_ttl:  # The deadline limits trying, and not waiting for the morning.
        delivery.deadline_ms = opening.from_ms + settings.deadline
    delivery.waiting_for = None
    lifecycle.defer(uow, delivery, hours.spread(opening.from_ms, now_ms, random()), why)
    return None


def _message(uow: UnitOfWork, delivery: Delivery, user: User, until_ms: int) -> Message | None:
    about = delivery.about
    assert about.priority
    message = Message(
        delivery_id=delivery.id,
        attempt=delivery.attempt + 1,
        notification_id=about.id,
        user_id=about.user_id,
        priority=about.priority,
        address=delivery.address,
        content=delivery.content or _WITHDRAWN,
        deadline_ms=until_ms,
        collapse_key=delivery.collapse_key,
        silent=delivery.silent,
        unsubscribe_url=delivery.unsubscribe_url,
        sensitive=delivery.sensitive,
    )
    if delivery.attachments and not _attach(uow, delivery, message):
        return None
    try:
        if delivery.render_args:
            message.content = rendering.render_again(uow, delivery, delivery.render_args)
        elif delivery.collapse_key and not _fill_from_row(uow, delivery, user, message):
            return None
        elif delivery.silent and not delivery.collapse_key:  # It only updates the badge.
            message.badge = Inbox(uow, about.user_id).unread
    except TemplateUnreadable:
        defer_briefly(uow, delivery, "template_unreadable")
    except RenderError as error:
        lifecycle.dead_letter(uow, delivery, "failed", "render_failed", str(error))
    else:
        message.sender = message.content.sender or delivery.sender
        message.reply_to = message.content.reply_to or delivery.reply_to
        return message
    return None


def _attach(uow: UnitOfWork, delivery: Delivery, message: Message) -> bool:
    """False if it has been ended or deferred instead."""
    if not attachments.can_load(uow):
        defer_briefly(uow, delivery, "attachments_waiting")
    elif files := attachments.load(uow, delivery):
        message.attachments = files
    else:
        lifecycle.dead_letter(uow, delivery, "failed", "attachment_expired")
    return bool(message.attachments)


def _fill_from_row(uow: UnitOfWork, delivery: Delivery, user: User, message: Message) -> bool:
    """A social message says what its row says now, so an old one never overwrites a newer.

    False if it has been ended or deferred instead.
    """
    inbox = Inbox(uow, message.user_id)
    rows = groups.rows_for(inbox, user, delivery)
    if isinstance(rows, tuple):
        lifecycle.end(uow, delivery, *rows)
        return False
    message.badge = inbox.unread
    message.names = [name for row in rows for name in (*row.actors, row.data_by or "")]
    if not rows[-1].content:
        return True
    template = groups.template_of(uow, rows[-1])
    variables = groups.variables_of(rows, delivery)
    if not template:
        raise RenderError("its template has been deleted")
    if unsubscribe.needs_link(template, get_channel(delivery.channel), "social"):
        if not unsubscribe.can_link(uow):
            defer_briefly(uow, delivery, "no_public_url")
            return False
        variables["unsubscribe_url"] = message.unsubscribe_url = unsubscribe.url_for(uow, delivery)
    message.content = rendering.render(
        uow, template, delivery.channel, variables, user, delivery.about
    )
    return True
