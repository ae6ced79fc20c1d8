"""Templates, layouts, brands and categories: four kinds of versioned document, kept by one class.

On the controls topic, `KIND/ID` holds a document's current version, and another key holds each
version's JSON. Deleting a document removes only the first, because a message keeps the versions
that it was admitted with.
"""

import sqlite3
import weakref
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import msgspec

from agents.runtime.faults import EVENT_S, Faults, error_summary
from agents.templates import CompiledTemplate, compile_template
from agents.templates.checks import check_brand, check_category
from agents.templates.layouts import CompiledLayout, check_layout
from schemas.documents import Brand, Category, Layout
from schemas.errors import BelfryError, Unavailable
from schemas.preferences import category_name
from schemas.templates import (
    Template,
    TemplateFault,
    check_document_id,
    document_json,
    document_version,
    parse_document,
    parse_template,
    quoted_id,
    raise_faults,
    suggest,
)
from schemas.wire import check_nesting

ControlRecord = tuple[str, bytes | None]

# Of each kind, besides the current ones.
_OLD_VERSIONS_IN_MEMORY = 32


class TemplateUnreadable(Unavailable):
    """A document is stored, but this release cannot use it, as after a rollback. Messages wait."""


@dataclass(frozen=True, eq=False)
class Kind[T]:
    """`T` is the form in which agents use it."""

    name: str
    plural: str
    """Names its folder and its routes."""
    schema: type[msgspec.Struct]
    parse: Callable[[object], Any]
    """Turns what an author wrote into a `schema`, or raises `TemplateFault`."""
    check: Callable[[str, Any], object]
    """Raises `TemplateFault` for the faults that its structure does not show."""
    load: Callable[[str, Any], T]
    """From an id and the stored JSON, decoded."""

    @property
    def version_prefix(self) -> str:
        return "version" if self.name == "template" else f"{self.name}-version"

    def normalise(self, document_id: str) -> str:
        """Categories are compared without regard to case."""
        return category_name(document_id) if self.name == "category" else document_id

    def read(self, document_id: str, written: object) -> Document:
        """Check it in full. Raises `Invalid`."""
        check_document_id(document_id, f"{self.name}Id")
        check_nesting(written, "")
        definition = self.parse(written)
        self.check(document_id, definition)
        return Document(self, self.normalise(document_id), definition)


@dataclass(frozen=True)
class Document:
    """One that has been checked, and may be published."""

    kind: Kind[Any]
    id: str
    definition: Any

    @property
    def version(self) -> str:
        return document_version(self.definition)

    @property
    def label(self) -> str:
        """As its file is named within a folder, less the extension."""
        return self.id if self.kind is TEMPLATE else f"{self.kind.plural}/{self.id}"

    def records(self) -> list[ControlRecord]:
        kind, version = self.kind, self.version
        return [
            (f"{kind.version_prefix}/{self.id}/{version}", document_json(self.definition)),
            (f"{kind.name}/{self.id}", version.encode()),
        ]


def references(definition: object) -> list[tuple[Kind[Any], str]]:
    """The documents that a template or a brand names, each in a field called after its kind."""
    named = ((kind, getattr(definition, kind.name, None)) for kind in (CATEGORY, LAYOUT, BRAND))
    return [(kind, kind.normalise(name)) for kind, name in named if name]


def check_references(
    document: Document,
    known: Mapping[Kind[Any], Collection[str]],
    providers: Collection[str] | None = None,
) -> None:
    """Raise `TemplateFault` for what it names that does not exist. A category need not."""
    definition, faults = document.definition, []
    for kind, name in references(definition):
        if kind is not CATEGORY and name not in known[kind]:
            faults.append(_unknown(kind.name, name, known[kind], kind.name))
    if document.kind is BRAND and providers is not None:
        unknown = (name for name in definition.providers if name not in providers)
        faults += (_unknown("provider", name, providers, "providers") for name in unknown)
    raise_faults(faults)


def _unknown(noun: str, name: str, known: Collection[str], field: str) -> TemplateFault:
    hint = f"; {suggest(name, sorted(known))}" if known else ""
    return TemplateFault(f"there is no {noun} {quoted_id(name)}{hint}", field)


def deletion_records(kind: Kind[Any], document_id: str) -> list[ControlRecord]:
    return [(f"{kind.name}/{document_id}", None)]


