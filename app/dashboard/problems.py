"""Decides whether anything is wrong, and says what to do about it. Commands are in backticks."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from agents.runtime.faults import EVENT_S, Fault
from agents.status.census import PROVIDER_TROUBLE
from app.dashboard.cluster import Cluster
from app.dashboard.figures import amount, duration
from app.dashboard.letters import LetterSample
from app.dashboard.overview import Overview
from app.explain.reasons import meaning
from app.words import counted
from schemas.controls import Switch
from schemas.times import DAY_MS, MINUTE_MS, SECOND_MS, rfc3339

# As in the alert rules.
_FAILING_SHARE = 0.05
_URGENT_LAG, _BULK_LAG = 5000, 100_000
_LATE_MS = MINUTE_MS

_FEWEST_FAILURES = 5
_RECENT_MS = 5 * MINUTE_MS
_FAULTS_SHOWN = 5
_FAULT_ADVICE = {
    "kafka_failing": (
        "Check the brokers and the network: `belfry doctor` tests both. "
        "Until it is back, messages wait, and cannot be counted."
    ),
    "kafka_slow": "Look at the brokers, their quotas and the network.",
    "topic_refused": "`belfry doctor` says what the topic lacks.",
    "agent_paused": "Mend what it names, or roll the release back.",
    "clock_skew": "Check NTP on the worker and on the brokers.",
    "settings_differ": "Finish the rollout.",
    "records_skipped": "Have the producer send them again.",
    "state_rebuilt": "Check the worker's disk.",
}

Tone = Literal["bad", "warn", "info"]


class Problem(NamedTuple):
    tone: Tone
    what: str
    advice: str = ""
    switch: Switch | None = None
    """The one that resuming would lift."""
    detail: str = ""


def problems(
    cluster: Cluster,
    view: Overview,
    switches: Iterable[Switch],
    sample: LetterSample | None,
    now_ms: int,
) -> list[Problem]:
    """The worst first. Among equals, causes come before their effects."""
    found = [
        *_faults(cluster),
        *_workers(cluster, now_ms),
        *_switches(switches, now_ms),
        *_held(view, now_ms),
        *_providers(view),
        *_lag(view),
        *_letters(sample, now_ms),
    ]
    return sorted(found, key=lambda each: ("bad", "warn", "info").index(each.tone))


def _faults(cluster: Cluster) -> Iterator[Problem]:
    urls: dict[str, list[str]] = {}
    faults: dict[str, Fault] = {}
    for worker in cluster.workers:
        for fault in worker.faults:
            faults[fault.cause] = fault
            urls.setdefault(fault.cause, []).append(worker.url)
    worst_first = sorted(faults.values(), key=lambda fault: not _is_grave(fault))
    for fault in worst_first[:_FAULTS_SHOWN]:
        own = urls[fault.cause]
        where = "" if len(own) == len(cluster.workers) else f"{', '.join(own)}: "
        what, detail = fault.cause, ""
        if fault.kind == "kafka_failing":  # Its cause is in the client library's words.
            what, detail = "Kafka is not answering.", fault.cause
        tone: Tone = "bad" if _is_grave(fault) else "warn"
        yield Problem(tone, where + what, _FAULT_ADVICE.get(fault.kind, ""), detail=detail)
    if more := len(worst_first[_FAULTS_SHOWN:]):
        yield Problem(
            "warn", f"{counted(more, 'more fault')}.", "`/v1/stats` and the log list all."
        )


def _is_grave(fault: Fault) -> bool:
    return fault.blocks_codes or fault.kind == "kafka_failing"


def _workers(cluster: Cluster, now_ms: int) -> Iterator[Problem]:
    for worker in cluster.workers:
        if (why := worker.why_not_ready) and not any(map(_is_grave, worker.faults)):
            what = f"The worker at {worker.url} cannot send. {why.rstrip('.')}."
            yield Problem("bad", what, "If that lasts, run `belfry doctor` and read its log.")
    for url in cluster.unreachable:
        advice = "Its partitions wait until it answers, or the group drops it. Read its log."
        yield Problem("bad", f"The worker at {url} does not answer.", advice)
    gone = cluster.gone
    for run in cluster.runs:
        age_ms = max(now_ms - run.at_ms, SECOND_MS)
        ago, is_news = _ago(age_ms), age_ms < EVENT_S * SECOND_MS
        subject = f"The worker at {run.url}"
        was_restarted = any(
            e.url == run.url and e.started_ms > run.started_ms for e in cluster.runs
        )
        if run in gone and not run.has_stopped:
            advice = "The others take over its partitions. Read its log, and start it again."
            yield Problem("bad", f"{subject} is gone. It was last heard from {ago} ago.", advice)
        elif run in gone and is_news:
            advice = "The others take over its partitions. Start it again, unless that was meant."
            yield Problem("warn", f"{subject} was stopped {ago} ago.", advice)
        elif was_restarted and is_news and not run.has_stopped:
            yield Problem("warn", f"{subject} crashed {ago} ago, and restarted.", "Read its log.")


def _switches(switches: Iterable[Switch], now_ms: int) -> Iterator[Problem]:
    for switch in switches:
        age_ms, subject = now_ms - switch.at_ms, f"The {switch.target} {switch.name}"
        if switch.action == "pause":
            advice = "Its messages wait until it is resumed."
            yield Problem("warn", f"{subject} was paused {_ago(age_ms)} ago.", advice, switch)
        elif switch.action == "throttle":
            what = f"{subject} is throttled to {amount(switch.rate_per_second or 0)} a second."
            yield Problem("info", what, switch=switch)
        elif age_ms < DAY_MS:  # A cancellation stays for good, and is news only for a day.
            yield Problem("info", f"{subject} was cancelled {_ago(age_ms)} ago.")


def _held(view: Overview, now_ms: int) -> Iterator[Problem]:
    for each in view.held_by_cause:
        how_many = "About " * each.is_estimate + counted(each.count, f"{each.priority} message")
        what = f"{how_many} {'is' if each.count == 1 else 'are'} held"
        sentence, advice = meaning("deferred", each.reason)
        if each.reason in PROVIDER_TROUBLE:
            what += f" for {' or '.join(each.providers) or 'a provider'}"
            sentence = ""
            advice = (
                "Check the provider's status and credentials: `belfry doctor` tests them. "
                "The messages are tried again until they expire."
            )
        if each.last_error:
            sentence += f" The last error was {each.last_error[2]}."
        what += f", the oldest for {_ago(now_ms - each.since_ms)}. {sentence.strip()}"
        if each.reason in PROVIDER_TROUBLE and view.are_paused(each.providers):
            advice = "Resume the provider to send them."
        yield Problem("bad" if each.priority == "transactional" else "warn", what.strip(), advice)


def _providers(view: Overview) -> Iterator[Problem]:
    blamed = {name for each in view.held_by_cause for name in each.providers}
    for provider in view.providers:
        if provider.state in ("open", "half_open") and provider.name not in blamed:
            advice = "Check its status and credentials: `belfry doctor` tests them."
            yield Problem("warn", f"The provider {provider.name} has been failing.", advice)
    for channel in dict.fromkeys(flow.channel for flow in view.flows):
        own = [flow.outcomes for flow in view.flows if flow.channel == channel]
        failed, sent = (sum(each[name].total for each in own) for name in ("failed", "sent"))
        if failed >= _FEWEST_FAILURES and failed > _FAILING_SHARE * (failed + sent):
            what = f"{counted(failed, f'{channel} message'.strip())} failed in five minutes."
            yield Problem("warn", what, "The dead letters give the causes.")


def _lag(view: Overview) -> Iterator[Problem]:
    for queue in view.queues:
        is_urgent, runnable = queue.topic.endswith("-transactional"), queue.lag - queue.held
        if runnable > (_URGENT_LAG if is_urgent else _BULK_LAG):
            what = f"{amount(runnable)} records are unread in {queue.topic}."
            yield Problem("bad" if is_urgent else "warn", what, "If that grows, add workers.")
        elif queue.timer_lateness_ms > _LATE_MS:
            what = f"The timers of {queue.topic} are {_ago(queue.timer_lateness_ms)} late."
            yield Problem("warn", what, "Add workers.")
        elif queue.held and (waits_for := view.resting_providers_of(queue)):
            # The end of each transaction takes an offset too.
            what = f"Up to {amount(queue.held)} records in {queue.topic} wait for {waits_for}."
            yield Problem("warn", what, "They go on when the provider takes messages again.")


def _letters(sample: LetterSample | None, now_ms: int) -> Iterator[Problem]:
    since = rfc3339(now_ms - _RECENT_MS)
    if recent := sum(letter.at > since for letter in sample.latest) if sample else 0:
        at_least = "At least " * (bool(sample and sample.unread_offsets))
        what = f"{at_least}{counted(recent, 'dead letter')} came in five minutes."
        yield Problem("warn", what, "See the dead letters, mend the cause, and replay them.")


def _ago(age_ms: int) -> str:
    return duration(max(1, round(age_ms / SECOND_MS)))
