"""Whether a user may be sent something. The router asks, and the sender asks again."""

from typing import Literal

from schemas.content import ChannelName
from schemas.deliveries import NotificationMeta
from schemas.status import Why
from schemas.times import DAY_MS, HOUR_MS, Duration
from tables.notifications import FrequencyCounters
from tables.users import User

# Apple asks for no more than two or three background pushes an hour.
SILENT_PUSHES_PER_HOUR = 3

DigestChoice = Duration | Literal["daily", "weekly", "off"]


def overrides_opt_outs(about: NotificationMeta, *, required: bool, direct: bool) -> bool:
    return about.priority == "transactional" and (required or direct)


def opt_out(user: User, about: NotificationMeta) -> Why | None:
    categories = user.categories
    if not categories:
        return None
    if about.priority == "marketing" and not categories.get("marketing", True):
        return "marketing_opt_out"
    # A social notification's category is its event type, and `engagement` covers them all.
    whole_class = categories.get("engagement", True) if about.priority == "social" else True
    is_exempt = about.priority == "transactional" and about.category == "marketing"
    is_wanted = categories.get(about.category or "", whole_class)
    return None if is_wanted or is_exempt else "category_opt_out"


def channel_opt_out(user: User, channel: ChannelName) -> Why | None:
    return None if user.channels.get(channel, True) else "channel_opt_out"


def chosen(user: User, category: str, channel: ChannelName) -> bool | None:
    """The user's own choice for this category on this channel, or else for all of the category."""
    own = user.choices.get(category)
    return (
        own.channels[channel] if own and channel in own.channels else user.categories.get(category)
    )


def digest_choice(user: User, category: str | None) -> DigestChoice | None:
    """How the user wants this category gathered. None leaves it to the template.

    A user with no `choices` has none, which is quicker to test than to call this.
    """
    own = user.choices.get(category or "")
    match digest := own and own.digest:
        case "daily" | "weekly" | "off":
            return digest
    return Duration.parse(digest) if digest else None


def is_muted_actor(user: User, actor_id: str) -> bool:
    return actor_id in user.muted_actors


def is_muted_entity(user: User, entity_type: str, entity_id: str) -> bool:
    return f"{entity_type}:{entity_id}" in user.muted_entities


def take_marketing(
    counters: FrequencyCounters,
    channel: ChannelName,
    notification_id: str,
    per_day: int,
    now_ms: int,
) -> bool:
    """Charge a message that is going out now, unless the cap is reached.

    A notification is charged once, however many devices and attempts it has.
    """
    tag, charged = _tag(notification_id), counters.marketing.get(channel, {})
    others = {t: at_ms for t, at_ms in charged.items() if at_ms > now_ms - DAY_MS and t != tag}
    if is_allowed := len(others) < per_day:
        counters.marketing[channel] = others | {tag: now_ms}
    return is_allowed


def refund(counters: FrequencyCounters, notification_id: str) -> None:
    for recent in counters.marketing.values():
        recent.pop(_tag(notification_id), None)


def take_silent_push(counters: FrequencyCounters, now_ms: int) -> bool:
    recent = [at_ms for at_ms in counters.silent_ms if at_ms > now_ms - HOUR_MS]
    allowed = len(recent) < SILENT_PUSHES_PER_HOUR
    counters.silent_ms = [*recent, now_ms] if allowed else recent
    return allowed


def _tag(notification_id: str) -> str:
    return notification_id[-6:]
