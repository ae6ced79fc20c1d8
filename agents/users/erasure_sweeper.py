"""Takes erased people out of everyone else's groups and inbox rows.

Nothing is indexed by actor, since that would double the writes of every like. Instead each
partition is swept in the background, once for all the erasures that are waiting.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice

import msgspec

from agents.aggregation import windows
from agents.aggregation.agent import Aggregate
from agents.aggregation.counting import discount
from agents.controls import TemplateUnreadable, erasure_key
from agents.inbox.rows import Inbox
from agents.routing.groups import render_row
from agents.runtime.batch import Batch
from agents.templates import RenderError
from agents.unit_of_work import BULK_TABLES, DeliveryAgent, Dependencies, UnitOfWork
from agents.users import updates
from agents.users.erasure import MARKER_LIFE_MS, erasure_marker, names_any, scrub
from schemas.engagement import Params
from schemas.ids import hash_in_key
from schemas.messages import Erasure
from schemas.stored import unpacker
from schemas.topics import AGGREGATED_NOTIFICATIONS, CONTROLS, ERASURES
from tables.erasures import (
    AWAITED,
    DEPARTED,
    REQUESTED,
    SWEEP,
    SWEEP_TIMERS,
    SWEEPS,
    THEN_USER,
    Departed,
    Phase,
    Requested,
    Sweep,
)
from tables.groups import decode_person, split_person_key
from tables.history import ID_IN_USE
from tables.inbox import ROWS
from tables.users import NOBODY, USERS

ENTRIES_PER_SLICE = 2000
_BETWEEN_SLICES_MS = 20
_ANSWERING = b"answering"


class ErasureSweeper(DeliveryAgent[Erasure]):
    source = ERASURES
    timers = SWEEP_TIMERS
    outputs = (*DeliveryAgent.outputs, AGGREGATED_NOTIFICATIONS, CONTROLS, ERASURES)
    decode_all = staticmethod(unpacker(Erasure))

    def __init__(
        self,
        dependencies: Dependencies,
        aggregate: Aggregate,
        on_erased: Sequence[Callable[[str], None]],
    ) -> None:
        super().__init__(dependencies)
        self._aggregate = aggregate
        self._on_erased = on_erased
        own = (SWEEPS, REQUESTED, DEPARTED, AWAITED)
        self.tables = (USERS, *BULK_TABLES, aggregate.stored.groups, aggregate.stored.people, *own)

    def on_records(self, batch: Batch, items: list[Erasure]) -> None:
        sweep = batch.get(SWEEPS, SWEEP) or Sweep()
        with UnitOfWork(self.dependencies, batch) as uow:
            for erasure in items:
                if erasure.kind == "done":
                    self._count_answer(uow, erasure)
                else:
                    request = Requested(erasure.marker, erasure.user_key)
                    batch.put(REQUESTED, sweep.requests.to_bytes(8), request)
                    sweep.requests += 1
                    if (awaited := batch.get(AWAITED, erasure.user_key)) and awaited.has_inbox:
                        updates.erase_bulk_tables(uow, awaited.user_id)
                        awaited.has_inbox = False
                        batch.put(AWAITED, erasure.user_key, awaited)
        if not sweep.due_ms and sweep.requests > sweep.covers:
            sweep.due_ms = batch.now_ms
            batch.wake(SWEEP_TIMERS, sweep.due_ms, SWEEP)
        batch.put(SWEEPS, SWEEP, sweep)

    def on_timers(self, batch: Batch, keys: list[bytes]) -> None:
        for timer in set(keys) - {SWEEP}:
            marker_key, _, user_key = timer.partition(THEN_USER)
            user = batch.get(USERS, user_key) or NOBODY
            if batch.now_ms >= user.erased_ms + MARKER_LIFE_MS:  # Or it was erased again since.
                batch.write(CONTROLS, 0, marker_key, None)
        sweep = batch.get(SWEEPS, SWEEP)
        if not (sweep and 0 < sweep.due_ms <= batch.now_ms):
            return
        self._advance(batch, sweep)
        is_idle = sweep.phase == "resting" and sweep.covers == sweep.requests
        sweep.due_ms = 0 if is_idle else batch.now_ms + _BETWEEN_SLICES_MS
        if sweep.due_ms:
            batch.wake(SWEEP_TIMERS, sweep.due_ms, SWEEP)
        batch.put(SWEEPS, SWEEP, sweep)

    def _advance(self, batch: Batch, sweep: Sweep) -> None:
        """Do one slice. The cursor is empty at the start and at the end of each phase."""
        cursor = sweep.cursor
        following: Phase
        match sweep.phase:
            case "resting":
                # Until this worker has the markers, new events could name them behind the sweep.
                start = max(0, sweep.requests - ENTRIES_PER_SLICE).to_bytes(8)
                newest = batch.scan(REQUESTED, b"", start)
                erased = self.dependencies.controls.erased
                if all(request.marker in erased for _, request in newest):
                    sweep.phase, sweep.covers = "people", sweep.requests
                return
            case "people":
                sweep.cursor, following = self._sweep_people(batch, cursor), "groups"
            case "groups":
                sweep.cursor, following = self._sweep_groups(batch, sweep), "rows"
            case "rows":
                sweep.cursor, following = self._sweep_rows(batch, cursor), "answering"
            case "answering":
                sweep.cursor, following = self._answer(batch, cursor, sweep.covers), "resting"
        if not sweep.cursor:
            sweep.phase = following

    def _sweep_people(self, batch: Batch, cursor: bytes) -> bytes:
        """Move the erased to `DEPARTED`, since a person's key does not lead to their group."""
        table, erased = self._aggregate.stored.people, self.dependencies.controls.erased
        page, cursor = batch.page(table, cursor, ENTRIES_PER_SLICE)
        for key, person in page:
            if erasure_marker(actor_id := split_person_key(key)[1]) in erased:
                person.name = person.data = None
                batch.put(DEPARTED, key, Departed({actor_id: person}))
                batch.delete(table, key)
        return cursor

    def _sweep_groups(self, batch: Batch, sweep: Sweep) -> bytes:
        """Discount the erased from each group. One that has lost many may take several slices."""
        table, erased = self._aggregate.stored.groups, self.dependencies.controls.erased
        page, cursor = batch.page(table, sweep.cursor, ENTRIES_PER_SLICE)
        emit, room = self._aggregate.emitter(batch), ENTRIES_PER_SLICE
        for key, group in page:
            if erasure_marker(group.target_user_id) in erased:
                batch.delete(table, key)
                continue
            departed = []
            if group.overflow:
                start = sweep.departed_cursor if key == sweep.cursor else b""
                departed = list(islice(batch.scan(DEPARTED, group.overflow, start), room))
            gone = {name: each for _, some in departed for name, each in some.people.items()}
            inline = [each for each in group.people if erasure_marker(each) in erased]
            for actor_id in inline:
                gone[actor_id] = decode_person(group.people.pop(actor_id))
                if group.overflow:  # An older copy there must not be discounted as well.
                    batch.delete(self._aggregate.stored.people, group.overflow + actor_id.encode())
                    batch.delete(DEPARTED, group.overflow + actor_id.encode())
            if gone:
                for actor_id, person in gone.items():
                    discount(group, actor_id, person)
                emit(group, windows.correct(group, batch.now_ms))
                batch.put(table, key, group)
            if not (room := room - len(departed)):
                sweep.departed_cursor = departed[-1][0].removeprefix(group.overflow) + b"\0"
                return key
        sweep.departed_cursor = b""
        return cursor

    def _sweep_rows(self, batch: Batch, cursor: bytes) -> bytes:
        """For the rows whose groups have ended, and so can send no correction."""
        page, cursor = batch.page(ROWS, cursor, ENTRIES_PER_SLICE)
        with UnitOfWork(self.dependencies, batch) as uow:
            for key, row in page:
                if not names_any(row.actors, row.data_by, uow.controls.erased):
                    continue
                params = msgspec.json.decode(row.params, type=Params)
                actors = row.actors
                data_by = scrub(params, actors, row.data_by, uow.controls.erased)
                # If it cannot be rendered, it is left with no content, which names nobody.
                with suppress(RenderError, TemplateUnreadable):
                    user = uow.user(row.user_id) or NOBODY
                    render_row(uow, row, params, actors, data_by, user, may_use_built_in=True)
                Inbox(uow, row.user_id).revise(row)
                if batch.is_out_of_time:
                    return key + b"\0"
        return cursor

    def _answer(self, batch: Batch, cursor: bytes, covers: int) -> bytes:
        """Clear away the departed, and then tell each request's user."""
        if cursor != _ANSWERING:
            page, cursor = batch.page(DEPARTED, cursor, ENTRIES_PER_SLICE)
            for key, _ in page:
                batch.delete(DEPARTED, key)
            return cursor or _ANSWERING
        waiting = islice(batch.scan(REQUESTED, b""), ENTRIES_PER_SLICE)
        served = [(key, request) for key, request in waiting if int.from_bytes(key) < covers]
        for key, request in served:
            batch.delete(REQUESTED, key)
            done = Erasure("done", request.marker, request.user_key)
            batch.post(ERASURES, hash_in_key(request.user_key), done)
        return _ANSWERING if len(served) == ENTRIES_PER_SLICE else b""

    def _count_answer(self, uow: UnitOfWork, erasure: Erasure) -> None:
        batch = uow.batch
        if not (awaited := batch.get(AWAITED, erasure.user_key)):
            return
        awaited.partitions -= 1
        if awaited.partitions:
            batch.put(AWAITED, erasure.user_key, awaited)
            return
        batch.delete(AWAITED, erasure.user_key)
        timer = erasure_key(erasure.marker) + THEN_USER + erasure.user_key
        batch.wake(SWEEP_TIMERS, uow.now_ms + MARKER_LIFE_MS, timer)
        if is_in_use := not (uow.user(awaited.user_id) or NOBODY).erased:
            updates.readmit(uow, awaited.user_id)
        uow.report_erasure(awaited.user_id, "erased", ID_IN_USE if is_in_use else None)
        for erase in self._on_erased:
            batch.after_commit(partial(erase, awaited.user_id))
