"""Rewrites a parsed field so that it escapes what it prints and counts the work that it does."""

from collections.abc import Callable, Sequence
from typing import Any, cast

from jinja2 import nodes
from jinja2.visitor import NodeTransformer

from agents.templates import links, operations, plain_text, plurals
from agents.templates.filters import FORMATS
from agents.templates.line_breaks import multiline_values
from agents.templates.scope import CHARACTERS_PER_STEP
from agents.templates.syntax import is_constant

Operation = Callable[..., object]

OPERATIONS: tuple[Operation, ...] = (
    operations.text,
    operations.inline_text,
    operations.multiline_text,
    operations.html_text,
    operations.concat,
    operations.calculate,
    operations.loop_over,
    operations.cut,
    operations.count_size,
    links.link_part,
    links.whole_link,
    links.html_link,
    plain_text.placeholder,
    plurals.plural,
)
"""Installed as filters, under names that `syntax` does not let a template use."""


_PRINTERS: dict[str, Operation] = {
    "html": operations.html_text,
    "url": links.link_part,
    "image": links.link_part,
    "data": operations.text,  # The app reads it, so it is passed on exactly.
}
_PLAIN_PRINTERS = (operations.inline_text, operations.multiline_text)


def rewrite(
    tree: nodes.Template, field: str, verbatim: str | None = None, *, placeholders: bool = False
) -> nodes.Template:
    """`field` is a name such as `body`, `html` or `data.KEY`, and decides how values print.

    The variable named `verbatim` is text that is already rendered, and is printed as it is.
    """
    printer = _PRINTERS.get(field.partition(".")[0], operations.inline_text)
    own: dict[int, Operation] = {}
    if printer is links.link_part:
        own = dict.fromkeys(map(id, links.whole_links(tree)), links.whole_link)
    elif printer is operations.html_text:
        own = dict.fromkeys(map(id, links.html_links(tree)), links.html_link)
    elif printer is operations.inline_text:
        multiline = multiline_values(tree, allow_own_line=field == "body")
        own = dict.fromkeys(multiline, operations.multiline_text)
    own |= {
        id(each): operations.text for each in tree.find_all(nodes.Name) if each.name == verbatim
    }
    body = _Rewriter(printer, own, placeholders).visit(tree).body
    # In an inner scope, `set` makes a plain local and exports nothing to the context.
    return nodes.Template([nodes.Scope(body)]).set_lineno(1)  # type: ignore[return-value]


class _Rewriter(NodeTransformer):
    def __init__(
        self, printer: Operation, own_printers: dict[int, Operation], placeholders: bool
    ) -> None:
        """`own_printers` holds the exceptions to `printer`, by the `id` of an expression."""
        self._printer = printer
        self._own_printers = own_printers
        self._placeholders = placeholders

    def visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> Any:
        match node:
            case nodes.Output():
                return nodes.Output([self._printed(part) for part in node.nodes])
            case nodes.Call():
                forms = [nodes.Keyword(each.key, self._form(each.value)) for each in node.kwargs]
                return _apply(plurals.plural, self.visit(node.args[0]), keywords=forms)
        return _metered(self.generic_visit(node))

    def _printed(self, part: nodes.Expr) -> nodes.Expr:
        if isinstance(part, nodes.TemplateData):
            return part
        printer = self._own_printers.get(id(part), self._printer)
        last_filter = part.name if isinstance(part, nodes.Filter) else None
        is_encoded = printer is links.link_part and last_filter == "urlencode"
        # Direction marks that the author or CLDR wrote are meant.
        is_trusted = last_filter in FORMATS or isinstance(part, nodes.Const)
        if is_encoded or (is_trusted and printer in _PLAIN_PRINTERS):
            printer = operations.text
        printed = _apply(printer, self.visit(part))
        if not self._placeholders:
            return printed
        is_block = printer is operations.text and isinstance(part, nodes.Name)
        return _apply(plain_text.placeholder, printed, nodes.Const(is_block))

    def _form(self, form: nodes.Expr) -> nodes.Expr:
        between_marks: list[list[nodes.Expr]] = [[]]
        for piece in plurals.pieces(form):
            if piece is None:
                between_marks.append([])
            else:
                between_marks[-1].append(self.visit(piece))
        return nodes.Tuple([_joined(parts) for parts in between_marks], "load")


def _metered(node: nodes.Node) -> nodes.Node:
    match node:
        case nodes.For():
            items = cast(nodes.Expr, node.iter)
            node.iter = _apply(operations.loop_over, items, nodes.Const(_steps(node)))
        case nodes.Concat():
            return _joined(node.nodes)
        case nodes.BinExpr() if node.operator in operations.ARITHMETIC:
            return _apply(operations.calculate, node.left, nodes.Const(node.operator), node.right)
        case nodes.Getitem(arg=nodes.Slice() as bounds):
            limits = [
                each or nodes.Const(None) for each in (bounds.start, bounds.stop, bounds.step)
            ]
            return _apply(operations.cut, node.node, *limits)
        case nodes.Getitem(arg=nodes.Const(value=str() as key)):
            # A key that the author wrote can be named when it is missing.
            return nodes.Getattr(node.node, key, "load")
        case nodes.Compare():
            _count_operands(node)
    return node


def _count_operands(node: nodes.Compare) -> None:
    """Count what a comparison reads. One with a constant is free: it reads only that much."""
    if len(node.ops) == 1 and is_constant(node.ops[0].expr):
        return
    for operand in node.ops:
        operand.expr = _apply(operations.count_size, operand.expr)


def _steps(node: nodes.Node) -> int:
    """The most that running this once can cost, apart from what its operations count."""
    written = getattr(node, "data", None) or getattr(node, "value", None)
    characters = len(written) if isinstance(written, str) else 0
    return 1 + characters // CHARACTERS_PER_STEP + sum(map(_steps, node.iter_child_nodes()))


def _joined(parts: list[nodes.Expr]) -> nodes.Expr:
    if len(parts) > 1:
        return _apply(operations.concat, *parts)
    return parts[0] if parts else nodes.Const("")


def _apply(
    operation: Operation,
    value: nodes.Expr,
    *arguments: nodes.Expr,
    keywords: Sequence[nodes.Keyword] = (),
) -> nodes.Expr:
    return nodes.Filter(value, operation.__name__, list(arguments), list(keywords), None, None)
