"""The format of what only Belfry reads: table values, and the records of its internal topics."""

from collections.abc import Callable
from functools import reduce
from operator import or_
from typing import Any

import msgspec

from schemas.errors import Invalid


class Stored(msgspec.Struct, array_like=True, omit_defaults=True, gc=False, tag=1):
    """A MessagePack array that starts with its format version, the tag.

    Fields are positional, so a new one goes last and has a default. Any other change needs a
    new tag.
    """


class Part(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """A piece of a stored value, under the same rules and the same version."""


pack = msgspec.msgpack.Encoder().encode


def unpacker[T](kind: type[T], *others: type[Stored]) -> Callable[[list[bytes]], list[Any]]:
    """Several kinds can share a topic if their tags differ."""
    decode = msgspec.msgpack.Decoder(reduce(or_, others, kind)).decode

    def unpack_all(values: list[bytes]) -> list[Any]:
        try:
            return list(map(decode, values))
        except ValueError:
            raise Invalid(f"is not a {kind.__name__} that this release can read") from None

    return unpack_all
