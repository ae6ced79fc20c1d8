"""A template as its author writes it, in TOML or JSON. `docs/templates.md` describes it."""

import re
from collections.abc import Collection, Iterator, Sequence
from difflib import get_close_matches
from functools import cached_property
from hashlib import sha256
from types import UnionType
from typing import TYPE_CHECKING, Annotated, Any, Literal, Union, get_args, get_origin

import msgspec
from msgspec import Meta, Struct, field

from schemas.content import CHANNEL_NAMES, ChannelName, Priority
from schemas.errors import Invalid, TooLarge
from schemas.limits import parse_limit
from schemas.preferences import category_name
from schemas.steps import MAX_WAIT, Period, Step, parse_period, step_problems
from schemas.times import Duration
from schemas.wire import explain

# Half of what Kafka takes in one record by default.
MAX_TEMPLATE_BYTES = 512 * 1024

_SECURITY = "security"
_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")

DocumentId = Annotated[str, Meta(max_length=128)]

VariableType = Literal[
    "string", "integer", "number", "boolean", "list", "object",
    "string?", "integer?", "number?", "boolean?", "list?", "object?",
]  # fmt: skip


class Section(Struct, frozen=True, omit_defaults=True):
    """One channel's text in one locale. Each channel takes only some of these fields."""

    body: str | None = None
    title: str | None = None
    subject: str | None = None
    html: str | None = None
    url: str | None = None
    data: dict[str, str] = field(default_factory=dict)
    image: str | None = None
    sender: str | None = field(default=None, name="from")
    reply_to: str | None = None


if TYPE_CHECKING:
    Translation = Struct
else:
    Translation = msgspec.defstruct(
        "Translation",
        [(name, Section | ChannelName | None, None) for name in CHANNEL_NAMES],
        module=__name__,
        namespace={"__doc__": "One locale's text. `push = \"inbox\"` copies the inbox's section."},
        frozen=True,
        omit_defaults=True,
    )


class Template(Struct, frozen=True, omit_defaults=True, dict=True):
    category: Annotated[str, Meta(min_length=1, max_length=128)]
    priority: Priority
    locales: dict[str, Translation]
    channels: list[ChannelName] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    variables: dict[str, VariableType] = field(default_factory=dict)
    default_locale: str | None = None
    brand: DocumentId | None = None
    layout: DocumentId | None = None
    """In place of its brand's. Empty for none."""
    sender: str | None = field(default=None, name="from")
    reply_to: str | None = None
    fallback: bool = False
    fallback_after: Duration | None = None
    ttl: Duration | None = None
    digest: Period | None = None
    required: bool = False
    stated_sensitive: bool | None = field(default=None, name="sensitive")
    limit: str | None = None
    digest_key: Annotated[str, Meta(min_length=1, max_length=128)] | None = None

    @cached_property
    def sensitive(self) -> bool:
        return is_sensitive(self.category, self.stated_sensitive)


class TemplateFault(Invalid):
    """A fault in a template. `line` counts within the field's text; `others` were found with it."""

    def __init__(self, problem: str, field: str = "", line: int = 1) -> None:
        super().__init__(problem, field)
        self.line = line
        self.others: Sequence[TemplateFault] = ()


def raise_faults(faults: Sequence[TemplateFault]) -> None:
    if faults:
        faults[0].others = faults[1:]
        raise faults[0]


def suggest(name: object, known: Collection[str]) -> str:
    close = get_close_matches(str(name)[:100].lower(), known, n=1)
    return f"did you mean {close[0]}?" if close else f"use {', '.join(known)}"


def check_document_id(document_id: str, field: str = "templateId") -> None:
    if not _ID.fullmatch(document_id):
        rule = (
            "up to 128 letters, digits, dots, dashes and underscores, the first a letter or digit"
        )
        raise Invalid(f"must be {rule}", field)


def quoted_id(document_id: str) -> str:
    """For an error's message, which must not quote an address that was given by mistake."""
    return repr(document_id) if _ID.fullmatch(document_id) else "of that name"


def parse_template(document: object) -> Template:
    """Check the structure and the settings. The text is checked when it is compiled."""
    template = parse_document(document, Template)
    raise_faults(list(_contradictions(template)))
    return template


