"""Tables on disk: one RocksDB database per table, with the partition as a key prefix.

A database per table, not per partition, gives each table its own TTL and keeps memory and
open files the same for 4 partitions as for 64.
"""

import shutil
import struct
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import compress
from pathlib import Path
from threading import Thread
from typing import Any, cast

import rocksdict

from schemas import times
from schemas.times import HOUR_MS
from tables.store import Position, prefix_end
from tables.table import Corrupted, StorageError, Table

# Shared by all tables.
BLOCK_CACHE_BYTES = 192 << 20
WRITE_BUFFER_BYTES = 256 << 20
# Expired and deleted values leave the disk only when their file is compacted.
COMPACT_EVERY_MS = 20 * HOUR_MS

_STAMP = "compacted-at"
_AMPLE_OPEN_FILES = 256
_POSITION = struct.Struct(">qq")
_POSITIONS_PREFIX = b"\xff\xff"  # Above every partition's prefix.


class _StorageErrors:
    """rocksdict raises nothing more specific than `Exception`."""

    def __init__(self, path: Path, on_corruption: Callable[[Corrupted], None]) -> None:
        self._path = path
        self._on_corruption = on_corruption

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, Exception) and "Corruption" in str(error):
            self._on_corruption(corrupted := Corrupted(self._path.name))
            raise corrupted from error
        if isinstance(error, Exception):
            raise StorageError(f"Cannot use the state in {self._path}: {error}") from error


class RocksStore:
    def __init__(self, db: rocksdict.Rdict, errors: _StorageErrors, partition: int) -> None:
        self._db = db
        self._errors = errors
        self._prefix = partition.to_bytes(2)
        self._position_key = _POSITIONS_PREFIX + self._prefix

    def get_many(self, keys: list[bytes]) -> dict[bytes, bytes]:
        prefix = self._prefix
        with self._errors:
            if len(keys) == 1:  # Most HTTP requests. A multi-get takes longer to set up.
                value = self._db.get(prefix + keys[0])
                return {keys[0]: value} if value else {}
            values: Any = self._db.get([prefix + key for key in keys]) if keys else []
        return dict(compress(zip(keys, values, strict=True), values))

    def scan(self, start: bytes, stop: bytes, limit: int) -> list[tuple[bytes, bytes]]:
        # Without the bound, looking for the next entry would walk every tombstone after `stop`.
        bounded = rocksdict.ReadOptions()
        bounded.set_iterate_upper_bound(self._prefix + stop)
        entries: list[tuple[bytes, bytes]] = []
        with self._errors:
            cursor: Any = self._db.iter(bounded)
            try:
                cursor.seek(self._prefix + start)
                while len(entries) < limit and cursor.valid():
                    entries.append((cursor.key()[2:], cursor.value()))
                    if len(entries) < limit:
                        cursor.next()
                cursor.status()  # A damaged block ends the scan, and only this says so.
            finally:
                del cursor  # A traceback would keep it, and it would keep the directory locked.
        return entries

    def items(self, prefix: bytes) -> Iterator[tuple[bytes, bytes]]:
        """Faster than `scan` for very many entries, in a store that nothing is writing to."""
        start = self._prefix + prefix
        if not self.position():
            return
        for key, value in cast(Any, self._db.items(from_key=start)):
            if not key.startswith(start):
                return
            yield key[2:], value
        # The position follows every entry, so a damaged block has ended the iteration.
        raise StorageError("A table's files are damaged.")

    def position(self) -> Position | None:
        with self._errors:
            packed = self._db.get(self._position_key)
        return Position(*_POSITION.unpack(packed)) if packed else None

    def write(self, changes: Mapping[bytes, bytes | None], position: Position) -> None:
        batch, prefix = rocksdict.WriteBatch(raw_mode=True), self._prefix
        for key in sorted(changes):  # RocksDB inserts a sorted run much faster.
            value = changes[key]
            if value is None:
                del batch[prefix + key]
            else:
                batch[prefix + key] = value
        batch[self._position_key] = _POSITION.pack(*position)
        with self._errors:
            self._db.write(batch)

    def wipe(self) -> None:
        # The position goes first: without it, whatever is left gets wiped again.
        with self._errors:
            del self._db[self._position_key]
        if self.scan(b"", prefix_end(b""), 1):
            with self._errors:
                self._db.delete_range(self._prefix, prefix_end(self._prefix))


