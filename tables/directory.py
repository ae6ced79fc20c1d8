"""The state directory: who may use it, and whose data it holds."""

import fcntl
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path

import msgspec

from tables.table import StorageError

FORMAT = 2


class Identity(msgspec.Struct):
    format: int
    worker_id: str
    """Outlives a restart, so that a worker can end the transaction that it left open."""
    cluster_id: str | None = None
    changelog_ids: dict[str, str] = msgspec.field(default_factory=dict)
    """By table, the id of the topic that it is a copy of."""
    generation: int = 0
    """The generation of those topics. `belfry repartition` starts another."""


class StateDirectory:
    def __init__(self, path: Path) -> None:
        self.tables = path / "tables"
        self._path = path
        self._is_saved = False
        self._identity_file = path / "identity.json"
        try:
            self.tables.mkdir(parents=True, exist_ok=True, mode=0o700)
            self._lock = (path / "lock").open("w")
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._identity = self._read_identity()
        except BlockingIOError:
            raise StorageError(
                f"Another worker is using {path}. Give each its own data_dir (BELFRY_DATA_DIR)."
            ) from None
        except (OSError, msgspec.DecodeError) as error:
            raise StorageError(f"Cannot use the state in {path}: {error}") from None
        if self._identity.format > FORMAT:
            raise StorageError(f"A newer release of Belfry wrote {path}.")

    @property
    def worker_id(self) -> str:
        return self._identity.worker_id

    def check_cluster(self, cluster_id: str) -> None:
        if self._identity.cluster_id not in (None, cluster_id):
            raise StorageError(
                f"{self._path} holds the state of another Kafka cluster. Check kafka.bootstrap. "
                "If the move is meant, delete that directory: it is rebuilt from Kafka."
            )
        self._identity.cluster_id = cluster_id

    def enter_generation(self, generation: int, discard: Callable[[str], None]) -> None:
        """Have the tables discarded if they were laid out for another. `adopt` records it."""
        if generation != self._identity.generation:
            for table in self._identity.changelog_ids:
                discard(table)
            self._identity.generation, self._identity.changelog_ids = generation, {}

    def adopt(self, changelog_ids: Mapping[str, str], discard: Callable[[str], None]) -> list[str]:
        """Have any table discarded that is not a copy of its topic.

        Returns those that were copies of another topic, such as one since recreated.
        """
        known = self._identity.changelog_ids
        foreign = [table for table, own in changelog_ids.items() if known.get(table) != own]
        replaced = [table for table in foreign if table in known]
        if self._is_saved and not foreign:
            return []
        for table in foreign:
            discard(table)
        try:
            self._identity.changelog_ids |= changelog_ids
            self._identity.format = FORMAT
            draft = self._identity_file.with_suffix(".draft")
            draft.write_bytes(msgspec.json.encode(self._identity))
            draft.replace(self._identity_file)
            self._is_saved = True
        except OSError as error:
            raise StorageError(f"Cannot use the state in {self._path}: {error}") from None
        return replaced

    def close(self) -> None:
        self._lock.close()

    def _read_identity(self) -> Identity:
        if not self._identity_file.exists():
            return Identity(FORMAT, uuid.uuid4().hex)
        return msgspec.json.decode(self._identity_file.read_bytes(), type=Identity)