def parse_document[T: Struct](written: object, schema: type[T]) -> T:
    """Check the structure and the size of a template, a layout, a brand or a category."""
    faults: list[TemplateFault] = []
    document: T = _read(written, schema, "", faults)
    raise_faults(faults)
    if (size := len(document_json(document))) > MAX_TEMPLATE_BYTES:
        raise TooLarge(f"{size:,} bytes is over the limit of {MAX_TEMPLATE_BYTES:,}")
    return document


def document_json(document: Struct) -> bytes:
    """The same bytes for the same content, however it was written."""
    return msgspec.json.encode(document, enc_hook=str, order="sorted")


def document_version(document: Struct) -> str:
    return sha256(document_json(document)).hexdigest()[:12]


def has_digest(template: Template) -> bool:
    return bool(template.digest) or any(step.digest for step in template.steps)


def is_sensitive(category: str, stated: bool | None) -> bool:
    """Whether a template's variables are secrets."""
    return category_name(category) == _SECURITY if stated is None else stated


def _contradictions(template: Template) -> Iterator[TemplateFault]:
    transactional = template.priority == "transactional"
    if category_name(template.category) == _SECURITY and not transactional:
        yield TemplateFault("must be transactional, as the category is security", "priority")
    if template.required and not transactional:
        yield TemplateFault("overrides opt-outs, so is for transactional templates", "required")
    if template.limit is not None:
        if template.priority == "social":
            yield TemplateFault("is for transactional and marketing templates", "limit")
        try:
            parse_limit(template.limit)
        except ValueError as error:
            yield TemplateFault(str(error), "limit")
    if template.fallback_after and not template.fallback:
        yield TemplateFault("needs fallback = true", "fallback_after")
    if template.digest_key and not has_digest(template):
        yield TemplateFault('needs digest, as in digest = "10m"', "digest_key")
    for name in ("ttl", "fallback_after"):
        if (getattr(template, name) or 0) > MAX_WAIT:
            yield TemplateFault(f"is over the limit of {MAX_WAIT}", name)
    if template.steps:
        yield from (TemplateFault(*each) for each in step_problems(template))
    elif not template.channels or len(set(template.channels)) < len(template.channels):
        yield TemplateFault("must list at least one channel, and each only once", "channels")


def _read(value: Any, kind: Any, path: str, faults: list[TemplateFault]) -> Any:
    """Convert piece by piece: msgspec alone stops at one fault, and names no key of a table."""
    origin, members = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        if value is None:
            return None
        is_keyword = any(
            get_origin(each) is Literal and value in get_args(each) for each in members
        )
        if get_origin(members[0]) is dict and not isinstance(value, dict):
            return _read(value, members[1], path, faults)  # One value in place of a table of them.
        return value if is_keyword else _read(value, members[0], path, faults)
    if origin is list and isinstance(value, list):
        paths = (f"{path}.{n + 1}" if members[0] is Step else path for n in range(len(value)))
        return [_read(item, members[0], at, faults) for item, at in zip(value, paths, strict=True)]
    if origin is dict and isinstance(value, dict):
        return {
            _read(key, members[0], f"{path}.{key}", faults): (
                _read(item, members[1], f"{path}.{key}", faults)
            )
            for key, item in value.items()
        }
    if isinstance(value, dict) and isinstance(kind, msgspec.StructMeta):
        return _read_struct(value, kind, path, faults)
    if origin is Literal and value not in members:
        faults.append(TemplateFault(f"{value!r:.60} is not known; {suggest(value, members)}", path))
        return None
    try:
        if kind is Period:
            return parse_period(value)
        return Duration.parse(value) if kind is Duration else msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        faults.append(TemplateFault(explain(error).problem, path))
    except ValueError as error:
        faults.append(TemplateFault(str(error), path))
    return None


def _read_struct(table: dict[str, Any], kind: Any, path: str, faults: list[TemplateFault]) -> Any:
    fields = {each.encode_name: each for each in msgspec.structs.fields(kind)}
    prefix = f"{path}." if path else ""
    values = {}
    for name, value in table.items():
        if name in fields:
            values[fields[name].name] = _read(value, fields[name].type, prefix + name, faults)
        elif path and name in Template.__struct_encode_fields__:
            problem = "belongs at the top of the template, above every [table]"
            faults.append(TemplateFault(problem, prefix + name))
        else:
            faults.append(TemplateFault(f"is not known; {suggest(name, fields)}", prefix + name))
    missing = [name for name, each in fields.items() if each.required and name not in table]
    faults.extend(TemplateFault("is required", prefix + name) for name in missing)
    return None if faults else kind(**values)
