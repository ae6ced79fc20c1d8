"""Stored values by the names of their fields, which their bytes do not hold."""

from itertools import count

import msgspec
from msgspec import inspect

from agents.runtime.agent import tables_of
from agents.topology import Topology
from schemas.messages import Checkpoint
from schemas.stats import Report
from schemas.stored import unpacker
from schemas.topics import CHECKPOINTS, WORKER_REPORTS


def decoders(agents: Topology):
    """By the name of each topic that Belfry reads, how it reads one value."""
    found = {
        topic.name: lambda raw, agent=agent: agent.decode_all([raw])[0]
        for agent in agents.agents
        for topic in agent.inputs
    }
    for table in tables_of(agents.agents):
        found[table.changelog.name] = lambda raw, table=table: table.decode_all({b"": raw})[b""]
    found[WORKER_REPORTS.name] = lambda raw: unpacker(Report)([raw])[0]
    return found | {CHECKPOINTS.name: lambda raw: unpacker(Checkpoint)([raw])[0]}


def by_name(value):
    """As plain JSON, with bytes in hexadecimal."""
    match value:
        case msgspec.Struct():
            return {name: by_name(getattr(value, name)) for name in value.__struct_fields__}
        case dict():
            return {str(key): by_name(each) for key, each in value.items()}
        case list() | tuple():
            return list(map(by_name, value))
        case msgspec.UnsetType():
            return None
        case bytes() | msgspec.Raw():
            return bytes(value).hex()
    return msgspec.to_builtins(value)


def filled(kind):
    """A value of this type with every field set, and no two texts or numbers alike."""
    return _filled(inspect.type_info(kind), count(1))


def layout(kind):
    """Each struct's fields in order, and each field's keywords, by their path from `kind`."""
    found = {}
    _trace(inspect.type_info(kind), "", found)
    return found


def _filled(kind, numbers):
    match kind:
        case inspect.StructType() | inspect.NamedTupleType():
            return kind.cls(*(_filled(field.type, numbers) for field in kind.fields))
        case inspect.UnionType():
            return _filled(kind.types[0], numbers)
        case inspect.DictType():
            return {_filled(kind.key_type, numbers): _filled(kind.value_type, numbers)}
        case inspect.TupleType():
            return [_filled(each, numbers) for each in kind.item_types]
        case inspect.CollectionType():
            return [_filled(kind.item_type, numbers)]
        case inspect.LiteralType():
            return kind.values[-1]
        case inspect.BoolType():
            return True
        case inspect.StrType() | inspect.AnyType():
            return f"text {next(numbers)}"
        case inspect.BytesType():
            return b"bytes %d" % next(numbers)
        case inspect.IntType() | inspect.FloatType():
            return next(numbers)
    raise TypeError(f"No sample for {kind}")


def _trace(kind, path, found):
    match kind:
        case inspect.StructType():
            found[f"fields{path}"] = [field.name for field in kind.fields]
            for field in kind.fields:
                _trace(field.type, f"{path}.{field.name}", found)
        case inspect.LiteralType():
            found.setdefault(f"keywords{path}", []).extend(kind.values)
        case inspect.UnionType():
            for member in kind.types:
                _trace(member, path, found)
        case inspect.DictType():
            _trace(kind.key_type, path, found)
            _trace(kind.value_type, path, found)
        case inspect.CollectionType():
            _trace(kind.item_type, path, found)
