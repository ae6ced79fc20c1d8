"""Rewrites parsed JSON into the types that a struct declares, where the meaning is not in doubt.

An integer becomes a string, `null` and `""` mean absent, and a time may be any that `parse_time`
reads. Whatever cannot be rewritten is left for msgspec to refuse.
"""

from collections.abc import Callable
from typing import Any

from msgspec import inspect

from schemas.errors import Invalid
from schemas.times import parse_time

Coercion = Callable[[Any], Any]


def coercion_for(kind: inspect.Type) -> Coercion:
    match kind:
        case inspect.Metadata():
            return coercion_for(kind.type)
        case inspect.UnionType():
            return coercion_for(kind.types[0])
        case inspect.StrType():
            return lambda value: str(value) if type(value) is int else value
        case inspect.DateTimeType():
            return parse_time
        case inspect.DictType():  # PHP has one type for both, and writes an empty map as [].
            return lambda value: {} if value == [] else value
        case inspect.ListType():
            return _for_list(coercion_for(kind.item_type))
        case inspect.StructType():
            return _for_struct(kind)
    return lambda value: value


def _for_list(coerce_item: Coercion) -> Coercion:
    def coerce(items: Any) -> Any:
        # Lua writes an empty list as {}, and PHP a filtered one as {"0": …, "2": …}.
        if type(items) is dict and all(map(str.isdecimal, items)):
            items = list(items.values())
        return list(map(coerce_item, items)) if type(items) is list else items

    return coerce


def _for_struct(kind: inspect.StructType) -> Coercion:
    fields = [(field.encode_name, coercion_for(field.type)) for field in kind.fields]

    def coerce(document: Any) -> Any:
        if not isinstance(document, dict):
            return None if document == [] else document
        values = {}
        try:
            for name, coerce_field in fields:
                if (value := document.get(name)) is not None and value != "":
                    values[name] = coerce_field(value)
        except Invalid as error:
            raise error.within(name) from None
        return values

    return coerce
