"""Replays an engagement log through the aggregation agent, on the log's own clock."""

import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager

import msgspec
from msgspec.structs import replace

from agents.aggregation.agent import Aggregate
from agents.runtime.simulator import Simulator
from app.alert_counts import AlertCounter
from schemas.engagement import Aggregated, Engagement, Reason, aggregation_key
from schemas.errors import BelfryError
from schemas.settings import AggregationSettings
from schemas.times import Duration, epoch_ms
from schemas.topics import AGGREGATED_NOTIFICATIONS, DEAD_LETTERS, ENGAGEMENT_EVENTS

TimedEvent = tuple[int, bytes]


class Log:
    """Events in time order, and in the file's order on a tie. It can be read many times."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self.left_out = database.execute("DELETE FROM events WHERE group_key IS NULL").rowcount
        """The events for an audience, whose members a log does not name."""
        totals = database.execute("SELECT count(*), count(DISTINCT group_key) FROM events")
        self.events, self.groups = totals.fetchone()

    def __iter__(self) -> Iterator[TimedEvent]:
        return self._database.execute("SELECT at_ms, raw FROM events ORDER BY at_ms, rowid")


@contextmanager
def sorted_log(events: Iterable[tuple[Engagement, bytes]]) -> Iterator[Log]:
    rows = ((epoch_ms(event.timestamp), _group_key(event), raw) for event, raw in events)
    # A database with no name is a temporary file, so a log need not fit in memory.
    with closing(sqlite3.connect("")) as database:
        try:
            database.execute("CREATE TABLE events (at_ms INTEGER, group_key TEXT, raw BLOB)")
            database.executemany("INSERT INTO events VALUES (?, ?, ?)", rows)
            yield Log(database)
        except sqlite3.OperationalError as error:
            problem = f"Cannot sort the log in a temporary file ({error})."
            raise BelfryError(f"{problem} Set TMPDIR to a folder with more room.") from None


def _group_key(event: Engagement) -> str | None:
    is_for_audience = event.target_audience and event.action != "delete_entity"
    return None if is_for_audience else aggregation_key(event)


def with_window(settings: AggregationSettings, window: Duration) -> AggregationSettings:
    """The same settings, with this window for every type of event."""
    types = {name: replace(own, window=None) for name, own in settings.types.items()}
    return replace(settings, window=window, types=types)


def replay(
    log: Iterable[TimedEvent], settings: AggregationSettings, counters: Sequence[AlertCounter] = ()
) -> Counter[Reason]:
    """How many notifications the log causes for each reason, until its last window closes."""
    simulator = Simulator([Aggregate(settings)])
    decode = msgspec.json.Decoder(Aggregated).decode
    reasons: Counter[Reason] = Counter()

    def count_outputs() -> None:
        for raw in simulator.take(AGGREGATED_NOTIFICATIONS):
            update = decode(raw)
            reasons[update.reason] += 1
            for counter in counters:
                counter.add(update)
        for letter in simulator.take(DEAD_LETTERS):
            raise BelfryError(f"The agent could not process an event: {letter.decode()}")

    for at_ms, raw in log:
        simulator.advance_to(at_ms)
        simulator.publish(ENGAGEMENT_EVENTS, raw)
        count_outputs()
    while (due_ms := simulator.next_timer_ms) is not None:
        simulator.advance_to(due_ms)
        count_outputs()
    count_outputs()
    return reasons
