"""Puts a notification on one channel: one delivery for each address."""

from agents.channels import Channel, queue_of
from agents.delivery import letters, states
from agents.delivery.storage import store_until
from agents.inbox import rows
from agents.routing import branding, policy, rendering, step_rules
from agents.routing.notification import Notification
from agents.routing.recipients import deliveries_for
from agents.templates import RenderError
from agents.templates.context import NO_CONTEXT
from agents.unit_of_work import UnitOfWork
from agents.users import consent, unsubscribe
from schemas.addresses import fingerprint
from schemas.content import Content
from schemas.deliveries import EVENTS_PER_RUN, Delivery, NotificationMeta
from schemas.ids import ID_LENGTH, hash_in_id
from schemas.limits import parse_limit
from schemas.messages import AddressChange
from schemas.requests import Recipient
from schemas.settings import ChannelSettings
from schemas.status import Status, Why
from schemas.topics import ADDRESS_CHANGES
from tables.addresses import address_hash
from tables.inbox import Row
from tables.notifications import MARKS, Mark, reached_key
from tables.users import NOBODY, User

_DEFAULTS = ChannelSettings()
_SHORT_TEXT = 1000
_FEW_EVENTS = 32


class ChannelFailed(Exception):
    """Its deliveries have been reported as failed. The request needs a dead letter."""

    def __init__(self, why: Why, deliveries: int) -> None:
        self.why, self.deliveries = why, deliveries


def to_channel(
    uow: UnitOfWork,
    notification: Notification,
    user: User,
    channel: Channel,
    has_fallback: bool,
    earlier_uses: int,
) -> list[str] | None:
    """Render and queue it. Returns the ids of the deliveries, or None if the channel is no use.

    Raises:
        ChannelFailed
    """
    pending, to = notification.pending, notification.request.to
    about, template = pending.about, notification.template.template
    is_urgent = about.priority == "transactional"
    exempt = is_urgent and policy.is_exempt(about, notification.request, template)
    deadline_ms = pending.expires_ms or pending.start_ms + uow.settings.deadline
    deliveries = address(
        uow, about, user, channel, to, deadline_ms, exempt, pending.replays, earlier_uses
    )
    if not deliveries:
        return None
    routes, routable = uow.dependencies.provider_router.routes, 0
    for delivery in deliveries:
        if not channel.needs_provider or routes(delivery):
            routable += 1
    if not routable:
        end_all(uow, deliveries, "failed", "no_provider")
        raise ChannelFailed("no_provider", len(deliveries))
    compiled, variables = notification.template, notification.request.variables
    unsubscribe_url = None
    if not is_urgent and unsubscribe.needs_link(compiled, channel, about.priority):
        unsubscribe_url = unsubscribe.url_for(uow, deliveries[0], to.locale if to else None)
        variables = {"unsubscribe_url": unsubscribe_url} | variables
    locale, zone, default_locale = locales = rendering.locales_for(uow, user, to)
    context = NO_CONTEXT
    if about.brand or about.layout or compiled.reads:
        context = branding.context_for_user(uow.controls, about, compiled, user)
    uow.batch.check_time()
    try:
        content = compiled.render(channel.name, variables, locale, zone, default_locale, context)
    except RenderError as error:
        end_all(uow, deliveries, "failed", "render_failed", str(error))
        raise ChannelFailed("render_failed", len(deliveries)) from None

    if not channel.needs_provider:
        return [] if _to_inbox(uow, deliveries[0], compiled.id, content) else None
    args = None
    if (length := len(content.body) + len(content.html or "")) > _SHORT_TEXT:
        args = rendering.args_if_shorter(length, variables, locales, context)
    for delivery in deliveries:
        delivery.content, delivery.render_args = None if args else content, args
        delivery.unsubscribe_url = unsubscribe_url
        delivery.has_ttl, delivery.has_fallback = pending.expires_ms > 0, has_fallback
        delivery.sensitive, delivery.required = template.sensitive, template.required
        if template.limit:
            delivery.limit = parse_limit(template.limit)
        if pending.attachments and channel.takes_attachments:
            delivery.attachments = pending.attachments
    return queue(uow, deliveries, user, are_routable=routable == len(deliveries))


def _to_inbox(uow: UnitOfWork, delivery: Delivery, template_id: str, content: Content) -> bool:
    """Add its row, unless the frequency cap stops it."""
    if not within_cap(uow, delivery):
        uow.report_delivery(delivery, "suppressed", "frequency_cap")
        return False
    about = delivery.about
    row = Row(about.id, about.user_id, template_id, content, uow.now_ms, about=about)
    rows.Inbox(uow, about.user_id).show(row, unread=True, priority=about.priority)
    uow.report_delivery(delivery, "delivered", "in_inbox")
    note_reached(uow, delivery)
    return True