class Disk:
    """The databases in one directory."""

    def __init__(
        self,
        directory: Path,
        files_per_table: int = _AMPLE_OPEN_FILES,
        on_corruption: Callable[[Corrupted], None] = lambda error: None,
        memory_share: float = 1,
    ) -> None:
        self._directory = directory
        self._files_per_table = files_per_table
        self._on_corruption = on_corruption
        self._databases: dict[str, rocksdict.Rdict] = {}
        self._corrupted: set[str] = set()
        self._compactor: Thread | None = None
        self._compacting: rocksdict.Rdict | None = None
        self._is_interrupted = False
        self._cache = rocksdict.Cache(int(BLOCK_CACHE_BYTES * memory_share))
        self._write_buffers = rocksdict.WriteBufferManager(
            int(WRITE_BUFFER_BYTES * memory_share), False
        )

    def store(self, table: Table[Any], partition: int) -> RocksStore:
        path = self._directory / table.name
        errors = _StorageErrors(path, self._note_corruption)
        if table.name not in self._databases:
            with errors:
                is_new = not path.exists()
                self._databases[table.name] = self._open(path, table)
                if is_new:
                    (path / _STAMP).write_text(str(times.now_ms()))
        return RocksStore(self._databases[table.name], errors, partition)

    def discard(self, name: str) -> None:
        """Delete every partition of a table. Its stores must no longer be in use."""
        with suppress(StorageError):
            self._close(name)
        self._corrupted.discard(name)
        if (path := self._directory / name).exists():
            with _StorageErrors(path, self._note_corruption):
                shutil.rmtree(path)

    def discard_corrupted(self) -> None:
        for name in list(self._corrupted):
            self.discard(name)

    def compact_if_due(self, now_ms: int) -> Thread:
        """In a thread, rewrite the tables that are due, without what is deleted or expired."""
        if self._compactor and self._compactor.is_alive():
            return self._compactor
        stamps = {self._directory / name / _STAMP: db for name, db in self._databases.items()}
        due = {
            stamp: db
            for stamp, db in stamps.items()
            if not 0 <= now_ms - _time_in(stamp) < COMPACT_EVERY_MS
        }
        self._is_interrupted = False
        self._compactor = Thread(target=self._compact, args=[due, now_ms], daemon=True)
        self._compactor.start()
        return self._compactor

    def _compact(self, databases: dict[Path, rocksdict.Rdict], now_ms: int) -> None:
        options = rocksdict.CompactOptions()
        options.set_bottommost_level_compaction(rocksdict.BottommostLevelCompaction.force())
        for stamp, db in databases.items():
            self._compacting = db
            if self._is_interrupted:
                return
            with suppress(Exception):  # RocksDB raises the same error at the next write.
                db.compact_range(None, None, options)
                stamp.write_text(str(now_ms))

    def close(self) -> None:
        for name in list(self._databases):
            with suppress(Corrupted):  # The next run finds that out for itself.
                self._close(name)

    def _close(self, name: str) -> None:
        if (db := self._databases.pop(name, None)) is not None:
            self._is_interrupted = True
            with _StorageErrors(self._directory / name, self._note_corruption):
                if db is self._compacting and self._compactor and self._compactor.is_alive():
                    db.cancel_all_background(True)
                    self._compactor.join()
                db.close()

    def _note_corruption(self, error: Corrupted) -> None:
        self._corrupted.add(error.table)
        self._on_corruption(error)

    def _open(self, path: Path, table: Table[Any]) -> rocksdict.Rdict:
        access = rocksdict.AccessType.read_write()
        if table.retention_ms is not None:
            access = rocksdict.AccessType.with_ttl(table.retention_ms // 1000 + 1)
        options = self._options()
        if table.derived:  # Large, repetitive and seldom read.
            options.set_compression_type(rocksdict.DBCompressionType.lz4())
        # Unless the family is named, rocksdict takes its options from the last run's file. Those
        # lack the cache and the filters, and hold a TTL filter that RocksDB would wrap in a second
        # one. The inner one then misreads every value's age, and compaction drops them all.
        db = rocksdict.Rdict(str(path), options, {"default": options}, access)
        writes = rocksdict.WriteOptions()
        # The changelog is the write-ahead log: a crash loses the position along with the changes.
        writes.disable_wal = True  # type: ignore[method-assign,assignment]
        writes.memtable_insert_hint_per_batch = True
        db.set_write_options(writes)
        return db

    def _options(self) -> rocksdict.Options:
        blocks = rocksdict.BlockBasedOptions()
        blocks.set_bloom_filter(10, False)
        blocks.set_block_cache(self._cache)
        # Indexes and filters grow with the data, so they are cached in pieces, as it is.
        blocks.set_cache_index_and_filter_blocks(True)
        blocks.set_pin_l0_filter_and_index_blocks_in_cache(True)
        blocks.set_index_type(rocksdict.BlockBasedIndexType.two_level_index_search())
        blocks.set_partition_filters(True)
        options = rocksdict.Options(raw_mode=True)
        options.set_block_based_table_factory(blocks)
        options.set_write_buffer_manager(self._write_buffers)
        options.set_write_buffer_size(64 << 20)
        # Twice the usual: a file's filter is cheaper to ask than the file is to rewrite.
        options.set_level_zero_file_num_compaction_trigger(8)
        options.set_memtable_prefix_bloom_ratio(0.04)
        options.set_memtable_whole_key_filtering(True)
        options.set_allow_concurrent_memtable_write(False)
        options.set_compression_type(rocksdict.DBCompressionType.none())
        if self._files_per_table < _AMPLE_OPEN_FILES:
            options.set_max_open_files(self._files_per_table)
        options.set_keep_log_file_num(2)
        options.set_stats_dump_period_sec(0)
        return options


def _time_in(stamp: Path) -> int:
    try:
        return int(stamp.read_text())
    except OSError, ValueError:
        return 0
