"""Compiles the text of one field."""

from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple, cast

from jinja2 import StrictUndefined, TemplateSyntaxError, UndefinedError, nodes, pass_context
from jinja2.runtime import LoopContext
from jinja2.sandbox import SandboxedEnvironment

from agents.templates import links, operations
from agents.templates.filters import FILTERS, TESTS, look_up
from agents.templates.rewrite import OPERATIONS, Operation, rewrite
from agents.templates.scope import RenderError, Scope
from agents.templates.syntax import TOO_DEEP, check_syntax
from schemas.templates import TemplateFault

_LOOP_KEYS = frozenset({"index", "index0", "revindex", "revindex0", "first", "last", "length"})
_PLAIN = (nodes.Output, nodes.TemplateData)
_PRINTERS: dict[str, Operation] = {"html": operations.html_text, "url": links.link_part}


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
    is_link: bool
    run: Callable[[Scope], Iterator[str]] | None
    """Absent if the fixed part is all there is."""

    def render(self, scope: Scope) -> str:
        try:
            written = "".join(self.run(scope)).strip() if self.run else self.fixed
            return links.check_link(written) if self.is_link else written
        except (RenderError, UndefinedError) as error:
            problem = str(error)
        except TypeError, ValueError, ArithmeticError, RecursionError:
            # Python's own message can quote a value.
            problem = "a value does not suit what the template does with it"
        raise RenderError(f"{self.path}: {problem}")


def parse(source: str) -> nodes.Template:
    return _SANDBOX.parse(source)


def compile_text(
    source: str, path: str, name: str, variables: Collection[str], locale: str
) -> Text:
    """The field's `name` decides how values are escaped, and `locale` which plurals it needs."""
    try:
        tree = parse(source)
        check_syntax(tree, variables, locale)
        fixed = _fixed_text(tree)
        if all(isinstance(node, _PLAIN) for node in tree.find_all(nodes.Node)):
            return Text(path, fixed, name == "url", run=None)
        rewritten = rewrite(tree, _PRINTERS.get(name, operations.text))
        rewritten.set_environment(_SANDBOX)
        run = _SANDBOX.from_string(rewritten).root_render_func
    except TemplateFault as fault:
        raise TemplateFault(fault.problem, path, fault.line) from None
    except TemplateSyntaxError as error:
        raise TemplateFault(str(error.message), path, error.lineno or 1) from None
    except RecursionError, MemoryError:  # Python's parser reports depth as a MemoryError.
        raise TemplateFault(TOO_DEEP, path) from None
    except (SyntaxError, ValueError) as error:
        raise TemplateFault(f"cannot be compiled: {error.args[0]}", path) from None
    return Text(path, fixed, name == "url", cast(Callable[[Scope], Iterator[str]], run))


def _fixed_text(tree: nodes.Template) -> str:
    outputs = (each for each in tree.body if isinstance(each, nodes.Output))
    parts = (part for output in outputs for part in output.nodes)
    return "".join(part.data for part in parts if isinstance(part, nodes.TemplateData)).strip()
