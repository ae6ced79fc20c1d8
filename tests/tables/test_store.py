"""One contract, on the store in memory and on the one on disk."""

import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from schemas.errors import Unavailable
from schemas.stored import Stored
from schemas.times import DAY_MS
from tables.rocks import Disk
from tables.store import MemoryStore, Overlay, Position, prefix_end
from tables.table import StorageError, Table

TABLE, EXPIRING = Table("plain", Stored), Table("expiring", Stored, retention_ms=60_000)
KEYS = st.lists(st.sampled_from([b"\0", b"a", b"\xff"]), min_size=1, max_size=3).map(b"".join)
CHANGES = st.dictionaries(KEYS, st.none() | st.binary(min_size=1, max_size=2))


@pytest.fixture(params=["memory", TABLE, EXPIRING], ids=["memory", "disk", "disk with a TTL"])
def store(request, tmp_path):
    disk = Disk(tmp_path)
    if request.param != "memory":
        for neighbour in (0, 2):
            disk.store(request.param, neighbour).write({b"a": b"not ours"}, Position(9, 9))
    yield MemoryStore() if request.param == "memory" else disk.store(request.param, 1)
    disk.close()


@settings(max_examples=60)
@given(written=CHANGES, layers=st.lists(CHANGES, max_size=3), start=KEYS, limit=st.integers(1, 5))
def test_reads_through_an_overlay_agree_with_a_dict(store, written, layers, start, limit):
    store.wipe()
    assert store.position() is None
    store.write(written, Position(3, 4))
    assert store.position() == (3, 4)
    overlay, model = Overlay(store), dict(written)
    for layer in [{}, *layers]:
        overlay.changes.update(layer)
        model |= layer
        alive = {key: value for key, value in model.items() if value}
        assert overlay.get_many([*model, b"absent"]) == alive
        onward = sorted(item for item in alive.items() if item[0] >= start)
        assert overlay.scan(start, prefix_end(b""), limit) == onward[:limit]
        under = [item for item in onward if item[0].startswith(start)]
        assert overlay.scan(start, prefix_end(start), limit) == under[:limit]


def test_a_closed_disk_opens_as_it_was(tmp_path):
    disk = Disk(tmp_path)
    disk.store(TABLE, 0).write({b"k": b"v"}, Position(1, 2))
    disk.close()
    store = disk.store(TABLE, 0)
    assert (store.get_many([b"k"]), store.position()) == ({b"k": b"v"}, (1, 2))
    disk.close()


@pytest.mark.parametrize("table", [TABLE, EXPIRING], ids=lambda table: table.name)
def test_compacting_a_reopened_disk_loses_nothing(tmp_path, table):
    disk, written = Disk(tmp_path), {}
    for restart in range(3):
        changes = {b"key %d" % restart: b"\x01" * 20}
        disk.store(table, 0).write(changes, Position(restart, 0))
        written |= changes
        disk.close()
    store = disk.store(table, 0)
    store._db.compact_range(None, None)
    assert store.get_many(list(written)) == written
    disk.close()


def test_a_reopened_disk_is_set_up_as_a_new_one(tmp_path):
    def options():
        disk.store(EXPIRING, 0)
        disk.close()
        return max((tmp_path / EXPIRING.name).glob("OPTIONS-*")).read_text()

    disk = Disk(tmp_path)
    assert "filter_policy=bloomfilter" in (first := options())
    assert options() == first


def test_compaction_drops_what_is_past_its_retention(tmp_path):
    disk = Disk(tmp_path)
    # Long enough for the new key to outlive a slow compaction.
    store = disk.store(Table("brief", Stored, retention_ms=4000), 0)
    store.write({b"old": b"v"}, Position(1, 0))
    time.sleep(6.1)  # RocksDB has its own clock, which counts whole seconds.
    store.write({b"new": b"v"}, Position(2, 0))
    store._db.compact_range(None, None)
    assert store.get_many([b"old", b"new"]) == {b"new": b"v"}
    disk.close()


def test_a_value_from_a_later_format_makes_its_reader_wait_and_blames_no_record():
    with pytest.raises(Unavailable, match="newer release"):
        TABLE.decode_all({b"k": b"\x91\x02"})


def test_a_scan_that_meets_a_damaged_block_says_so(tmp_path):
    disk = Disk(tmp_path)
    disk.store(TABLE, 0).write({b"%04d" % n: bytes(100) for n in range(2000)}, Position(1, 1))
    disk.close()
    with next(tmp_path.rglob("*.sst")).open("r+b") as file:
        file.seek(100_000)
        file.write(b"damage")
    with pytest.raises(StorageError, match="corrupt"):
        disk.store(TABLE, 0).scan(b"", prefix_end(b""), 5000)
    disk.discard_corrupted()
    assert disk.store(TABLE, 0).position() is None
    disk.close()


def test_a_deleted_value_leaves_a_quiet_tables_files_within_a_day(tmp_path):
    def is_on_disk():
        return any(b"ana@example.com" in file.read_bytes() for file in tmp_path.rglob("*.sst"))

    store = (disk := Disk(tmp_path)).store(TABLE, 0)
    store.write({b"ana": b"ana@example.com"}, Position(1, 1))
    disk.compact_if_due(DAY_MS).join()
    store.write({b"ana": None}, Position(2, 1))
    disk.compact_if_due(DAY_MS + 1).join()
    assert is_on_disk()
    disk.compact_if_due(2 * DAY_MS).join()
    assert not is_on_disk()
    disk.close()
