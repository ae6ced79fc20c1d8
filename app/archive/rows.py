"""Events as Parquet: one column for each field, and one file for each day."""

from collections.abc import Iterator
from datetime import date, datetime
from typing import Annotated, Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from msgspec import Meta, inspect, structs

from schemas.consent import ConsentEvent
from schemas.status import StatusEvent
from schemas.topics import CONSENT_EVENTS, NOTIFICATION_STATUS, Topic
from tables.store import Record

FORMAT = 1
# AT is a reserved word in SQL.
_RENAMED = {"at": "occurred_at"}


def _types(kind: inspect.Type) -> tuple[Any, Any]:
    """How to read a field, and its column's type."""
    match kind:
        case inspect.UnionType(types=(first, inspect.NoneType())):
            read_as, column = _types(first)
            return read_as | None, column
        case inspect.DateTimeType():
            return Annotated[datetime, Meta(tz=True)], pa.timestamp("ms", "UTC")
        case inspect.IntType():
            return Annotated[int, Meta(ge=0, lt=2**31)], pa.int32()
        case inspect.FloatType():
            return float, pa.float64()
        case inspect.BoolType():
            return bool, pa.bool_()
        # Any text will do, so that a reason from a later release is not taken for garbage.
        case inspect.StrType() | inspect.LiteralType():
            return str, pa.string()
    raise TypeError(f"The archive has no column type for {kind}")


class Dataset:
    """One topic's part of an archive."""

    def __init__(self, topic: Topic, kind: type[msgspec.Struct], noun: str, folder: str) -> None:
        self.topic, self.noun, self.folder = topic, noun, folder
        fields = [(f, *_types(inspect.type_info(f.type))) for f in structs.fields(kind)]
        lenient = [(f.name, read_as, f.default) for f, read_as, _ in fields]
        event = msgspec.defstruct("Event", lenient, rename="camel", gc=False)
        self._decode = msgspec.json.Decoder[Any](event).decode
        self.schema = pa.schema(
            [(_RENAMED.get(f.name, f.name), column) for f, _, column in fields]
            + [("kafka_partition", pa.int32()), ("kafka_offset", pa.int64())],
            {"belfry.format": str(FORMAT)},
        )

    def event_in(self, record: Record) -> Any:
        try:
            event = self._decode(record.value or b"")
        except ValueError, RecursionError:
            return None  # The topic is public, and someone else has written to it.
        return event if 1970 < event.at.year < 9999 else None


STATUS = Dataset(NOTIFICATION_STATUS, StatusEvent, "status event", "")
# With the underscore, a query engine that is pointed at the whole archive reads only statuses.
CONSENT = Dataset(CONSENT_EVENTS, ConsentEvent, "consent event", "_consent")
SCHEMA = STATUS.schema


class Rows:
    """The events that are to be stored together."""

    def __init__(self, dataset: Dataset = STATUS) -> None:
        self._dataset = dataset
        self.count = self.bytes = self.foreign = 0
        self._batches: list[Any] = []

    def add(self, partition: int, records: list[Record]) -> None:
        rows = [
            (*structs.astuple(event), partition, record.offset)
            for record in records
            if (event := self._dataset.event_in(record))
        ]
        self.count += len(rows)
        self.foreign += len(records) - len(rows)
        if rows:
            columns = list(zip(*rows, strict=True))
            self._batches.append(pa.record_batch(columns, schema=self._dataset.schema))
            self.bytes += self._batches[-1].nbytes

    def files(self) -> Iterator[tuple[date, bytes]]:
        """A Parquet file for each UTC day, in order of time."""
        table = pa.Table.from_batches(self._batches, self._dataset.schema).sort_by("occurred_at")
        start = 0
        for day in pc.value_counts(table["occurred_at"].cast(pa.date32())).to_pylist():
            file = pa.BufferOutputStream()
            pq.write_table(table.slice(start, day["counts"]), file, compression="zstd")
            start += day["counts"]
            yield day["values"], file.getvalue().to_pybytes()
