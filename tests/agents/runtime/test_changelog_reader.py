import asyncio
import json
from types import SimpleNamespace

import pytest

from agents.runtime.changelog_reader import is_usable, survey
from agents.runtime.kafka.cluster import EARLIEST
from agents.runtime.layout import Layout
from schemas.ids import new_id
from schemas.layouts import LayoutRecord
from schemas.topics import NOTIFICATION_STATUS, past_of
from tables.history import HISTORY
from tables.store import MemoryStore, PlainRecord, Position, prefix_end
from tables.table import TOMBSTONE_LIFE_MS

LONG_AFTER = TOMBSTONE_LIFE_MS + 1


@pytest.mark.parametrize(
    ("position", "now_ms", "usable"),
    [
        (Position(50, 0), 1, True),
        (None, 1, False),
        (Position(5, 0), 1, False),  # The log has been cut since.
        (Position(200, 0), 1, False),  # It is ahead of the log, so of some other one.
        (Position(50, 0), LONG_AFTER, False),  # It may have missed a deletion.
        (Position(99, 0), LONG_AFTER, True),  # Nothing has happened but its own commit marker.
    ],
)
def test_a_stale_or_foreign_copy_is_not_built_on(position, now_ms, usable):
    assert is_usable(position, 10, 100, now_ms) is usable


@pytest.mark.parametrize("per_run", [1, 2, 4, 100])
def test_a_history_is_made_of_its_past_and_then_its_own_topic_through_any_restart(per_run):
    about = {"notificationId": new_id(0, 0), "userId": "ana", "idempotencyKey": None, "reason": ""}

    def log(*names):
        events = (json.dumps(about | {"eventId": name}).encode() for name in names)
        return [PlainRecord(offset, 0, b"ana", event) for offset, event in enumerate(events)]

    logs = {"past": log("a", "b", "c"), "status": log("of the old layout", "d", "e")}
    names = {NOTIFICATION_STATUS: "status", past_of(NOTIFICATION_STATUS): "past"}
    layout = Layout(1, names, {}, LayoutRecord(1, 1, {NOTIFICATION_STATUS.name: [1]}))
    store, applied = MemoryStore(), 0

    async def offsets(tps, which):
        return {tp: 0 if which == EARLIEST else len(logs[tp.topic]) for tp in tps}

    cluster, disk = SimpleNamespace(offsets=offsets), SimpleNamespace(store=lambda *_: store)
    while (replica := asyncio.run(survey(cluster, layout, disk, [HISTORY], [0]))[0]).lag:
        assert replica.usable == bool(applied) and not replica.has_reached(3)
        for _ in range(min(per_run, replica.lag)):
            past = replica.unread_past
            record = logs["past"][past.start] if past else logs["status"][replica.offset]
            replica.apply([record], record.offset + 1)
            applied += 1
    held = [json.loads(value)["eventId"] for _, value in store.scan(b"", prefix_end(b""), 10)]
    assert (held, applied) == (list("abcde"), 5)
