"""A worker's machine: its disk, its network, and one process of the real runtime after another."""

import asyncio
from collections import defaultdict

from agents.delivery.receipt_writer import ReceiptWriter
from agents.runtime.futures import together
from agents.runtime.kafka.publisher import Publisher
from agents.runtime.supervisor import Supervisor
from agents.topology import Topology
from tables.store import MemoryStore
from tests.simulation.loop import Process


class _Store(MemoryStore):
    def __init__(self, journal, partition):
        super().__init__()
        self._journal, self._partition = journal, partition

    def write(self, changes, position):
        self._journal.append((self._partition, "write", (dict(changes), position)))
        super().write(changes, position)

    def wipe(self):
        self._journal.append((self._partition, "wipe", ()))
        super().wipe()


class MemoryDisk:
    """Stands in for both the `Disk` and its `StateDirectory`."""

    tables = None

    def __init__(self, worker_id):
        self.worker_id = worker_id
        self._stores, self._journals = defaultdict(dict), defaultdict(list)

    def store(self, table, partition):
        return self._store(table.name, partition)

    def _store(self, name, partition):
        if partition not in (stores := self._stores[name]):
            stores[partition] = _Store(self._journals[name], partition)
        return stores[partition]

    def after_crash(self, dice):
        """RocksDB has no log of its own here, so each table may lose its latest writes."""
        disk = MemoryDisk(self.worker_id)
        for name, journal in sorted(self._journals.items()):
            kept = dice.choice([len(journal), dice.randint(0, len(journal))])
            for partition, method, arguments in journal[:kept]:
                getattr(disk._store(name, partition), method)(*arguments)
        return disk

    def _nothing_to_do(self, *arguments):
        return []

    check_cluster = enter_generation = adopt = _nothing_to_do
    discard = discard_corrupted = compact_if_due = close = _nothing_to_do


class Machine:
    def __init__(self, name, settings, network, providers, dice):
        self.network, self.processes, self.running = network, [], None
        self._url, self._settings, self._providers = f"http://{name}", settings, providers
        self._dice = dice
        self.wipe()

    def wipe(self):
        self._disk = MemoryDisk(f"{self._dice.getrandbits(32):x}")

    def start(self):
        self.processes.append(process := Process())
        self.running = process.start(self._work(self._settings))

    def kill(self):
        self.processes[-1].freeze()
        self._disk = self._disk.after_crash(self._dice)

    async def stop(self):
        self.running.cancel()
        await asyncio.wait([self.running])

    async def _work(self, settings):
        """What `app/worker.py` does, without HTTP and Faust."""
        connect, disk = self.network.connect, self._disk
        writer = ReceiptWriter(Publisher(settings, connect=connect))
        agents = Topology(settings, self._providers, writer, "https://belfry.test")
        self.faults = agents.group.faults
        runtime = Supervisor(
            settings, agents.agents, agents.group, self._url, connect, disk, lambda *_: disk
        )

        async def consume(agent):
            async for piece in runtime.slices(agent):
                piece.process()

        consuming = asyncio.create_task(together(map(consume, agents.agents)))
        try:
            await runtime.run()
        finally:
            consuming.cancel()
            agents.provider_router.close()
            await writer.drain(5)
