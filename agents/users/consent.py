"""Whether a user may be sent something. The router asks, and the sender asks again."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from schemas.content import CHANNEL_NAMES, ChannelName, Priority
from schemas.deliveries import NotificationMeta
from schemas.documents import Category
from schemas.status import Why
from schemas.times import DAY_MS, HOUR_MS, Duration
from tables.notifications import FrequencyCounters
from tables.users import User

# Apple asks for no more than two or three background pushes an hour.
SILENT_PUSHES_PER_HOUR = 3

DigestChoice = Duration | Literal["daily", "weekly", "off"]

CLASSES: dict[Priority | None, str] = {"marketing": "marketing", "social": "engagement"}
"""The category that covers every message of a class."""


class Refusal(NamedTuple):
    why: Why
    detail: str | None = None
    """The rule that won, in words."""


def overrides_opt_outs(about: NotificationMeta, *, required: bool, direct: bool) -> bool:
    return about.priority == "transactional" and (required or direct)


def refusal(
    user: User, about: NotificationMeta, channel: ChannelName, opt_in: Mapping[str, Category]
) -> Refusal | None:
    """Why the user is not to get this message on this channel, unless it overrides opt-outs.

    `opt_in` has the categories that are off by default on any channel.
    """
    if (user.categories or user.choices or opt_in) and (
        found := _by_category(user, about, channel, opt_in)
    ):
        return found
    if user.channels.get(channel, True):
        return None
    return Refusal("channel_opt_out", f"the user's choice for {channel}")


def opt_out(user: User, about: NotificationMeta, opt_in: Mapping[str, Category]) -> Refusal | None:
    """The refusal of its category or class, if no channel is left. It can then end as a whole."""
    found = None
    if user.categories or user.choices or opt_in:
        for channel in CHANNEL_NAMES:
            if not (found := _by_category(user, about, channel, opt_in)):
                break
    return found


def refused_channels(
    user: User, about: NotificationMeta, opt_in: Mapping[str, Category]
) -> tuple[ChannelName, ...]:
    return tuple(each for each in CHANNEL_NAMES if refusal(user, about, each, opt_in))


def _by_category(
    user: User, about: NotificationMeta, channel: ChannelName, opt_in: Mapping[str, Category]
) -> Refusal | None:
    """The first rule that speaks decides.

    1. An opt-out from all marketing.
    2. The choice for the category.
    3. An opt-out from all social messages, whose categories are their event types.
    4. The category's default. Opting in to a whole class opts in to none of its categories.
    5. The class's default, unless the user has opted in to the class.
    """
    category, whole = about.category or "", CLASSES.get(about.priority, "")
    if category == "marketing" and about.priority == "transactional":
        return None
    wants_class = chosen(user, whole, channel)
    if wants_class is False and whole == "marketing":
        return _by_choice("marketing_opt_out", user, whole, channel)
    if (wants := chosen(user, category, channel)) is not None:
        return None if wants else _by_choice("category_opt_out", user, category, channel)
    if wants_class is False:
        return _by_choice("category_opt_out", user, whole, channel)
    for name in (category,) if wants_class else (category, whole):
        if name in opt_in and not opt_in[name].is_on(channel):
            scope = name if opt_in[name].default is False else f"{name} by {channel}"
            return Refusal("not_opted_in", f"the default for {scope}")
    return None


def _by_choice(why: Why, user: User, category: str, channel: ChannelName) -> Refusal:
    own = user.choices.get(category)
    scope = f"{category} by {channel}" if own and channel in own.channels else category
    return Refusal(why, f"the user's choice for {scope}")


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
