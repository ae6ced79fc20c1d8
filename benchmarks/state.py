"""Reads of a table that fits RocksDB's cache, and of one ten times the cache's size."""

import random
import time
from contextlib import closing
from itertools import batched

import psutil

from benchmarks.lab import MIB, Figure
from tables.groups import Person
from tables.rocks import BLOCK_CACHE_BYTES, Disk
from tables.store import Position
from tables.table import Table

_ENTRY_BYTES = 120
_READS, _AT_ONCE = 200_000, 200
_TABLE = Table("people", Person)


def state(lab):
    """One run, on the store alone. The files are in the system's page cache."""
    dice, entries = random.Random(lab.seeds[0]), lab.size(BLOCK_CACHE_BYTES // _ENTRY_BYTES)
    (small, _), (large, memory) = (_read(lab.path(), n, dice) for n in (entries // 2, 10 * entries))
    name = "state of ten times the cache"
    yield Figure(f"{name}: a read", large, "µs")
    yield Figure(f"{name}: reads", small / large, "× state that fits", 0.33)
    yield Figure(f"{name}: memory outside the cache", memory, "MiB", at_most=16)


def _read(path, entries, dice):
    """The CPU time of a read, half of them for absent keys, and the memory that opening takes."""
    salt, value = dice.getrandbits(60) | 1, dice.randbytes(_ENTRY_BYTES - 24)

    def keys(numbers):
        return [(number * salt % 2**61).to_bytes(8) * 3 for number in numbers]

    with closing(Disk(path)) as disk:
        store = disk.store(_TABLE, 0)
        for numbers in batched(range(entries), 50_000, strict=False):
            store.write(dict.fromkeys(keys(numbers), value), Position(0, 0))
    with closing(Disk(path)) as disk:
        store = disk.store(_TABLE, 0)
        while psutil.Process().cpu_percent(0.3) > 10:  # It is compacting.
            pass
        for _ in range(2):  # The first fills the cache.
            wanted = [dice.randrange(2 * entries) for _ in range(_READS)]
            batches = [keys(some) for some in batched(wanted, _AT_ONCE, strict=True)]
            began = time.process_time()
            found = sum(len(store.get_many(each)) for each in batches)
            took_s = time.process_time() - began
        assert found >= 0.99 * sum(number < entries for number in wanted)
        outside = store._db.property_int_value("rocksdb.estimate-table-readers-mem")
    return took_s / _READS * 1e6, outside / MIB
