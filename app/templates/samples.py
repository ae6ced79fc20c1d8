"""Makes up variables for a preview, from their types and from how the text uses them."""

from typing import Any

from jinja2 import nodes

from agents.templates import CompiledTemplate
from agents.templates.compiled import sections
from agents.templates.language import parse

_NUMBER = 3
_MOMENT = "2030-01-31T09:30:00Z"
_BY_TYPE: dict[str, Any] = {"integer": _NUMBER, "number": 12.5, "boolean": True}


class _Shape:
    """What the text expects of one value."""

    def __init__(self) -> None:
        self.keys: dict[str, _Shape] = {}
        self.entry: _Shape | None = None
        self.example: object = None

    def key(self, name: str) -> _Shape:
        return self.keys.setdefault(name, _Shape())

    def each(self) -> _Shape:
        self.entry = self.entry or _Shape()
        return self.entry

    def sample(self, name: str, kind: str = "") -> Any:
        if kind in _BY_TYPE:
            return _BY_TYPE[kind]
        if kind == "object" or (self.keys and not kind):
            return {key: shape.sample(key) for key, shape in self.keys.items()}
        if kind == "list" or (self.entry and not kind):
            return [self.each().sample(f"{name} {number}") for number in range(1, _NUMBER + 1)]
        if self.example is not None:
            return str(self.example) if kind else self.example
        if name.endswith(("email", "reply_to")):
            return f"{name}@example.com"
        is_link = name.endswith(("url", "link", "image", "logo", "avatar", "photo"))
        return f"https://example.com/{name}" if is_link else f"[{name}]"


def sample_variables(compiled: CompiledTemplate, given: dict[str, Any]) -> dict[str, Any]:
    """The given variables, and a sample for each of the others."""
    root = _shape_of(compiled)
    kinds = {name: kind.removesuffix("?") for name, kind in compiled.variables.visible.items()}
    values = {name: root.key(name).sample(name, kind) for name, kind in kinds.items()}
    if compiled.has_digest:
        held = values.pop("digest").get("items", [])
        newest = values | given
        items = [(item if isinstance(item, dict) else {}) | newest for item in held]
        values["digest"] = {"count": _NUMBER, "items": items or [newest] * _NUMBER}
    return values | given


def sample_user(compiled: CompiledTemplate) -> dict[str, Any]:
    """A profile with each key that the template reads."""
    sample: dict[str, Any] = _shape_of(compiled).key("user").sample("user", "object")
    return sample


def _shape_of(compiled: CompiledTemplate) -> _Shape:
    root = _Shape()
    for translation in compiled.template.locales.values():
        for channel, _, section in sections(translation):
            for source in compiled.sources_for(channel, section).values():
                _study(parse(source), root, {})
    return root


def _study(node: nodes.Node, root: _Shape, local: dict[str, _Shape]) -> _Shape:
    """Records what `node` expects of the values under it, and returns the shape of its own."""
    if isinstance(node, nodes.For) and isinstance(node.target, nodes.Name):
        local = local | {node.target.name: _study(node.iter, root, local).each()}
    shapes = [_study(child, root, local) for child in node.iter_child_nodes()]
    match node:
        case nodes.Name(ctx="load"):
            return local.get(node.name) or root.key(node.name)
        case nodes.Assign(target=nodes.Name(name=name)):
            local[name] = shapes[1]
        case nodes.Getattr(attr=key) | nodes.Getitem(arg=nodes.Const(value=str() as key)):
            return shapes[0].key(key)
        case nodes.Getitem(arg=nodes.Slice()) | nodes.Keyword():
            return shapes[0]
        case nodes.Getitem(arg=nodes.Const() | nodes.Neg()):
            return shapes[0].each()
        case nodes.Filter():
            return _study_filter(node, shapes)
        case nodes.Call():
            shapes[1].example = _NUMBER
        case nodes.BinExpr() if not isinstance(node, nodes.And | nodes.Or):
            shapes[0].example = shapes[1].example = _NUMBER
        case nodes.Compare(ops=[nodes.Operand(expr=nodes.Const(value=value)), *_]):
            shapes[0].example = value if shapes[0].example is None else shapes[0].example
    return _Shape()


def _study_filter(node: nodes.Filter, shapes: list[_Shape]) -> _Shape:
    value = shapes[0]
    match node.name:
        case "default":
            return value
        case "first" | "last":
            return value.each()
        case "items":
            value.key("key")
        case "join" | "without":
            entry = value.each()
            for keyword in node.kwargs:
                if keyword.key == "attribute" and isinstance(keyword.value, nodes.Const):
                    entry.key(keyword.value.value)
        case "money":
            value.example, shapes[1].example = _BY_TYPE["number"], "USD"
        case "number":
            value.example = _NUMBER
        case "date" | "time":
            value.example = _MOMENT
    return _Shape()
