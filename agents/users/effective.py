"""Each category as a user should see it on a settings page, with what would now be sent."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from msgspec import Struct

from agents.templates import CompiledTemplate, locales
from agents.users import consent
from schemas.content import ChannelName, Priority
from schemas.deliveries import NotificationMeta
from schemas.documents import Category
from schemas.preferences import category_name
from schemas.settings import EventTypeSettings
from schemas.status import Why
from tables.users import User


class EffectiveCategory(Struct, rename="camel"):
    id: str
    label: str
    channels: dict[ChannelName, bool]
    """Those that it is sent on, and whether a message would go now."""
    digest: str | None
    """The user's choice. Null leaves it to the templates."""
    required: bool
    """Every message in it is sent whatever the user chooses."""
    priority: Priority | None
    """Null while no template has this category."""
    reasons: dict[ChannelName, Why]
    """For each channel that is off, the reason that a message's status would give."""


@dataclass
class Usage:
    """What is sent in one category."""

    priorities: set[Priority] = field(default_factory=set)
    """Of the messages that a user may turn off."""
    channels: set[ChannelName] = field(default_factory=set)
    has_required: bool = False
    is_built_in: bool = True
    """Whether only the built-in template has it, so that it may never be sent at all."""


def usage_of(
    templates: Iterable[CompiledTemplate], by_event_type: Mapping[str, str]
) -> dict[str, Usage]:
    """By category. `by_event_type` has the id of each event type's template."""
    found: dict[str, Usage] = {}
    for compiled in templates:
        template = compiled.template
        event_types = [name for name, used in by_event_type.items() if used == compiled.id]
        # A group's category is its event type, whatever its template says.
        for name in event_types or [template.category]:
            priority = "social" if event_types else template.priority
            for covering in filter(None, (category_name(name), consent.CLASSES.get(priority))):
                usage = found.setdefault(covering, Usage())
                usage.is_built_in &= compiled.id == EventTypeSettings().template
                usage.channels.update(compiled.channels_with_content)
                if template.required and priority == "transactional":
                    usage.has_required = True
                else:
                    usage.priorities.add(priority)
    return found


def categories_of(
    user: User,
    declared: Mapping[str, Category],
    opt_in: Mapping[str, Category],
    used: Mapping[str, Usage],
    channels: Collection[ChannelName],
    wanted_locales: Iterable[str],
) -> list[EffectiveCategory]:
    """Those that are declared or in use. `channels` are those that can be sent on here."""
    found, wanted = [], tuple(wanted_locales)
    # A shop that has declared its categories should not be shown as having likes and follows.
    names = {name for name, usage in used.items() if not (declared and usage.is_built_in)}
    names |= used.keys() & (user.categories.keys() | user.choices.keys())
    for name in sorted(names | declared.keys()):
        usage = used.get(name) or Usage(channels=set(channels))
        own = [each for each in channels if each in usage.channels]
        is_required = usage.has_required and not usage.priorities
        # Where templates of several classes share a category, the strictest is shown.
        priority = min(usage.priorities, default="transactional" if is_required else None)
        about = NotificationMeta("", "", 0, category=name, priority=priority)
        reasons = {} if is_required else _reasons(user, about, own, opt_in)
        digest = consent.digest_choice(user, name)
        if not digest and priority == "social":
            digest = consent.digest_choice(user, "engagement")
        found.append(
            EffectiveCategory(
                name,
                label_of(name, declared.get(name), *wanted),
                {each: each not in reasons for each in own},
                str(digest) if digest else None,
                is_required,
                priority,
                reasons,
            )
        )
    return found


def label_of(name: str, category: Category | None, *wanted_locales: str) -> str:
    """In the first of the locales that it has. With no label, `order_updates` is Order updates."""
    if not (category and category.label):
        return name.replace("_", " ").replace("-", " ").capitalize()
    if isinstance(category.label, str):
        return category.label
    labels = {locales.normalise(tag): text for tag, text in category.label.items()}
    return labels[locales.choose(labels, *wanted_locales)]


def _reasons(
    user: User,
    about: NotificationMeta,
    channels: list[ChannelName],
    opt_in: Mapping[str, Category],
) -> dict[ChannelName, Why]:
    reasons: dict[ChannelName, Why] = {}
    for channel in channels:
        if refusal := consent.refusal(user, about, channel, opt_in):
            reasons[channel] = refusal.why
        elif about.priority == "marketing" and channel in user.unsubscribed:
            reasons[channel] = "address_unsubscribed"
    return reasons
