"""Writes docs/settings.md from the settings' types: `python -m tests.docs.settings_page`."""

import ast
import json
from inspect import getsource
from itertools import pairwise

from msgspec import NODEFAULT, Struct, inspect

from agents.providers.registry import BUILT_IN, settings_type
from schemas.providers import CommonSettings
from schemas.secret import Secret
from schemas.settings import Settings
from schemas.times import Duration
from tests.support.local import ROOT

PAGE = ROOT / "docs" / "settings.md"
_INTRODUCTION = """\
<!-- Made from schemas/settings.py by `python -m tests.docs.settings_page`. -->

# Settings

Settings come from a TOML file, named by `--config` or `BELFRY_CONFIG`, and from variables, which
win. None is needed for `belfry up`. [examples/belfry.toml](../examples/belfry.toml) is a whole
file.

```toml
[http]
port = 9000                  # Or BELFRY_HTTP__PORT=9000

[callers.order-service]
scopes = ["send", "users"]   # Or BELFRY_CALLERS__ORDER_SERVICE__SCOPES=send,users
# The key comes from BELFRY_CALLERS__ORDER_SERVICE__KEY.
```

- A variable is `BELFRY_` and the setting's path, with two underscores for each dot. An empty one is
  ignored.
- A duration is written `500ms`, `2s`, `15m`, `24h` or `30d`.
- An unknown name or a bad value stops the command, with the setting's name. A secret is never
  printed.
- Settings are read once, at the start. Give every worker the same, apart from `data_dir`, its
  addresses and `kafka.instance_id`.
"""
_PROVIDERS = """\
## `[providers.NAME]`

`kind` chooses the provider. Every kind takes {}.
[Providers](providers.md) explains them all.

| `kind` | Required | Optional |
|---|---|---|"""
_WORDS = {
    inspect.StrType: "text",
    inspect.IntType: "integer",
    inspect.FloatType: "number",
    inspect.BoolType: "boolean",
    inspect.DictType: "table",
}


def page():
    return "\n".join([_INTRODUCTION, *_section("", inspect.type_info(Settings))])


def _section(path, struct):
    yield f"## `[{path}]`\n" if path else "## Top level\n"
    yield "| Name | Type | Default | Meaning |\n|---|---|---|---|"
    meanings, inner = _docstrings(struct.cls), []
    for field in struct.fields:
        name, kind = f"{path}.{field.name}".lstrip("."), field.type
        if isinstance(kind, inspect.DictType):
            name, kind = f"{name}.{'CHANNEL' if name == 'channels' else 'NAME'}", kind.value_type
        if field.name == "providers" and not path:
            common = ", ".join(f"`{each}`" for each in CommonSettings.__struct_fields__)
            kinds = (inspect.type_info(settings_type(each.name)) for each in BUILT_IN)
            inner += [_PROVIDERS.format(common), *map(_provider, kinds), ""]
        elif isinstance(kind, inspect.StructType):
            inner += _section(name, kind)
        else:
            cells = f"`{field.name}`", _type(field.type), _default(field), meanings[field.name]
            yield f"| {' | '.join(cells)} |"
    yield ""
    yield from inner


def _provider(struct):
    own = [each for each in struct.fields if each.name not in CommonSettings.__struct_fields__]
    required, optional = (
        ", ".join(f"`{each.name}`" for each in own if each.required is wanted)
        for wanted in (True, False)
    )
    return f"| `{struct.tag}` | {required} | {optional} |"


def _docstrings(cls: type[Struct]):
    (definition,) = ast.parse(getsource(cls)).body
    return {
        field.target.id: " ".join(text.value.value.split())
        for field, text in pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr)
    }


def _type(kind):
    match kind:
        case inspect.UnionType():
            return _type(kind.types[0])
        case inspect.LiteralType():
            return ", ".join(f"`{value}`" for value in kind.values)
        case inspect.CollectionType():
            return f"list: {_type(kind.item_type)}"
        case inspect.CustomType():
            return {Duration: "duration", Secret: "secret"}[kind.cls]
    return _WORDS[type(kind)]


def _default(field):
    value = field.default
    if field.required:
        return "required"
    if value in (None, NODEFAULT, "", frozenset()):
        return ""
    if isinstance(value, str | Duration):
        return f"`{value}`"
    return f"`{json.dumps(value, default=sorted)}`"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
