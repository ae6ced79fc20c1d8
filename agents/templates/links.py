"""Keeps links and addresses safe. A value is the whole link, or is percent-encoded within it."""

import re
from collections.abc import Iterator
from urllib.parse import quote

from jinja2 import nodes

from agents.providers.mime import SENDER_RULE, is_sender
from agents.templates.operations import html_text, text
from agents.templates.scope import RenderError, Scope
from schemas.templates import TemplateFault

# Apps choose their own schemes for deep links, so this cannot be a list of the good ones.
_RUNS_OR_READS = re.compile(r"(javascript|vbscript|data|blob|file|intent):", re.IGNORECASE)
_LEAVES_ITS_PATH = re.compile(r"//|[^?#]*/\.\.?(?:[/?#]|$)")
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
# A NUL stands for a printed value. Without a slash, ".evil.example" would extend the host.
_EXTENDS_HOST = re.compile(r"https?://[^/?#]*[^/?#\0]\0+(?:[/?#]|$)", re.IGNORECASE)
_OPENS_HREF = re.compile(r"""\bhref\s*+=\s*+["']?\s*\Z""", re.IGNORECASE)


def link_part(scope: Scope, value: object) -> str:
    written = text(scope, value)
    scope.spend(len(written))  # Encoding is slow, and can make text twelve times as long.
    return quote(written, safe="")


def whole_link(scope: Scope, value: object) -> str:
    return quote(text(scope, value).strip(), safe="%/:?#[]@!$&'()*+,;=")


def html_link(scope: Scope, value: object) -> str:
    written = html_text(scope, value)
    check_scheme(_CONTROL.sub("", written).lstrip())  # As a browser reads it.
    return written


def check_scheme(link: str) -> None:
    if _RUNS_OR_READS.match(link):
        raise RenderError("is a link that runs code or reads a file")


def check_link(link: str) -> str:
    check_scheme(link)
    if _LEAVES_ITS_PATH.match(link) or _CONTROL.search(link):
        raise RenderError("starts with //, or holds a line break or a . or .. segment")
    return link


def check_image(link: str) -> str:
    if link and not link.lower().startswith(("https://", "http://")):
        raise RenderError("must start with https:// or http://")
    return check_link(link)


def check_mailbox(written: str) -> str:
    if written and not is_sender(written):
        raise RenderError(SENDER_RULE)
    return written


def whole_links(tree: nodes.Template) -> list[nodes.Node]:
    """The expressions that are the whole link. Refuses a url whose structure a value could set."""
    if joined := tree.find(nodes.Concat):
        problem = "a url cannot use ~; write its pieces side by side, as in /orders/{{ id }}"
        raise TemplateFault(problem, line=joined.lineno)
    outline = "".join(
        part.data if isinstance(part, nodes.TemplateData) else "\0"
        for output in tree.find_all(nodes.Output)
        for part in output.nodes
    )
    if _EXTENDS_HOST.search(outline):
        raise TemplateFault("a variable could change this url's host; put a / before it")
    return list(_leading_expressions(tree.body, alone=True))


def html_links(tree: nodes.Template) -> Iterator[nodes.Node]:
    """The expressions that may start an `href`, and so choose its scheme."""
    is_open = False
    for part in (part for output in tree.find_all(nodes.Output) for part in output.nodes):
        if isinstance(part, nodes.TemplateData):
            is_open = bool(_OPENS_HREF.search(part.data)) or (is_open and part.data.isspace())
        elif is_open:
            yield part


def _leading_expressions(body: list[nodes.Node], alone: bool) -> Iterator[nodes.Node]:
    parts = [
        part
        for statement in body
        for part in (statement.nodes if isinstance(statement, nodes.Output) else [statement])
        if not isinstance(part, nodes.Assign)
        and not (isinstance(part, nodes.TemplateData) and part.data.isspace())
    ]
    if not parts or isinstance(parts[0], nodes.TemplateData):
        return
    leader, alone = parts[0], alone and len(parts) == 1
    if isinstance(leader, nodes.If):
        for branch in (leader.body, *(each.body for each in leader.elif_), leader.else_):
            yield from _leading_expressions(branch, alone)
    elif (alone and isinstance(leader, nodes.Expr)) or _is_brands_site(parts):
        yield leader
    else:
        problem = "a url must start with fixed text, or be one variable and nothing else"
        raise TemplateFault(problem, line=leader.lineno)


def _is_brands_site(parts: list[nodes.Node]) -> bool:
    """As in `{{ brand.site }}/orders`, where the slash keeps any later value out of the host."""
    match parts:
        case [nodes.Getattr(node=nodes.Name(name="brand")), nodes.TemplateData(data=rest), *_]:
            return rest.startswith("/")
    return False
