"""A template's steps, and the shorthand that stands for them. `docs/steps.md` describes both."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, ClassVar, Literal, NewType

from msgspec import Struct, field
from msgspec.structs import replace

from schemas.content import ChannelName
from schemas.times import DAY_MS, Duration

if TYPE_CHECKING:
    from schemas.templates import Template

MAX_STEPS = 10
MAX_WAIT = Duration(365 * DAY_MS)
CALENDAR_PERIODS = ("daily", "weekly")

Progress = Literal["sent", "delivered", "read"]
"""How far a message has got. Each includes those before it."""

Period = NewType("Period", str)
"""How long a digest gathers: a duration, `daily` or `weekly`. `off` leaves it to the reader."""


class Step(Struct, frozen=True, omit_defaults=True):
    """Sends on its channels, once its wait is over and if its conditions hold."""

    channels: list[ChannelName]
    after: Duration | None = None
    unless: Progress | None = None
    condition: str | None = field(default=None, name="if")
    digest: Period | None = None

    reports_skip: ClassVar[bool] = True


class _Fallback(Step, frozen=True):
    """A channel that is seldom needed, so that a status for each message would only be noise."""

    reports_skip: ClassVar[bool] = False


def parse_period(value: object) -> Period:
    if value in (*CALENDAR_PERIODS, "off"):
        return Period(str(value))
    try:
        length = Duration.parse(value)
    except ValueError:
        expected = "a duration such as 15m or 24h, daily, weekly or off"
        raise ValueError(f"{value!r:.60} is not {expected}") from None
    if length > MAX_WAIT:
        raise ValueError(f"is over the limit of {MAX_WAIT}")
    return Period(str(length))


def expand(template: Template, requested: Sequence[ChannelName] | None = None) -> tuple[Step, ...]:
    """Its steps, with `channels`, `fallback`, `fallback_after` and `digest` written out.

    The `requested` channels replace the shorthand's, and choose among those of written steps.
    """
    if template.steps:
        if not requested:
            return tuple(template.steps)
        # A replay may name channels that the template's steps have since lost.
        return tuple(_narrowed(template.steps, requested)) or (Step(list(requested)),)
    channels, steps = list(dict.fromkeys(requested or template.channels)), []
    if template.priority == "social" and template.digest and "inbox" in channels:
        channels.remove("inbox")  # A group's row never waits.
        steps.append(Step(["inbox"]))
    if channels:
        steps.append(Step(channels[:1] if template.fallback else channels, digest=template.digest))
    if template.fallback:
        steps += [_Fallback([each], template.fallback_after, "sent") for each in channels[1:]]
    return tuple(steps)


def _narrowed(steps: Sequence[Step], requested: Sequence[ChannelName]) -> Iterator[Step]:
    for step in steps:
        if channels := [each for each in step.channels if each in requested]:
            yield replace(step, channels=channels)


def step_problems(template: Template) -> Iterator[tuple[str, str]]:
    """What is wrong with its written steps: each problem, and the field that has it."""
    for name in ("channels", "fallback", "fallback_after", "digest"):
        if getattr(template, name):
            yield "is shorthand for steps, so cannot go with them", name
    if len(template.steps) > MAX_STEPS:
        yield f"has more than the limit of {MAX_STEPS}", "steps"
        return
    for index in range(len(template.steps)):
        for problem, name in _problems(template, template.steps[:index], template.steps[index]):
            yield problem, f"steps.{index + 1}.{name}"


def _problems(template: Template, earlier: Sequence[Step], step: Step) -> Iterator[tuple[str, str]]:
    is_social = template.priority == "social"
    if not step.channels or len(set(step.channels)) < len(step.channels):
        yield "must list at least one channel, and each only once", "channels"
    if length_ms := _wait_ms(step):
        name = "after" if step.after else "digest"
        waited = Duration(sum(map(_wait_ms, earlier)) + length_ms)
        if waited > MAX_WAIT:
            yield f"makes the steps take {waited}, over the limit of {MAX_WAIT}", name
        elif template.ttl and waited >= template.ttl:
            yield f"can never run: it is due after {waited}, and the ttl is {template.ttl}", name
    if step.unless and not earlier:
        yield "needs an earlier step", "unless"
    elif step.unless == "read":
        if not (is_social or any("inbox" in each.channels for each in earlier)):
            yield "needs an earlier step with the inbox, where it can be read", "unless"
        if not (step.after or step.digest):
            yield "needs after or digest, which leave time to read it", "unless"
    if step.digest and any(each.digest for each in earlier):
        yield "is in an earlier step too, and a message joins only one digest", "digest"
    can_wait = earlier or step.after or step.digest or step.condition
    if is_social and "inbox" in step.channels and can_wait:
        problem = "a group's row is always kept up to date, so the inbox belongs in a first step"
        yield f"{problem} with no after, if or digest", "channels"


def _wait_ms(step: Step) -> int:
    """How long it holds back the first message of a digest, as far as the template says."""
    is_duration = step.digest and step.digest not in (*CALENDAR_PERIODS, "off")
    return (step.after or 0) + (Duration.parse(step.digest) if is_duration else 0)
