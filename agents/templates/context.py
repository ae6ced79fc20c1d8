"""What a text may read besides its variables: `user` and `brand`."""

import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from jinja2 import TemplateSyntaxError, nodes

from agents.templates.language import parse
from agents.templates.scope import ABSENT, is_empty

if TYPE_CHECKING:
    from agents.templates.layouts import CompiledLayout

CONTEXT_NAMES = ("user", "brand")
EVERY_KEY = "*"
# Parsing is slow, so only texts that may use a name are parsed. Before a quote, it is in a string.
_MENTION = re.compile(rf"\b(?:{'|'.join(CONTEXT_NAMES)})\b(?!')")

Reads = dict[str, frozenset[str]]
"""For each of the `CONTEXT_NAMES` that is used, the keys that are read."""


class Context(NamedTuple):
    user: Mapping[str, Any] = {}
    brand: Mapping[str, Any] = {}
    layout: CompiledLayout | None = None

    def values(self, reads: Reads) -> dict[str, dict[str, Any]]:
        """Profiles and brands differ, so a key that one lacks is like an optional variable."""
        return {
            name: dict.fromkeys(keys - {EVERY_KEY}, ABSENT)
            | {key: value for key, value in getattr(self, name).items() if not is_empty(value)}
            for name, keys in reads.items()
        }


NO_CONTEXT = Context()


def find_reads(sources: Iterable[str], names: Iterable[str] = CONTEXT_NAMES) -> Reads:
    """Knowing the keys lets a delivery store only the part of a profile that its text shows."""
    found: dict[str, set[str]] = {name: set() for name in names}
    for source in filter(_MENTION.search, sources):
        try:
            _collect(parse(source), found)
        except TemplateSyntaxError, RecursionError:
            continue  # Compiling it reports the fault.
    return {name: frozenset(keys) for name, keys in found.items() if keys}


def _collect(node: nodes.Node, found: dict[str, set[str]]) -> None:
    match node:
        case (
            nodes.Getattr(node=nodes.Name(name=name), attr=key)
            | nodes.Getitem(node=nodes.Name(name=name), arg=nodes.Const(value=str() as key))
        ) if name in found:
            found[name].add(key)
        case nodes.Name(name=name, ctx="load") if name in found:
            found[name].add(EVERY_KEY)
        case _:
            for child in node.iter_child_nodes():
                _collect(child, found)