CATEGORY = Kind(
    "category",
    "categories",
    Category,
    partial(parse_document, schema=Category),
    lambda _, category: check_category(category),
    lambda _, stored: msgspec.convert(stored, Category),
)
LAYOUT = Kind(
    "layout",
    "layouts",
    Layout,
    partial(parse_document, schema=Layout),
    lambda _, layout: check_layout(layout),
    lambda layout_id, stored: CompiledLayout(layout_id, msgspec.convert(stored, Layout)),
)
BRAND = Kind(
    "brand",
    "brands",
    Brand,
    partial(parse_document, schema=Brand),
    lambda _, brand: check_brand(brand),
    lambda _, stored: msgspec.convert(stored, Brand),
)
TEMPLATE = Kind(
    "template",
    "templates",
    Template,
    parse_template,
    compile_template,
    lambda template_id, stored: CompiledTemplate(template_id, parse_template(stored)),
)
KINDS: tuple[Kind[Any], ...] = (CATEGORY, LAYOUT, BRAND, TEMPLATE)
"""Each may name only those before it, so this is the order to publish in."""


class Documents[T]:
    """Every version of every document of one kind.

    Only the current versions, and the old ones last used, are in memory. All are in a temporary
    database, which SQLite moves to a nameless file once it passes 2 MB.
    """

    def __init__(
        self, kind: Kind[T], faults: Faults, built_in: Mapping[str, T] | None = None
    ) -> None:
        self.kind = kind
        self.current: dict[str, str] = {}
        """By id, the version. Built-in documents are not here."""
        self._faults = faults
        self.built_in = built_in or {}
        self._loaded: dict[str, T] = {}
        self._unreadable: dict[tuple[str, str], str] = {}
        self._load_old = lru_cache(_OLD_VERSIONS_IN_MEMORY)(self._load)
        self._sources = sqlite3.connect("", autocommit=True, check_same_thread=False)
        self._sources.execute("CREATE TABLE versions (id, version, json, UNIQUE (id, version))")
        weakref.finalize(self, self._sources.close)

    def set_current(self, document_id: str, version: bytes | None) -> None:
        if version and self.current.get(document_id) == version.decode():
            return
        self._loaded.pop(document_id, None)
        self.current.pop(document_id, None)
        if version:
            self.current[document_id] = version.decode()
        self._faults.clear("template_unreadable", document_id)

    def add_version(self, name: str, source: bytes | None) -> None:
        """`name` is `ID/VERSION`."""
        if source:
            row = (*name.split("/"), source)
            self._sources.execute("REPLACE INTO versions VALUES (?, ?, ?)", row)

    def get(self, document_id: str, version: str | None = None) -> T | None:
        """The current version, unless another is named.

        Raises:
            TemplateUnreadable
        """
        current = self.current.get(document_id)
        try:
            if version and version != current:
                return self._load_old(document_id, version)
            if current:
                if document_id not in self._loaded:
                    self._loaded[document_id] = self._load(document_id, current)
                return self._loaded[document_id]
        except KeyError:
            pass
        return self.built_in.get(document_id)

    def readable(self) -> dict[str, T]:
        """The current version of each, in the order of their ids."""
        found = {}
        for document_id in sorted(self.current.keys() | self.built_in.keys()):
            with suppress(TemplateUnreadable):
                if document := self.get(document_id):
                    found[document_id] = document
        return found

    def versions(self, document_id: str) -> list[str]:
        """The one last published comes first."""
        query = "SELECT version FROM versions WHERE id = ? ORDER BY rowid DESC"
        return [version for (version,) in self._sources.execute(query, (document_id,))]

    def source(self, document_id: str, version: str) -> bytes | None:
        query = "SELECT json FROM versions WHERE id = ? AND version = ?"
        row = self._sources.execute(query, (document_id, version)).fetchone()
        return row[0] if row else None

    def _load(self, document_id: str, version: str) -> T:
        """Raises `KeyError` if there is no such version, so that the answer is not remembered."""
        key = (document_id, version)
        if key not in self._unreadable:
            if not (source := self.source(*key)):
                raise KeyError(key)
            try:
                return self.kind.load(document_id, msgspec.json.decode(source))
            except Exception as error:  # noqa: BLE001 - only this document's messages are to wait.
                problem = str(error) if isinstance(error, BelfryError) else error_summary(error)
                self._unreadable[key] = (
                    f"This release cannot read the {self.kind.name} {document_id}/{version} "
                    f"({problem}), so its messages wait. Push one that it can read, or run the "
                    "release that wrote it."
                )
        cause = self._unreadable[key]
        self._faults.report("template_unreadable", document_id, cause, for_s=EVENT_S)
        raise TemplateUnreadable(cause)
