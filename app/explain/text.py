"""Explanations, laid out for a terminal."""

from collections.abc import Iterable, Iterator
from textwrap import fill

from app.explain.lookup import Finding
from app.explain.stories import Fact, Step, Story, moment
from app.words import plain

_WIDTH = 100


def story_text(story: Story) -> str:
    summary = story.summary
    lines = [f"Notification {summary.notification_id}: {summary.status}", *_outcomes(story), ""]
    lines += [*_facts(story.facts), "", "Timeline"]
    for step in story.timeline:
        lines.append(_step(f"  {moment(step.at)}  ", step))
    return "\n".join([*lines, *_advice([story])])


def finding_text(finding: Finding) -> str:
    lines = [plain(f"{finding.kind} {finding.name}"), *_facts(finding.facts)]
    if finding.remark:
        lines.append(_wrapped("  ", finding.remark))
    for story in finding.stories:
        summary = story.summary
        when = moment(summary.submitted_at or summary.updated_at)
        whom = "" if finding.kind == "User" else f" to {summary.user_id}"
        subject = summary.template_id or "no template"  # As for a badge's update.
        heading = f"{when}  {summary.notification_id}  {subject}{whom}: {summary.status}"
        lines += ["", plain(heading), *_outcomes(story)]
    if finding.older:
        lines += ["", "There are older notifications. A higher --limit shows them."]
    return "\n".join([*lines, *_advice(finding.stories)])


def _outcomes(story: Story) -> list[str]:
    return [_step("  ", step) for step in story.outcomes]


def _step(lead: str, step: Step) -> str:
    notes = f" ({'; '.join(step.notes)})" if step.notes else ""
    return _wrapped(f"{lead}{step.channel:7}{step.status:11}", step.sentence + notes)


def _facts(facts: list[Fact]) -> Iterator[str]:
    width = max((len(fact.name) for fact in facts), default=0) + 2
    return (_wrapped(f"  {fact.name:{width}}", fact.value) for fact in facts)


def _advice(stories: Iterable[Story]) -> list[str]:
    advice = dict.fromkeys(each for story in stories for each in story.advice)
    return ["", "What can be done", *(_wrapped("  - ", each) for each in advice)] if advice else []


def _wrapped(lead: str, text: str) -> str:
    return fill(
        plain(text),
        _WIDTH,
        initial_indent=lead,
        subsequent_indent=" " * len(lead),
        break_long_words=False,
        break_on_hyphens=False,
    )
