"""How far behind a worker is."""

from dataclasses import dataclass, field

from agents.runtime.session import Session


@dataclass
class Backlog:
    """One agent's, over all of this worker's partitions."""

    lag: int = 0
    """Offsets that it has yet to read, and deliveries in its backlog."""
    held: int = 0
    """The part of `lag` that waits for a provider or a paused agent, and not for CPU."""
    timer_lateness_ms: int = 0
    """How overdue its earliest timer is, leaving out those that are held in the same way."""


@dataclass
class Gauges:
    commits: int
    recoveries: int
    """Times that a broker error made it drop its uncommitted work."""
    active: list[int] = field(default_factory=list)
    standby: list[int] = field(default_factory=list)
    restoring: int = 0
    """Changelog records that its active partitions still need."""
    backlogs: dict[str, Backlog] = field(default_factory=dict)
    """By the default name of the agent's topic."""


def measure(session: Session | None, commits: int, recoveries: int, now_ms: int) -> Gauges:
    if not session:
        return Gauges(commits, recoveries)
    tasks = session.generation.assignment.tasks
    gauges = Gauges(
        commits + session.commits, recoveries, tasks.active, tasks.standby, session.restoring
    )
    for (agent, _), job in session.jobs.items():
        backlog = gauges.backlogs.setdefault(agent.source.name, Backlog())
        stored = job.task.partition.read(agent.backlog_size, now_ms) if job.task.restored else 0
        backlog.lag += job.lag + stored
        backlog.held += stored
        if job.task.paused_until_ms or agent.is_held():
            backlog.held += job.lag
        elif job.task.restored and job.task.next_due_ms:
            late_ms = now_ms - job.task.next_due_ms
            backlog.timer_lateness_ms = max(backlog.timer_lateness_ms, late_ms)
    return gauges
