"""A Kafka broker's logs, transactions and offsets, in memory. `client.py` is its `Cluster`."""

import asyncio
from contextvars import Context
from dataclasses import dataclass, field
from itertools import count

from agents.runtime.kafka import errors
from agents.runtime.kafka.cluster import TopicConfig, TopicInfo, TopicPartition
from agents.runtime.kafka.errors import Refused
from schemas import times
from tables.store import PlainRecord
from tests.simulation.coordinator import Coordinator

OFFSET_OUT_OF_RANGE, PRODUCER_FENCED, UNSTABLE_OFFSET_COMMIT = 1, 47, 88
_DEFAULTS = {"cleanup.policy": "delete", "max.message.bytes": "1048588", "retention.ms": "-1"}


class Batch(list):
    """Its transaction is None once it is committed, and an aborted one has no records."""

    def __init__(self, base_offset, records, transaction=None):
        super().__init__(records)
        self.base_offset, self.next_offset = base_offset, base_offset + max(1, len(self))
        self.transaction = transaction


class Log:
    def __init__(self):
        self.batches, self.end, self.watchers = [], 0, []
        self.epoch_starts = [0]

    def append(self, records, transaction=None):
        at_ms = times.now_ms()
        rows = [PlainRecord(self.end + n, at_ms, *row[:2]) for n, row in enumerate(records)]
        self.batches.append(batch := Batch(self.end, rows, transaction))
        self.end = batch.next_offset
        self.watchers = [notify for notify in self.watchers if notify()]
        return batch

    def read(self, offset):
        """The committed batches from `offset` on, and the offset of the first open transaction."""
        start, found = len(self.batches), []
        while start and self.batches[start - 1].next_offset > offset:
            start -= 1
        for batch in self.batches[start:]:
            if batch.transaction:
                return found, batch.base_offset
            if batch:
                found.append(batch)
        return found, self.end

    def truncate(self, offset):
        """As the election of a leader that had only the records before `offset` would."""
        self.batches = [batch for batch in self.batches if batch.next_offset <= offset]
        self.end = self.batches[-1].next_offset if self.batches else 0
        self.epoch_starts.append(self.end)

    def epoch_end(self, epoch):
        return [*self.epoch_starts, self.end][epoch + 1]


@dataclass(eq=False)
class Transaction:
    timeout: asyncio.Handle
    batches: dict = field(default_factory=dict)
    offsets: dict = field(default_factory=dict)


class Broker:
    def __init__(self):
        self.context = Context()
        """Its work belongs to no worker's process, and so goes on while one is frozen."""
        self.coordinator = Coordinator(self.context)
        self.topics, self.configs, self.logs = {}, {}, {}
        self.defaults = dict(_DEFAULTS)
        self._offsets, self._epochs, self._open = {}, {}, {}
        self._ids = count()

    def create_topics(self, plans):
        return {plan.name: (self._create(*plan), None) for plan in plans}

    def _create(self, name, partitions, replicas, config):
        if name in self.topics:
            return errors.TOPIC_EXISTS
        if replicas > 1:
            return errors.INVALID_REPLICATION_FACTOR
        self.topics[name], self.configs[name] = TopicInfo(f"{next(self._ids)}", partitions), config
        self.logs |= {TopicPartition(name, number): Log() for number in range(partitions)}
        return 0

    def describe(self, names):
        return {name: self.topics[name] for name in names if name in self.topics}

    def describe_configs(self, names):
        return {n: TopicConfig(self.defaults | self.configs[n], self.configs[n], 1) for n in names}

    def publish(self, records):
        for tp, own in records.items():
            self.logs[tp].append(own)
        return times.now_ms()

    def committed(self, group, tps, stable):
        keys = [(group, tp) for tp in tps]
        if stable and any(each.offsets.keys() & keys for each in self._open.values()):
            raise Refused(UNSTABLE_OFFSET_COMMIT, group)
        return {key[1]: self._offsets.get(key, (-1, "")) for key in keys}

    # A producer is its transactional id, its epoch and its timeout in seconds.

    def init_producer(self, name):
        self._end(name, is_committed=False)
        self._epochs[name] = self._epochs.get(name, -1) + 1
        return self._epochs[name]

    def send_offsets(self, producer, member, offsets):
        transaction = self._transaction(*producer)
        self.coordinator.check(member)
        transaction.offsets |= {(member.group, tp): each for tp, each in offsets.items()}

    def send_records(self, producer, records):
        transaction = self._transaction(*producer)
        transaction.batches = {
            self.logs[tp]: self.logs[tp].append(own, transaction) for tp, own in records.items()
        }
        return {tp: self.logs[tp].end for tp in records}

    def commit(self, producer):
        self._transaction(*producer)
        self._end(producer[0], is_committed=True)

    def _transaction(self, name, epoch, timeout_s):
        if epoch != self._epochs[name]:
            raise Refused(PRODUCER_FENCED, name)
        if name not in self._open:
            later = asyncio.get_running_loop().call_later
            self._open[name] = Transaction(later(timeout_s, self.init_producer, name))
        return self._open[name]

    def _end(self, name, is_committed):
        if transaction := self._open.pop(name, None):
            transaction.timeout.cancel()
            self._offsets |= transaction.offsets if is_committed else {}
            for log, batch in transaction.batches.items():
                batch.transaction = None
                if not is_committed:
                    batch.clear()
                log.append([])  # The marker.
