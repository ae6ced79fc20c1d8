"""The part of Jinja2 that templates may use. Whatever is not listed here is refused."""

import inspect
import re
from collections.abc import Collection

from jinja2 import nodes

from agents.templates import plurals
from agents.templates.filters import FILTERS, FORMATS, TESTS
from agents.templates.locales import Audience
from agents.templates.scope import MAX_NUMBER, RenderError, Scope
from schemas.templates import TemplateFault, suggest

MAX_NODES = 5000
MAX_DEPTH = 32
TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep"

_ALLOWED = (
    nodes.Template, nodes.Output, nodes.TemplateData, nodes.If, nodes.For, nodes.Assign,
    nodes.Name, nodes.Const, nodes.List, nodes.Tuple, nodes.Dict, nodes.Pair, nodes.Keyword,
    nodes.Getattr, nodes.Getitem, nodes.Slice, nodes.Filter, nodes.Test, nodes.Call,
    nodes.CondExpr, nodes.Compare, nodes.Operand, nodes.And, nodes.Or, nodes.Not, nodes.Concat,
    nodes.Add, nodes.Sub, nodes.Mul, nodes.Div, nodes.FloorDiv, nodes.Mod, nodes.Neg,
)  # fmt: skip
_SPELLINGS = {
    "Pow": "**",
    "AssignBlock": "a set block",
    "ScopedEvalContextModifier": "autoescape",
    "Scope": "autoescape",
    "NSRef": "setting a key",
}
_SURROGATE = re.compile("[\ud800-\udfff]")


def check_syntax(tree: nodes.Template, variables: Collection[str], locale: str) -> None:
    _check_size(tree)
    _check(tree, set(variables), locale)


def is_constant(node: nodes.Node) -> bool:
    if isinstance(node, nodes.List | nodes.Tuple | nodes.Dict | nodes.Pair | nodes.Neg):
        return all(map(is_constant, node.iter_child_nodes()))
    return isinstance(node, nodes.Const)


def _check_size(tree: nodes.Template) -> None:
    level: list[nodes.Node] = [tree]
    count = 0
    for _ in range(MAX_DEPTH):
        level = [child for node in level for child in node.iter_child_nodes()]
        count += len(level)
    if level:
        raise TemplateFault(TOO_DEEP)
    if count > MAX_NODES:
        raise TemplateFault(f"has more than {MAX_NODES:,} tags, names and values")


def _check(node: nodes.Node, known: set[str], locale: str) -> None:
    """Raise the first fault. `known` holds the names that are set when execution gets here."""
    if problem := _problem(node, known):
        raise TemplateFault(problem, line=node.lineno or 1)
    match node:
        case nodes.Assign():
            _check(node.node, known, locale)
            _check(node.target, known, locale)
        case nodes.For():
            for outside in (node.iter, *node.else_):
                _check(outside, set(known), locale)
            inside = set(known)
            for part in filter(None, (node.target, node.test)):
                _check(part, inside, locale)
            inside.add("loop")
            for statement in node.body:
                _check(statement, inside, locale)
        case nodes.Name(ctx="store"):
            known.add(node.name)
        case nodes.Call():
            plurals.check_call(node, locale)
            for argument in node.iter_child_nodes(exclude=("node",)):
                _check(argument, known, locale)
        case _:
            for child in node.iter_child_nodes():
                _check(child, known, locale)


def _problem(node: nodes.Node, known: set[str]) -> str | None:
    if not isinstance(node, _ALLOWED):
        kind = type(node).__name__
        return f"{_SPELLINGS.get(kind, kind.lower())} is not allowed in a template"
    if getattr(node, "dyn_args", None) or getattr(node, "dyn_kwargs", None):
        return "* and ** arguments are not allowed in a template"
    match node:
        case nodes.Name(ctx="load") if node.name not in known:
            return f"{node.name} is not a declared variable; {suggest(node.name, sorted(known))}"
        case nodes.For(recursive=True):
            return "a recursive loop is not allowed in a template"
        case nodes.Call() if node.node != nodes.Name("plural", "load"):
            return "plural() is the only function; for anything else use a filter"
        case nodes.Filter():
            return _filter_problem(node)
        case nodes.Test() if node.name not in TESTS or node.args or node.kwargs:
            return f"the only tests are {', '.join(TESTS)}"
        case nodes.List() | nodes.Dict() | nodes.Tuple(ctx="load") if not is_constant(node):
            # Otherwise a few `set` tags could build a list that doubles with each.
            return "a list or an object written in a template can hold only fixed values"
        case nodes.Const(value=int() | float()) if node.value >= MAX_NUMBER:
            return "a number is over the limit of 18 digits"
        case nodes.Const(value=str()) if _SURROGATE.search(node.value):
            return "quoted text holds half of a character; write the character itself"
    return None


def _filter_problem(node: nodes.Filter) -> str | None:
    if node.name in ("safe", "e", "escape"):
        return f"there is no {node.name} filter: values are always escaped to suit the field"
    if node.name not in FILTERS:
        return f"there is no {node.name} filter; {suggest(node.name, FILTERS)}"
    function = FILTERS[node.name]
    keywords = {str(keyword.key): keyword.value for keyword in node.kwargs}
    try:
        inspect.signature(function).bind(None, node.node, *node.args, **keywords)
    except TypeError as error:
        return f"{node.name}: {error}"
    if node.name in FORMATS and all(map(is_constant, [*node.args, *keywords.values()])):
        # A trial finds a mistyped currency or date pattern now, and not at the first message.
        scope = Scope({}, (), Audience("en", "en", "en"), "UTC")
        try:
            named = {key: value.as_const() for key, value in keywords.items()}
            function(scope, 0, *(argument.as_const() for argument in node.args), **named)
        except (RenderError, nodes.Impossible) as error:
            return str(error) or f"{node.name} cannot take these arguments"
    return None
