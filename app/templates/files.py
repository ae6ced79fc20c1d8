"""One TOML file is one document, named by its id.

A folder holds templates, and its `layouts/`, `brands/` and `categories/` hold the other kinds.
"""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from agents.documents import KINDS, TEMPLATE, Document, Kind, check_references
from agents.templates import CompiledTemplate
from app.templates.lines import Lines
from app.toml import NotToml, parse_toml
from schemas.errors import BelfryError, Invalid
from schemas.templates import MAX_TEMPLATE_BYTES, TemplateFault

# Leaves room for comments and indentation around the largest template.
_MAX_FILE_BYTES = 2 * MAX_TEMPLATE_BYTES

Ids = Mapping[Kind[Any], Collection[str]]


class Folder(NamedTuple):
    documents: dict[Path, Document]
    """In the order to publish them in."""
    faults: dict[Path, str]
    """One `file:line: message` for each of a file's faults."""


def read_folder(
    path: Path,
    published: Ids | None = None,
    providers: Collection[str] | None = None,
    *,
    is_whole: bool = False,
) -> Folder:
    """A document may name those in the folder and those `published`. With None, it may name any.

    With `is_whole`, any fault will stop them all, so naming a broken file is no further fault.
    """
    folder, known = Folder({}, {}), {kind: set((published or {}).get(kind, ())) for kind in KINDS}

    def check(document: Document) -> None:
        if published is not None:
            check_references(document, known, providers)

    for kind in KINDS:
        try:
            files = document_files(path, kind)
        except BelfryError as error:
            folder.faults[path] = str(error)
            break
        ids = set()
        for file in files:
            if (document_id := kind.normalise(file.stem)) in ids:
                folder.faults[file] = f"{file}:1: another file has the id {document_id}"
                continue
            ids.add(document_id)
            try:
                folder.documents[file] = read_file(file, kind, check)
            except BelfryError as error:
                folder.faults[file] = str(error)
            if is_whole or file in folder.documents:
                known[kind].add(document_id)
    return folder


def load_documents(path: Path, published: Ids | None = None) -> list[Document]:
    """All of a folder's documents, or an error that lists every fault."""
    documents, faults = read_folder(path, published, is_whole=True)
    if faults:
        raise BelfryError("\n".join(faults.values()))
    return list(documents.values())


def load_directory(path: Path) -> dict[str, CompiledTemplate]:
    """Every template by id, or an error that lists every fault."""
    templates = (each for each in load_documents(path) if each.kind is TEMPLATE)
    return {each.id: CompiledTemplate(each.id, each.definition) for each in templates}


def document_files(folder: Path, kind: Kind[Any] = TEMPLATE) -> list[Path]:
    directory = folder if kind is TEMPLATE else folder / kind.plural
    try:
        entries = sorted(directory.iterdir()) if kind is TEMPLATE or directory.is_dir() else []
    except OSError as error:
        raise BelfryError(f"Cannot read {kind.plural} from {directory}: {error.strerror}") from None
    # Editors keep their locks and backups in hidden files.
    return [each for each in entries if each.suffix.lower() == ".toml" and each.name[0] != "."]


def load_file(path: Path) -> CompiledTemplate:
    return CompiledTemplate(path.stem, read_file(path, TEMPLATE).definition)


def read_file(
    path: Path, kind: Kind[Any], check: Callable[[Document], None] | None = None
) -> Document:
    source = _read(path)
    try:
        document = kind.read(path.stem, parse_toml(source))
        if check:
            check(document)
        return document
    except TemplateFault as first:
        lines = Lines(source)
        found = [(lines.find(each.field, each.line), str(each)) for each in (first, *first.others)]
    except Invalid as error:
        found = [(1, str(error))]
    except RecursionError:
        found = [(1, "is nested too deeply")]
    except NotToml as error:
        found = [(error.line, f"not TOML: {error}")]
    raise BelfryError("\n".join(f"{path}:{line}: {message}" for line, message in sorted(found)))


def _read(path: Path) -> str:
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise BelfryError(f"{path}:1: is over the limit of {_MAX_FILE_BYTES:,} bytes")
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise BelfryError(f"{path}:1: cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BelfryError(f"{path}:{line}: is not UTF-8; save it in that encoding") from None
