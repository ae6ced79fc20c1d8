"""Folds engagement events into their groups, and emits each group's updates."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence, Set
from functools import cache, partial
from operator import attrgetter

import msgspec

from agents.aggregation import summary, windows
from agents.aggregation.windows import Policy
from agents.audiences.start import fan_out
from agents.controls import Controls
from agents.runtime.agent import EVERYWHERE, Agent
from agents.runtime.batch import Batch
from agents.status.metrics import Metrics
from agents.users.erasure import scrub
from schemas.audiences import FAN_OUT
from schemas.engagement import (
    Aggregated,
    Engagement,
    EngagementDecoder,
    Reason,
    Window,
    aggregation_key,
    record_keys,
)
from schemas.errors import Invalid, NotFound
from schemas.settings import AggregationSettings
from schemas.stored import pack
from schemas.times import DAY_MS, MINUTE_MS, epoch_ms
from schemas.topics import AGGREGATED_NOTIFICATIONS, ENGAGEMENT_EVENTS, Topic
from tables.groups import (
    DELETING,
    WINDOWS,
    ActorStore,
    Deletion,
    Group,
    GroupTables,
    entity_prefix,
    group_key,
    group_keys,
)

Emit = Callable[[Group, Reason | None], Aggregated | None]

_GROUPS_AT_ONCE = 200
_DELETED_AT_ONCE = 2000
_event_type = attrgetter("event_type")
_read_deletion_timer = msgspec.msgpack.Decoder(tuple[bytes, bytes]).decode


class Aggregate(Agent[Engagement]):
    source = ENGAGEMENT_EVENTS
    timers = WINDOWS
    outputs: Sequence[Topic] = (AGGREGATED_NOTIFICATIONS,)
    batch_size = 5000

    def __init__(
        self,
        settings: AggregationSettings,
        controls: Controls | None = None,
        metrics: Metrics | None = None,
        deadline_ms: int = DAY_MS,
        *,
        has_audiences: bool = False,
    ) -> None:
        """News that reached Kafka more than `deadline_ms` ago is marked as late."""
        if has_audiences:
            self.outputs = (*self.outputs, FAN_OUT)
        self._controls = controls or Controls()
        self._erased = self._controls.erased
        self._deadline_ms = deadline_ms
        self._metrics = metrics or Metrics()
        self._life_ms = settings.life
        self._policy = cache(partial(Policy.of, settings))
        self.stored = GroupTables(settings.life)
        self._decoder = EngagementDecoder(settings.event_types)
        self.tables = (self.stored.groups, self.stored.people, self.stored.deletions)

    def decode_all(self, values: list[bytes], /) -> list[Engagement]:
        return self._decoder.decode_all(values)

    def keys_of(self, items: list[Engagement]) -> list[str]:
        keys = record_keys(items)
        # An entity's groups are spread by type and by user, so every partition hears of its end.
        for index in [i for i, event in enumerate(items) if event.action == "delete_entity"]:
            keys[index] = EVERYWHERE
        return keys

    def on_records(self, batch: Batch, items: list[Engagement]) -> None:
        emit, is_ignored = self.emitter(batch), self._is_from_before_erasure
        has_erasures = bool(self._erased or self._controls.returned)
        keys, events = group_keys(items), defaultdict[bytes, list[Engagement]](list)
        for key, event in zip(keys, items, strict=True):
            if event.action == "delete_entity":  # Even if whoever deleted it has been erased.
                entity = entity_prefix(key)
                batch.put(self.stored.deletions, entity, Deletion(batch.now_ms + self._life_ms))
                self._delete(batch, entity, b"", emit)
            elif event.target_audience:
                if FAN_OUT not in self.outputs:
                    raise Invalid("needs delivery.enabled, which keeps members", "target_audience")
                fan_out(batch, event.target_audience, self._decoder.plain(event))
            elif event.actor_id != event.target_user_id and not (
                has_erasures and is_ignored(event)
            ):
                events[key].append(event)
        arrivals_ms, cutoff_ms, late = batch.arrivals_ms(), batch.now_ms - self._deadline_ms, set()
        if min(arrivals_ms) <= cutoff_ms:
            arrivals = zip(keys, arrivals_ms, strict=True)
            late = set(keys) - {key for key, at_ms in arrivals if at_ms > cutoff_ms}
        for some in _few_at_a_time(list(events)):
            for key in self._fold(batch, {key: events[key] for key in some}, late, emit):
                events.pop(key, None)
        busy = {aggregation_key(own[0]): len(own) for own in sorted(events.values(), key=len)[-3:]}
        by_type = Counter(map(_event_type, items))
        batch.after_commit(partial(self._metrics.count_engagement, by_type, busy, batch.now_ms))

    def on_timers(self, batch: Batch, keys: list[bytes]) -> None:
        emit = self.emitter(batch)
        for timer in [key for key in keys if key[:1] == DELETING]:
            self._delete(batch, *_read_deletion_timer(timer[1:]), emit)
        for some in _few_at_a_time(keys):
            self._close(batch, some, emit)

    def window(self, batch: Batch, key: str) -> Window:
        return summary.window(self._find(batch, key), ActorStore(batch, self.stored.people))

    def flush(self, batch: Batch, key: str) -> Aggregated | None:
        """Emit what the group's window holds, if anything, without waiting for its end."""
        group = self._find(batch, key)
        reason = windows.flush(group, Reason.MANUAL, batch.now_ms)
        if reason:
            batch.put(self.stored.groups, group_key(key), group)
        return self.emitter(batch)(group, reason)

    def _fold(
        self, batch: Batch, events: dict[bytes, list[Engagement]], late: Set[bytes], emit: Emit
    ) -> list[bytes]:
        """Returns the keys of the groups whose entity is gone."""
        actor_store, now_ms = ActorStore(batch, self.stored.people), batch.now_ms
        groups = batch.load(self.stored.groups, events)
        suspects = events.keys() if self._is_deleting(batch) else events.keys() - groups.keys()
        for key in (unwanted := self._deleted(batch, suspects)):
            del events[key]
            groups.pop(key, None)
        actor_store.gather(
            [(group, events[key]) for key, group in groups.items() if group.overflow]
        )
        for key, own in events.items():
            policy, group = self._policy(own[0].event_type), groups.get(key)
            if group is None:
                group = groups[key] = windows.new_group(own[0], 0, policy, now_ms)
            elif windows.has_ended(group, policy, now_ms):
                emit(group, windows.close_window(group, policy, now_ms))
                group = groups[key] = windows.new_group(own[0], group.version, policy, now_ms)
            if late or group.late:
                group.late = key in late and (group.late or not group.news)
            was_open = group.closes_ms
            windows.fold(group, own, policy, now_ms, emit)
            if group.closes_ms != was_open and group.closes_ms:
                batch.wake(WINDOWS, group.closes_ms, key)
        actor_store.spill(groups.values())
        batch.put_all(self.stored.groups, groups)
        return unwanted

    def _close(self, batch: Batch, keys: list[bytes], emit: Emit) -> None:
        loaded = batch.load(self.stored.groups, keys)
        due = {key: group for key, group in loaded.items() if 0 < group.closes_ms <= batch.now_ms}
        for key in self._deleted(batch, due.keys()) if self._is_deleting(batch) else ():
            del due[key]
        for key, group in due.items():
            group.late |= batch.now_ms - group.closes_ms >= self._deadline_ms
            emit(group, windows.close_window(group, self._policy(group.event_type), batch.now_ms))
            if group.closes_ms:
                batch.wake(WINDOWS, group.closes_ms, key)
        batch.put_all(self.stored.groups, due)

    def _find(self, batch: Batch, key: str) -> Group:
        group = batch.get(self.stored.groups, group_key(key))
        if not group or windows.has_ended(group, self._policy(group.event_type), batch.now_ms):
            raise NotFound("no such group", "aggregation_key")
        return group

    def _is_from_before_erasure(self, event: Engagement) -> bool:
        predates, at_ms = self._controls.predates_erasure, epoch_ms(event.timestamp)
        return predates(event.actor_id, at_ms) or predates(event.target_user_id, at_ms)

    def _delete(self, batch: Batch, entity: bytes, start: bytes, emit: Emit) -> None:
        """Withdraw as many of the entity's groups as fit in a slice, and set a timer for more."""
        for number, (key, group) in enumerate(batch.scan(self.stored.groups, entity, start)):
            if number == _DELETED_AT_ONCE:
                batch.put(self.stored.deletions, DELETING, Deletion(batch.now_ms + MINUTE_MS))
                timer = DELETING + pack((entity, key.removeprefix(entity)))
                return batch.wake(WINDOWS, batch.now_ms, timer)
            emit(group, windows.withdraw(group, batch.now_ms))
            batch.delete(self.stored.groups, key)
        return None

    def _is_deleting(self, batch: Batch) -> bool:
        """Whether a group that is stored may belong to an entity that is gone."""
        unfinished = batch.get(self.stored.deletions, DELETING)
        return bool(unfinished and unfinished.until_ms > batch.now_ms)

    def _deleted(self, batch: Batch, keys: Set[bytes]) -> list[bytes]:
        """Those of the groups whose entity is gone."""
        if not batch.keys(self.stored.deletions, b"", 1):  # One read, in place of one for each.
            return []
        entities = list(map(entity_prefix, keys))
        found = batch.load(self.stored.deletions, entities)
        gone = {entity for entity, deletion in found.items() if deletion.until_ms > batch.now_ms}
        return [key for key, entity in zip(keys, entities, strict=True) if entity in gone]

    def emitter(self, batch: Batch) -> Emit:
        """A function that emits a group as it stands, if it is given a reason to."""
        actor_store, reasons = ActorStore(batch, self.stored.people), list[Reason]()
        batch.after_commit(partial(self._metrics.outputs.update, reasons))

        def emit(group: Group, reason: Reason | None) -> Aggregated | None:
            if reason is None:
                return None
            template = self._policy(group.event_type).template
            output = summary.notification(group, reason, template, actor_store, self._erased)
            if self._erased:  # The sweep may not have reached this group yet.
                output.data_by = scrub(output.params, output.actors, output.data_by, self._erased)
                output.reason = reason if output.params.count else Reason.WITHDRAWN
            if group.late:
                output.late = True
            if group.brand:
                output.brand = group.brand
            batch.send(AGGREGATED_NOTIFICATIONS, group.target_user_id, output)
            reasons.append(reason)
            return output

        return emit


def _few_at_a_time(keys: list[bytes]) -> Iterator[list[bytes]]:
    """So that each group is still in the processor's cache when it is written back."""
    return (keys[at : at + _GROUPS_AT_ONCE] for at in range(0, len(keys), _GROUPS_AT_ONCE))
