"""`Cluster` on the in-memory broker, through a network that delays, loses and refuses calls."""

import asyncio
from contextlib import asynccontextmanager, suppress
from functools import partial

from agents.runtime.futures import together
from agents.runtime.kafka.cluster import EARLIEST, Fetched, Member
from agents.runtime.kafka.errors import BROKER_ERRORS, Refused, retry_until_ready
from tests.simulation.broker import OFFSET_OUT_OF_RANGE

_NOT_LEADER = 6
_HEARTBEAT_S = 0.3


class Network:
    """Between one worker and the broker."""

    def __init__(self, broker, dice, group, session_timeout_s):
        self.broker, self.group, self.session_timeout_s = broker, group, session_timeout_s
        self.latency_s = 0.002
        self.failure_rate = 0
        self.mutes_heartbeats = False
        self.calls = 0
        self._dice = dice

    @asynccontextmanager
    async def connect(self):
        cluster = MemoryCluster(self)
        try:
            await self.call(lambda: None)
            yield cluster
        finally:
            cluster.is_open = False

    async def call(self, operation, *arguments):
        """Run it on the broker. If it returns a future, the reply waits for that."""
        loop, dice = asyncio.get_running_loop(), self._dice
        later = partial(loop.call_later, context=self.broker.context)
        reply, there_s, fate = loop.create_future(), self._delay_s(), None
        self.calls += 1
        if self.failure_rate and dice.random() < self.failure_rate:
            fate = dice.choice(["refused", "request lost", "reply lost", "request late"])
            error = Refused(_NOT_LEADER, "a call") if fate == "refused" else ConnectionResetError()
            later(there_s * 2, _settle, reply, None, error)
            there_s += dice.uniform(0, 1) * (fate == "request late")

        def answer(result, error=None):
            if not fate:
                later(self._delay_s(), _settle, reply, result, error)

        def arrive():
            try:
                result = operation(*arguments)
            except BROKER_ERRORS as error:
                return answer(None, error)
            if isinstance(result, asyncio.Future):
                return result.add_done_callback(
                    lambda f: answer(None, f.exception()) if f.exception() else answer(f.result())
                )
            return answer(result)

        if fate not in ("refused", "request lost"):
            later(there_s, arrive)
        return await reply

    def _delay_s(self):
        return self.latency_s * (0.5 + self._dice.random())


def _settle(reply, result, error):
    if not reply.done():
        reply.set_exception(error) if error else reply.set_result(result)


class MemoryCluster:
    id, brokers = "memory", 1

    def __init__(self, network):
        self.network, self.broker, self.call = network, network.broker, network.call
        self.is_open = True

    async def describe(self, topics, *, skip_denied=False):
        return await self.call(self.broker.describe, list(topics))

    async def rights(self, topics):
        return {}

    async def create_topics(self, plans, *, dry_run=False):
        return await self.call(self.broker.create_topics, plans)

    async def configs(self, topics):
        return await self.call(self.broker.describe_configs, topics)

    async def configure(self, topic, overrides):
        await self.call(self.broker.configs.update, {topic: dict(overrides)})

    async def offsets(self, tps, which, *, committed=False):
        def offset_of(log):
            return 0 if which == EARLIEST else log.read(0)[1] if committed else log.end

        return await self.call(lambda: {tp: offset_of(self.broker.logs[tp]) for tp in tps})

    async def epoch_ends(self, epochs):
        logs = self.broker.logs
        return await self.call(lambda: {tp: logs[tp].epoch_end(at) for tp, at in epochs.items()})

    async def committed(self, group, tps, *, stable):
        return await retry_until_ready(lambda: self.call(self.broker.committed, group, tps, stable))

    async def publish(self, records):
        return await self.call(self.broker.publish, records)

    async def read(self, spans):
        for tp, span in spans.items():
            offset = span.start
            while offset < span.stop:
                batches, after = await self.call(self.broker.logs[tp].read, offset)
                wanted, offset = range(offset, span.stop), min(after, span.stop)
                yield tp, [r for batch in batches for r in batch if r.offset in wanted], offset

    def by_leader(self, rows):
        return {0: dict(rows)} if rows else {}

    def fetch_session(self, broker, connection):
        return _FetchSession(self)

    async def transactions(self, name, group, timeout_ms):
        epoch = await self.call(self.broker.init_producer, name)
        return _Transactions(self, (name, epoch, timeout_ms / 1000))

    def group_client(self, listener):
        return _GroupClient(self.network, listener)


