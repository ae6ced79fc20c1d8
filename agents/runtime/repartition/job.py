"""The steps of a repartition, in an order that can be cut short anywhere.

1. Record a new generation as a leftover, and create its topics.
2. Copy everything to them, and read it back.
3. Switch: one transaction holds the layout record and the inputs' offsets.
4. Grow the public topics that need it, copy any late records, and delete the leftovers.

Before step 3 nothing that a worker reads has changed. After it, step 4 can be repeated.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from time import monotonic
from typing import Any, Protocol

from msgspec.structs import replace

from agents.runtime.agent import Agent, tables_of, topics_of
from agents.runtime.batch import NO_HEADERS, Outgoing
from agents.runtime.kafka import admin
from agents.runtime.kafka.checkpoints import checkpoint_key, offset_metadata
from agents.runtime.kafka.client import KafkaCluster
from agents.runtime.kafka.cluster import LATEST, BatchFormats, Member, TopicPartition, TopicPlan
from agents.runtime.kafka.errors import BROKER_ERRORS
from agents.runtime.kafka.internals.transaction import FencedTransactions
from agents.runtime.kafka.layouts import Found, find_layout, grow_outputs
from agents.runtime.kafka.plans import plan, topic_names
from agents.runtime.open_files import files_for_tables
from agents.runtime.repartition.copier import Copier, Spans
from agents.runtime.repartition.generations import delete_generation, plan_generation
from agents.runtime.repartition.rules import Rules
from agents.runtime.repartition.snapshot import Snapshot, until_stopped
from agents.runtime.repartition.writer import Advance, Writer
from schemas import layouts
from schemas.errors import BelfryError
from schemas.layouts import LayoutRecord
from schemas.messages import Checkpoint
from schemas.settings import Settings
from schemas.stored import pack
from schemas.topics import CHECKPOINTS, LAYOUTS, REPLAYS, Topic, past_of
from tables.rocks import Disk

_TRANSACTION_TIMEOUT_MS = 10_000
_REPORT_EVERY_S = 2
# Each entry is written once and read in order, so a worker's caches would be wasted.
_MEMORY_SHARE = 0.125


class Reporter(Protocol):
    def step(self, name: str) -> None: ...
    def progress(self, done: int, most: int) -> None: ...
    def warn(self, text: str) -> None: ...


class Repartition:
    """`agents` are all that any worker may run. Only the topics that exist are moved."""

    _old: Found
    _transactions: FencedTransactions

    def __init__(
        self,
        cluster: KafkaCluster,
        settings: Settings,
        agents: Sequence[Agent[Any]],
        reporter: Reporter,
    ) -> None:
        self._cluster, self._agents, self._reporter = cluster, agents, reporter
        # The setting may already hold the new count.
        self._settings = replace(settings, kafka=replace(settings.kafka, partitions=None))
        self._rules, self._topics = Rules(agents), topics_of(agents)
        self._derived_from = list({t.changelog: None for t in tables_of(agents) if t.derived})
        self._own = [topic for topic in self._topics if topic.has_generations]
        self._snapshot: Snapshot | None = None
        self.is_in_doubt = False
        """Whether the switch may have been committed."""

    async def look(self) -> Found:
        """The layout as it stands. This changes nothing."""
        cluster, settings = self._cluster, self._settings
        if not await cluster.describe([REPLAYS.name_in(settings), LAYOUTS.name_in(settings)]):
            raise BelfryError(
                f"The group {settings.kafka.group} has no topics here, so there is nothing to "
                "move. Check kafka.group and topics.prefix. For a first run, set kafka.partitions."
            )
        self._old = await find_layout(cluster, settings, self._topics, waits=False)
        return self._old

    async def check(self, count: int) -> None:
        """Raise unless the workers have stopped and Kafka would allow it. This changes nothing."""
        if missing := self._rules.missing():
            raise BelfryError(f"There is no rule for moving {', '.join(missing)}.")
        await until_stopped(self._cluster, self._settings)
        plans = list((await self._plans(count)).values())
        await admin.create(self._cluster, self._shared_plans(plans) + plans, dry_run=True)
        await grow_outputs(self._cluster, self._old, count, dry_run=True)

    async def move(self, count: int, scratch: Path) -> None:
        """Steps 1 to 3. `scratch` is an empty directory, for the tables."""
        cluster, before = self._cluster, self._old.layout.record.generation
        self._reporter.step("Creating the new topics")
        shared = self._shared_plans(list((await self._plans(count)).values()))
        await admin.create(cluster, shared)
        await admin.until_served(cluster, {each.name: 1 for each in shared})
        await self._take_over()
        if self._old.layout.record.generation != before:
            raise BelfryError("Another run of this command has just switched. Run it again.")
        await self._finish_last_run()

        plans, record = await self._plans(count), self._old.layout.record
        generation = record.last_generation + 1
        leftovers = [*record.leftovers, generation]
        await self._commit(replace(record, last_generation=generation, leftovers=leftovers))
        try:
            await admin.create(cluster, list(plans.values()))
            await admin.until_served(cluster, {each.name: count for each in plans.values()})
            await self._copy_and_switch({t: each.name for t, each in plans.items()}, count, scratch)
        except (BelfryError, *BROKER_ERRORS):
            if not self.is_in_doubt:
                with suppress(BelfryError, *BROKER_ERRORS):  # The next run would do it.
                    await self._delete_leftovers(replace(record, leftovers=leftovers), generation)
            raise
        finally:
            self._snapshot = None

    async def finish(self) -> None:
        """Step 4. Workers may be running."""
        await self._take_over()
        await self._finish_last_run()

    async def _take_over(self) -> None:
        """Fence any other run, which also ends the transaction of one that was killed."""
        cluster, group = self._cluster, self._settings.kafka.group
        self._transactions = await FencedTransactions.open(
            cluster, f"{group}-repartition", group, _TRANSACTION_TIMEOUT_MS
        )
        self._old = await find_layout(cluster, self._settings, self._topics)

    async def _copy_and_switch(self, names: Mapping[Topic, str], count: int, scratch: Path) -> None:
        cluster, old, rules = self._cluster, self._old.layout, self._rules
        await until_stopped(cluster, self._settings)
        snapshot = Snapshot(cluster, self._settings, self._old, rules)
        await snapshot.take([old.names[a.source] for a in self._agents if a.source.public])
        self._snapshot = snapshot
        for problem in snapshot.problems:
            self._reporter.warn(problem)
        copier = Copier(cluster, rules, writer := Writer(cluster, names), count)

        logs = {table: snapshot.spans(table.changelog) for table in rules.tables}
        open_files = files_for_tables() // len(logs)
        with closing(Disk(scratch, open_files, memory_share=_MEMORY_SHARE)) as disk:
            advance = self._begin("Moving the tables", *logs.values(), *logs.values())
            await copier.copy_tables(disk, logs, old.partitions, advance)

        pasts = {past_of(t): self._past_spans(snapshot, t) for t in self._derived_from}
        advance = self._begin("Copying the history", *pasts.values())
        for past, earlier in pasts.items():
            await copier.copy_past(past, earlier, advance)

        unread = {topic: snapshot.spans(topic) for topic in rules.topics}
        advance = self._begin("Copying what is queued", *unread.values())
        for topic, spans in unread.items():
            await copier.copy_unread(topic, spans, advance)

        await writer.verify(count, self._begin("Checking the copy", most=writer.written))

        advance = self._begin("Switching over")
        moved_until = {t.name: ends for t in rules.topics if (ends := snapshot.ends(t))}
        await self._copy_late(copier, old.record.generation, moved_until, advance)
        record = LayoutRecord(
            generation := old.record.last_generation + 1,
            count,
            {t.name: await self._ends(t, count) for t in self._derived_from if past_of(t) in names},
            generation,
            [*old.record.leftovers, old.record.generation],
            old.record.generation,
            moved_until,
        )
        # A worker refuses a partition that has state and no offset.
        (anchor,) = (await cluster.describe([names[REPLAYS]])).values()
        first = Checkpoint(0, anchor.id, count)
        anchors = {TopicPartition(names[REPLAYS], number): first for number in range(count)}

        async def confirm() -> None:
            # A worker that joins after this waits for the transaction, and sees the new record.
            await snapshot.check()
            self.is_in_doubt = True

        await self._commit(record, snapshot.public_checkpoints(count) | anchors, confirm)

    def _past_spans(self, snapshot: Snapshot, topic: Topic) -> Spans:
        """What earlier generations wrote, and then what this one has."""
        own = {
            tp: range(max(span.start, self._old.layout.resumes_at(topic, tp.partition)), span.stop)
            for tp, span in snapshot.spans(topic).items()
        }
        return snapshot.spans(past_of(topic)) | own

    async def _ends(self, topic: Topic, count: int) -> list[int]:
        name = self._old.layout.names[topic]
        size = min(count, self._old.existing[name].partitions)
        tps = [TopicPartition(name, number) for number in range(size)]
        ends = await self._cluster.offsets(tps, LATEST)
        return [ends[tp] for tp in tps] + [0] * (count - size)

    async def _copy_late(
        self, copier: Copier, generation: int, moved_until: dict[str, list[int]], advance: Advance
    ) -> None:
        """Commands, and workers that are finishing their calls, write to the old topics too."""
        for topic in self._rules.topics:
            name, starts = topic.name_in(self._settings, generation), moved_until.get(topic.name)
            if starts and await self._cluster.describe([name]):
                tps = [TopicPartition(name, number) for number in range(len(starts))]
                ends = await self._cluster.offsets(tps, LATEST, committed=True)
                spans = {tp: range(starts[tp.partition], ends[tp]) for tp in tps}
                await copier.copy_unread(topic, spans, advance)
                moved_until[topic.name] = [ends[tp] for tp in tps]

    async def _finish_last_run(self) -> None:
        cluster, layout = self._cluster, self._old.layout
        if not (record := layout.record).leftovers:
            return
        advance = self._begin("Deleting the topics that are no longer used")
        if record.generation:
            await grow_outputs(cluster, self._old, layout.partitions)
        if record.previous is not None:
            copier = Copier(cluster, self._rules, Writer(cluster, layout.names), layout.partitions)
            await self._copy_late(copier, record.previous, record.moved_until, advance)
            record = replace(record, previous=None, moved_until={})
        await self._delete_leftovers(record, record.last_generation)
        self._old = await find_layout(cluster, self._settings, self._topics)

    async def _delete_leftovers(self, record: LayoutRecord, last_generation: int) -> None:
        topics, left = [*self._own, *map(past_of, self._derived_from)], []
        for each in record.leftovers:
            if refusals := await delete_generation(self._cluster, self._settings, topics, each):
                left.append(each)
                self._reporter.warn(
                    f"{refusals[0].rstrip('.')}. Old topics hold personal data that no erasure "
                    "reaches. Once Kafka allows it, run this again with the present count."
                )
        await self._commit(replace(record, last_generation=last_generation, leftovers=left))

    async def _commit(
        self,
        record: LayoutRecord,
        reached: Mapping[TopicPartition, Checkpoint] = {},
        confirm: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        names = topic_names(self._settings, [LAYOUTS, CHECKPOINTS])
        records: dict[TopicPartition, list[Outgoing]] = {
            TopicPartition(names[LAYOUTS], 0): [(layouts.KEY, pack(record), NO_HEADERS)]
        }
        if reached:
            records[TopicPartition(names[CHECKPOINTS], 0)] = [
                (checkpoint_key(tp), pack(each), NO_HEADERS) for tp, each in reached.items()
            ]
        offsets = {tp: (each.offset, offset_metadata(each)) for tp, each in reached.items()}
        no_member = Member(self._settings.kafka.group, -1, "")
        await self._transactions.commit(no_member, records, offsets, BatchFormats((), {}), confirm)

    async def _plans(self, count: int) -> dict[Topic, TopicPlan]:
        old = self._old
        sources = {t: t for t in self._own} | {past_of(t): t for t in self._derived_from}
        sources = {t: s for t, s in sources.items() if old.layout.names[s] in old.existing}
        generation = old.layout.record.last_generation + 1
        return await plan_generation(self._cluster, self._settings, old, sources, generation, count)

    def _shared_plans(self, others: list[TopicPlan]) -> list[TopicPlan]:
        replicas = others[0].replication_factor
        return [plan(self._settings, topic, 1, replicas) for topic in (LAYOUTS, CHECKPOINTS)]

    def _begin(self, name: str, *spans: Spans, most: int = 0) -> Advance:
        """Report a step. As it advances, it gives up soon after a worker has started."""
        self._reporter.step(name)
        most += sum(len(span) for each in spans for span in each.values())
        done, report_at = 0, monotonic() + _REPORT_EVERY_S

        async def advance(records: int) -> None:
            nonlocal done, report_at
            done += records
            if monotonic() > report_at:
                self._reporter.progress(done, most)
                if self._snapshot:
                    await self._snapshot.check()
                report_at = monotonic() + _REPORT_EVERY_S

        return advance
