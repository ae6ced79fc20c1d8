"""Compiles the text of one field."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, cast

from jinja2 import StrictUndefined, TemplateSyntaxError, UndefinedError, nodes, pass_context
from jinja2.runtime import LoopContext
from jinja2.sandbox import SandboxedEnvironment

from agents.templates import links
from agents.templates.filters import FILTERS, TESTS, look_up
from agents.templates.locales import babel_locale
from agents.templates.plain_text import Run, as_plain_text, html_to_text
from agents.templates.rewrite import OPERATIONS, rewrite
from agents.templates.scope import RenderError, Scope
from agents.templates.sms import is_gsm
from agents.templates.syntax import TOO_DEEP, check_syntax
from schemas.templates import TemplateFault

_LOOP_KEYS = frozenset({"index", "index0", "revindex", "revindex0", "first", "last", "length"})
_PLAIN = (nodes.Output, nodes.TemplateData)
# The `{#` in `@media(…){#hero{…}}`: a selector and its block follow, and no `#}` of its own.
_CSS_ID = re.compile(r"\{#(?![\s+-])(?=[^{}]*\{(?!#))(?!(?:(?!\{#).)*?#\})", re.DOTALL)
_MASKED_CSS_ID = "{\ufdd0"  # A noncharacter, which Unicode sets aside for such uses.
_CHECKS = {
    "url": links.check_link,
    "image": links.check_image,
    "from": links.check_mailbox,
    "reply_to": links.check_mailbox,
}
_CLEARER = {
    "Missing end of comment tag": "{# opens a comment that no #} closes; as text, write {{ '{#' }}"
}


class _Sandbox(SandboxedEnvironment):
    """A dot or a bracket reads data, and never an attribute of a Python object."""

    def getattr(self, obj: Any, attribute: str) -> Any:
        if type(obj) is dict and attribute in obj:
            return obj[attribute]
        if type(obj) is LoopContext and attribute in _LOOP_KEYS:
            return getattr(obj, attribute)
        if type(obj) is StrictUndefined:
            return obj
        return StrictUndefined(f"the key {attribute} is missing")

    def getitem(self, obj: Any, argument: Any) -> Any:
        return obj if type(obj) is StrictUndefined else look_up(obj, argument)


def _sandbox() -> _Sandbox:
    sandbox = _Sandbox(undefined=StrictUndefined, optimized=False)
    functions = FILTERS | {operation.__name__: operation for operation in OPERATIONS}
    sandbox.filters = {name: pass_context(function) for name, function in functions.items()}
    sandbox.tests = dict(TESTS)
    sandbox.globals = {}
    return sandbox


_SANDBOX = _sandbox()


class Text(NamedTuple):
    """A compiled field. `fixed` is the part that it prints whatever the variables are."""

    path: str
    fixed: str
    check: Callable[[str], str] | None
    """Raises `RenderError` for a result that its field cannot take."""
    run: Run | None
    """Yields the pieces of the text. None if the field has no tags."""
    prefers_gsm: bool = False
    fault: TemplateFault | None = None
    """Set if it compiles only as earlier releases read it. Such a text may not be pushed anew."""

    def render(self, scope: Scope) -> str:
        scope.prefers_gsm = self.prefers_gsm
        try:
            written = "".join(self.run(scope)).strip() if self.run else self.fixed
            return self.check(written) if self.check else written
        except (RenderError, UndefinedError) as error:
            problem = str(error)
        except TypeError, ValueError, ArithmeticError, RecursionError:
            # Python's own message can quote a value.
            problem = "a value does not suit what the template does with it"
        raise RenderError(f"{self.path}: {problem}")


def parse(source: str) -> nodes.Template:
    """Parse as Jinja2 does, except that a CSS id selector does not open a comment."""
    masked, count = _CSS_ID.subn(_MASKED_CSS_ID, source)
    tree = _SANDBOX.parse(masked)
    for node in tree.find_all((nodes.TemplateData, nodes.Const)) if count else ():
        if isinstance(node, nodes.TemplateData):
            node.data = node.data.replace(_MASKED_CSS_ID, "{#")
        elif isinstance(node, nodes.Const) and isinstance(node.value, str):
            node.value = node.value.replace(_MASKED_CSS_ID, "{#")
    return tree


def compile_text(
    source: str,
    path: str,
    name: str,
    variables: Collection[str],
    locale: str,
    *,
    is_gsm_cheaper: bool = False,
    as_plain: bool = False,
    verbatim: str | None = None,
) -> Text:
    """Compile one field, or raise `TemplateFault`.

    `path` is `locales.TAG.CHANNEL.NAME`. The field's `name` decides how values are escaped, and
    `locale` which plural forms it needs. With `as_plain`, HTML is rendered as plain text.
    `verbatim` names a variable that is not escaped.
    """

    def build(parser: Callable[[str], nodes.Template]) -> Text:
        with _faults_in(path):
            tree = parser(source)
            check_syntax(tree, variables, locale)
            fixed, check = _fixed_text(tree), _CHECKS.get(name)
            if all(isinstance(node, _PLAIN) for node in tree.find_all(nodes.Node)):
                return Text(path, html_to_text(fixed) if as_plain else fixed, check, run=None)
            rewritten = rewrite(tree, "body" if as_plain else name, verbatim, placeholders=as_plain)
            rewritten.set_environment(_SANDBOX)
            run = cast(Run, _SANDBOX.from_string(rewritten).root_render_func)
        if as_plain:
            return Text(path, "", check, as_plain_text(run))
        # An SMS whose own words need UCS-2 gains nothing from plainer values.
        prefers_gsm = (
            is_gsm_cheaper and is_gsm(fixed) and babel_locale(locale).text_direction == "ltr"
        )
        return Text(path, fixed, check, run, prefers_gsm)

    try:
        return build(parse)
    except TemplateFault as fault:
        # A stored template may have a fault in text that was once taken for a comment.
        with suppress(TemplateFault):
            return build(_SANDBOX.parse)._replace(fault=fault)
        raise


@contextmanager
def _faults_in(path: str) -> Iterator[None]:
    """Restate whatever compiling raises as a fault of this field."""
    try:
        yield
    except TemplateFault as fault:
        raise TemplateFault(fault.problem, path, fault.line) from None
    except TemplateSyntaxError as error:
        problem = _CLEARER.get(str(error.message), str(error.message))
        raise TemplateFault(problem, path, error.lineno or 1) from None
    except RecursionError, MemoryError:  # Python's parser reports depth as a MemoryError.
        raise TemplateFault(TOO_DEEP, path) from None
    except (SyntaxError, ValueError) as error:
        raise TemplateFault(f"cannot be compiled: {error.args[0]}", path) from None


def _fixed_text(tree: nodes.Template) -> str:
    outputs = (each for each in tree.body if isinstance(each, nodes.Output))
    parts = (part for output in outputs for part in output.nodes)
    return "".join(part.data for part in parts if isinstance(part, nodes.TemplateData)).strip()