class _Transactions:
    def __init__(self, cluster, producer):
        self._call, self._broker, self._producer = cluster.call, cluster.broker, producer

    async def commit(self, member, records, offsets, formats):
        records = {tp: list(own) for tp, own in records.items()}
        _, ends = await together(
            [
                self._call(self._broker.send_offsets, self._producer, member, offsets),
                self._call(self._broker.send_records, self._producer, records),
            ]
        )
        await self._end()
        return ends

    async def _end(self):
        await self._call(self._broker.commit, self._producer)


class _FetchSession:
    def __init__(self, cluster):
        self._cluster, self._logs = cluster, cluster.broker.logs
        self._epochs, self._changed, self._on_change = {}, {}, None

    async def fetch(self, offsets, wait_ms):
        return await self._cluster.call(self._poll, offsets, wait_ms)

    def _poll(self, offsets, wait_ms):
        loop = asyncio.get_running_loop()
        for tp in sorted(offsets.keys() - self._epochs.keys()):
            self._epochs[tp], self._changed[tp] = len(self._logs[tp].epoch_starts) - 1, None
            self._logs[tp].watchers.append(partial(self._note_change, tp))

        def answer():
            self._on_change = None
            timer.cancel()
            try:
                changed = [tp for tp in self._changed if tp in offsets]
                reply.set_result([self._read(tp, offsets[tp]) for tp in changed])
            except Refused as error:
                reply.set_exception(error)

        def answer_soon():
            self._on_change = None
            timer.cancel()
            loop.call_soon(answer)

        reply, timer = loop.create_future(), loop.call_later(wait_ms / 1000, answer)
        self._on_change = answer_soon
        if not self._changed.keys().isdisjoint(offsets):
            answer()
        return reply

    def _read(self, tp, offset):
        log = self._logs[tp]
        if self._epochs[tp] != len(log.epoch_starts) - 1:
            raise Refused(_NOT_LEADER, tp)
        if offset > log.end:
            raise Refused(OFFSET_OUT_OF_RANGE, tp)
        del self._changed[tp]
        batches, after = log.read(offset)
        return Fetched(tp, batches, len(batches), max(after, offset), log.end, self._epochs[tp])

    def _note_change(self, tp):
        self._changed[tp] = None
        if self._on_change:
            self._on_change()
        return self._cluster.is_open


class _GroupClient:
    def __init__(self, network, listener):
        self._network, self._listener = network, listener
        self._call, self._coordinator = network.call, network.broker.coordinator
        self._member, self._must_join = Member(network.group, -1, ""), asyncio.Event()

    async def run(self):
        await together([self._join_forever(), self._beat_forever()])

    def rejoin(self):
        self._must_join.set()

    async def leave(self):
        with suppress(*BROKER_ERRORS):
            await self._call(self._coordinator.leave, self._member.id)

    async def _join_forever(self):
        listener, network = self._listener, self._network
        while True:
            await listener.on_revoked()
            about = listener.protocol, listener.metadata(), network.session_timeout_s
            name, generation, members = await self._call(
                self._coordinator.join, self._member.id, *about
            )
            self._member = Member(network.group, generation, name)
            self._must_join.clear()
            assigned = members and {m: own[0] for m, own in listener.assign(members).items()}
            with suppress(Refused):
                own = await self._call(self._coordinator.sync, name, generation, assigned)
                listener.on_assigned(self._member, own)
                await self._must_join.wait()

    async def _beat_forever(self):
        while not await asyncio.sleep(_HEARTBEAT_S):
            if (member := self._member).id and not self._network.mutes_heartbeats:
                try:
                    await self._call(self._coordinator.heartbeat, member.id, member.generation)
                except Refused:
                    if member is self._member:
                        self.rejoin()
