"""One TOML file is one template, named by its id."""

from pathlib import Path

from agents.templates import CompiledTemplate, compile_template
from app.templates.lines import Lines
from app.toml import NotToml, parse_toml
from schemas.errors import BelfryError, Invalid
from schemas.templates import MAX_TEMPLATE_BYTES, TemplateFault, parse_template

# Leaves room for comments and indentation around the largest template.
_MAX_FILE_BYTES = 2 * MAX_TEMPLATE_BYTES


def load_directory(path: Path) -> dict[str, CompiledTemplate]:
    """Every template by id, or an error with one `file:line: message` for each fault."""
    templates: dict[str, CompiledTemplate] = {}
    faults = []
    for file in template_files(path):
        if file.stem in templates:
            faults.append(f"{file}:1: another file has the id {file.stem}")
        try:
            templates[file.stem] = load_file(file)
        except BelfryError as error:
            faults.append(str(error))
    if faults:
        raise BelfryError("\n".join(faults))
    return templates


def template_files(directory: Path) -> list[Path]:
    try:
        entries = sorted(directory.iterdir())
    except OSError as error:
        raise BelfryError(f"Cannot read templates from {directory}: {error.strerror}") from None
    # Editors keep their locks and backups in hidden files.
    return [each for each in entries if each.suffix.lower() == ".toml" and each.name[0] != "."]


def load_file(path: Path) -> CompiledTemplate:
    source = _read(path)
    try:
        return compile_template(path.stem, parse_template(parse_toml(source)))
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
