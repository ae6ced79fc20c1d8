"""Finds where a printed value may keep its line breaks.

A line break in a name would split the sentence around it, but a comment or an address needs its
own. So a value keeps them if it has its line to itself, or if the author asks for them.
"""

from collections.abc import Iterator, Sequence

from jinja2 import nodes


def multiline_values(tree: nodes.Template, *, allow_own_line: bool) -> set[int]:
    """The `id` of each printed expression that keeps its line breaks."""
    found = set(_asked_for(tree))
    if allow_own_line:
        at_start: set[int] = set()
        at_end: set[int] = set()
        _walk(tree.body, True, 1, at_start)
        _walk(tree.body, True, -1, at_end)
        found |= at_start & at_end
    return found


def _asked_for(tree: nodes.Template) -> Iterator[int]:
    """Expressions that use `multiline` or quote a line break, directly or through `set`."""
    names: set[str] = set()

    def asks(expression: nodes.Node) -> bool:
        return any(
            (isinstance(node, nodes.Filter) and node.name == "multiline")
            or (isinstance(node, nodes.Const) and "\n" in str(node.value))
            or (isinstance(node, nodes.Name) and node.name in names)
            for node in (expression, *expression.find_all(nodes.Node))
        )

    for statement in tree.find_all((nodes.Assign, nodes.Output)):
        if isinstance(statement, nodes.Output):
            yield from (id(part) for part in statement.nodes if asks(part))
        elif isinstance(statement, nodes.Assign) and asks(statement.node):
            target = statement.target
            stored = (target, *target.find_all(nodes.Name))
            names |= {each.name for each in stored if isinstance(each, nodes.Name)}


def _walk(body: Sequence[nodes.Node], at_edge: bool, step: int, found: set[int]) -> bool:
    """Collect the values that always start a line, or with a `step` of -1, always end one.

    `at_edge` says whether the line is empty so far. Returns the same for after the body.
    """
    for node in body[::step]:
        match node:
            case nodes.Output():
                at_edge = _walk(node.nodes, at_edge, step, found)
            case nodes.TemplateData():
                _, line_break, rest = node.data[::step].rpartition("\n")
                at_edge = (at_edge or bool(line_break)) and not rest.strip()
            case nodes.If():
                branches = (node.body, *(each.body for each in node.elif_), node.else_)
                after = [_walk(branch, at_edge, step, found) for branch in branches]
                at_edge = all(after)
            case nodes.For():
                after = [_walk(branch, at_edge, step, found) for branch in (node.body, node.else_)]
                at_edge = all(after)
            case nodes.Expr():
                # `~` and `plural` put text of their own on the line.
                if at_edge and not isinstance(node, nodes.Concat | nodes.Call):
                    found.add(id(node))
                at_edge = False
    return at_edge
