"""Decides whether a notification's step goes now, waits or ends.

Each step goes through all the rules, and again after a wait, since any answer may change.
A `chance` is a random number from 0 to 1, as `random` returns.
"""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple, Protocol

from agents.delivery import retry
from agents.routing import hours
from agents.routing.recipients import is_direct
from agents.users import consent, profiles
from schemas.deliveries import NotificationMeta
from schemas.documents import Category
from schemas.requests import Request
from schemas.settings import DeliverySettings
from schemas.status import Status, Why
from schemas.steps import CALENDAR_PERIODS, Period, Step
from schemas.templates import Template
from schemas.times import MINUTE_MS, epoch_ms
from tables.notifications import Pace, PendingNotification, Turn
from tables.users import User

# A turn may be days away, and the throttle may be lifted or changed long before.
THROTTLE_RECHECK_MS = 5 * MINUTE_MS


class End(NamedTuple):
    status: Status
    why: Why
    detail: str | None = None


class Defer(NamedTuple):
    due_ms: int
    why: Why


class JoinDigest(NamedTuple):
    period: Period


class Controls(Protocol):
    """What operators have ordered, and which categories are opt-in."""

    @property
    def actions(self) -> Collection[str]: ...
    @property
    def opt_in(self) -> Mapping[str, Category]: ...
    @property
    def unreadable_categories(self) -> Collection[str]: ...
    def cannot_read_category(self, about: NotificationMeta) -> bool: ...
    def cancels(self, about: NotificationMeta) -> bool: ...
    def pauses(self, about: NotificationMeta) -> bool: ...


def deadline_start_ms(pending: PendingNotification, now_ms: int) -> int:
    """After a wait that someone chose, the deadline runs from the end of that wait."""
    return min(pending.due_ms or now_ms, now_ms)


def decide(
    pending: PendingNotification,
    request: Request,
    template: Template,
    step: Step,
    user: User,
    settings: DeliverySettings,
    now_ms: int,
    controls: Controls,
    random: Callable[[], float],
) -> End | Defer | JoinDigest | None:
    """The first rule that applies. None lets it go on, to its campaign's rate and its channels."""
    about, digest = pending.about, None
    if step.digest and not (pending.digested or pending.attachments):
        digest = _digest(step.digest, about, request, template, user)
    is_undecided = controls.unreadable_categories and awaits_category(
        about, request, template, controls
    )
    if pending.group:  # Its row is shown whatever they say, and its sender applies the rest.
        return _recheck(about, "template_unreadable", now_ms, random()) if is_undecided else digest
    if controls.actions and controls.cancels(about):
        return End("cancelled", "cancelled_by_operator")
    if 0 < pending.expires_ms <= now_ms:
        return End("expired", "ttl_passed")
    if not pending.expires_ms and now_ms >= pending.start_ms + settings.deadline:
        return End("failed", "deadline_passed")
    if request.schedule_at and (schedule_ms := epoch_ms(request.schedule_at)) > now_ms:
        return Defer(schedule_ms, "scheduled")
    if controls.actions and controls.pauses(about):
        return _recheck(about, "paused", now_ms, random())
    if is_undecided:
        return _recheck(about, "template_unreadable", now_ms, random())
    if request.audience:
        return None
    opt_in = controls.opt_in
    if (user.categories or opt_in) and (why := opt_out(about, request, template, user, opt_in)):
        return End("suppressed", *why)
    if digest and digest.period in CALENDAR_PERIODS:
        return digest  # Waiting out the night first would miss the morning's.
    if user.quiet and about.priority != "transactional":
        due_ms = after_quiet_hours(user, settings, now_ms, random())
        return Defer(due_ms, "quiet_hours") if due_ms > now_ms else digest
    return digest


def _recheck(about: NotificationMeta, why: Why, now_ms: int, chance: float) -> Defer:
    """For an obstacle with no known end."""
    waited_ms = now_ms - about.submitted_ms
    return Defer(now_ms + retry.recheck_ms(about.priority, waited_ms, chance), why)


def awaits_category(
    about: NotificationMeta, request: Request, template: Template, controls: Controls
) -> bool:
    """Whether its consent may depend on a default that this release cannot read."""
    return controls.cannot_read_category(about) and not is_exempt(about, request, template)


def _digest(
    default: Period, about: NotificationMeta, request: Request, template: Template, user: User
) -> JoinDigest | None:
    """The reader's choice replaces the template's, except where they could not opt out either."""
    choice = None
    if not is_exempt(about, request, template):
        choice = consent.digest_choice(user, about.category)
        if not choice and about.priority == "social":
            choice = consent.digest_choice(user, "engagement")
    period = Period(str(choice)) if choice else default
    return None if period == "off" else JoinDigest(period)


def opt_out(
    about: NotificationMeta,
    request: Request,
    template: Template,
    user: User,
    opt_in: Mapping[str, Category],
) -> consent.Refusal | None:
    """The user's opt-out from its category or class, unless it is exempt from that."""
    why = consent.opt_out(user, about, opt_in)
    return None if why and is_exempt(about, request, template) else why


def is_exempt(about: NotificationMeta, request: Request, template: Template) -> bool:
    """Whether it goes out whatever the user has opted out of."""
    direct = is_direct(request.to)
    return consent.overrides_opt_outs(about, required=template.required, direct=direct)


def after_quiet_hours(user: User, settings: DeliverySettings, at_ms: int, chance: float) -> int:
    """When to send what is due at `at_ms`, which is that same time outside the quiet hours."""
    if user.quiet:
        zone = profiles.zone_of(user) or settings.default_timezone
        opening = hours.next_opening((hours.outside_quiet_hours(user.quiet, zone),), at_ms)
        if opening and opening.from_ms > at_ms:
            return hours.spread(opening.from_ms, at_ms, chance)
    return at_ms


def take_turn(
    pace: Pace | None, rate: float, ordered_ms: int, partition: int, partitions: int, now_ms: int
) -> tuple[Turn, Pace]:
    """The next place under a campaign's rate. Each partition spaces out its own share."""
    gap_ms = 1000 * partitions / rate
    # The partitions start in turn, or the first second would hold one from each.
    first_ms = now_ms + gap_ms * partition / partitions
    turn_ms = max(pace.next_ms, now_ms) if pace and pace.ordered_ms == ordered_ms else first_ms
    return Turn(int(turn_ms), ordered_ms), Pace(turn_ms + gap_ms, ordered_ms)


def wait_for_turn(turn: Turn, now_ms: int, chance: float) -> Defer | None:
    if turn.at_ms <= now_ms:
        return None
    recheck_ms = now_ms + int(THROTTLE_RECHECK_MS * (1 + chance) / 2)
    return Defer(min(turn.at_ms, recheck_ms), "campaign_rate")