def address(
    uow: UnitOfWork,
    about: NotificationMeta,
    user: User,
    channel: Channel,
    to: Recipient | None,
    deadline_ms: int,
    exempt: bool = False,
    replays: int = 0,
    uses: int = 0,
) -> list[Delivery]:
    """A delivery, with no content yet, for each address. If there is none, it reports why."""
    opt_in = uow.controls.opt_in
    deliveries, refusal = deliveries_for(about, user, channel, to, deadline_ms, exempt, opt_in)
    if about.brand and not refusal:
        deliveries, refusal = branding.bind(uow, deliveries, channel)
    if replays or uses:
        for delivery in deliveries:
            delivery.id = step_rules.delivery_id(delivery.id, uses)
            delivery.events = replays * EVENTS_PER_RUN
    if refusal:
        end_all(uow, deliveries, "suppressed", *refusal)
        return []
    return deliveries


def queue(
    uow: UnitOfWork, deliveries: list[Delivery], user: User, *, are_routable: bool = False
) -> list[str]:
    """Send on those new deliveries that a provider here can take, and return their ids."""
    queued = []
    for each in deliveries:
        if not (are_routable or uow.dependencies.provider_router.routes(each)):
            uow.report_delivery(each, "failed", "no_provider")
            if not (each.has_fallback or each.silent):
                letters.for_delivery(uow, each, "no_provider")
            continue
        uow.report_delivery(each, "queued", "routed")
        if each.direct or each.limit is not None or each.channel in user.suppressions:
            enqueue(uow, each, check=True)
        elif each.about.priority == "transactional" and _is_quiet(uow, each):
            _hand_to_sender(uow, each)
        else:
            # The user's key has the hash that is in its id, and is quicker to read.
            uow.batch.post(
                queue_of(each), int.from_bytes(uow.user_keys[each.about.user_id][:4]), each
            )
        queued.append(each.id)
    return queued


def within_cap(uow: UnitOfWork, delivery: Delivery) -> bool:
    """Charge marketing that is going out now to its user's frequency cap, if it fits."""
    about, channel = delivery.about, delivery.channel
    if about.priority != "marketing":
        return True
    per_day = uow.dependencies.settings.channels.get(channel, _DEFAULTS).marketing_per_day
    counters = uow.counters(about.user_id)
    # The hundreds of a delivery's number tell apart the steps that use one channel.
    message_id = about.id + delivery.id[ID_LENGTH + 2 : -2]
    return consent.take_marketing(counters, channel, message_id, per_day, uow.now_ms)


def can_reach(uow: UnitOfWork, notification: Notification, channel: Channel) -> bool:
    """Whether the channel has consent, an address and a provider. Nothing is reported."""
    about, to = notification.pending.about, notification.request.to
    exempt = policy.is_exempt(about, notification.request, notification.template.template)
    user = uow.user(about.user_id) or NOBODY
    deliveries, why = deliveries_for(about, user, channel, to, 0, exempt, uow.controls.opt_in)
    if about.brand and not why:
        deliveries, why = branding.bind(uow, deliveries, channel)
    routes = uow.dependencies.provider_router.routes
    return not why and (not channel.needs_provider or any(map(routes, deliveries)))


def end_all(
    uow: UnitOfWork, deliveries: list[Delivery], status: Status, why: Why, detail: str | None = None
) -> None:
    """Report the final status of deliveries that were never queued."""
    for delivery in deliveries:
        uow.report_delivery(delivery, status, why, detail)


def enqueue(uow: UnitOfWork, delivery: Delivery, *, check: bool) -> None:
    """Post it to its sender. With `check`, by way of the partition that knows its address."""
    states.advance(delivery, "queue")
    if check:
        change = AddressChange("check", fingerprint(delivery.address), uow.now_ms, "", delivery)
        uow.batch.post(ADDRESS_CHANGES, address_hash(change.fingerprint), change)
    else:
        uow.batch.post(queue_of(delivery), hash_in_id(delivery.id), delivery)


def _is_quiet(uow: UnitOfWork, delivery: Delivery) -> bool:
    """A burst goes by the sender's topic instead, so that any backlog is in Kafka, and shows."""
    capacity = uow.dependencies.provider_router.capacity
    return len(uow.events) <= _FEW_EVENTS and capacity(delivery.channel, "transactional", 1) > 0


def _hand_to_sender(uow: UnitOfWork, delivery: Delivery) -> None:
    """By a timer that is due at once, so that one commit can hold its routing and its intent."""
    states.advance(delivery, "defer")
    store_until(uow, delivery, uow.now_ms)


def note_reached(uow: UnitOfWork, delivery: Delivery) -> None:
    """Record that it got out, so that its campaign, if cancelled and sent again, skips it."""
    if delivery.about.campaign_id:
        uow.batch.put(MARKS, reached_key(delivery.id), Mark("reached"))


def note_not_reached(uow: UnitOfWork, delivery: Delivery) -> None:
    if delivery.about.campaign_id:
        uow.batch.delete(MARKS, reached_key(delivery.id))
