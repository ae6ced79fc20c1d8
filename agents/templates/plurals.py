"""`plural(count, one='# like', other='# likes')`, by the CLDR rules of the text's language."""

import re
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache

from jinja2 import nodes

from agents.templates.formats import FORMAT_STEPS, format_number
from agents.templates.locales import babel_locale
from agents.templates.operations import concat
from agents.templates.scope import Scope, as_number
from agents.templates.sms import to_gsm
from schemas.templates import TemplateFault

FORMS = ("zero", "one", "two", "few", "many", "other")

_COUNT_MARK = re.compile(r"(?<!#)#(?!#)")

Piece = nodes.Expr | None
"""Part of a form's text. `None` is where the count goes."""


def check_call(call: nodes.Call, locale: str) -> None:
    given = [keyword.key for keyword in call.kwargs]
    if len(call.args) != 1 or len(set(given) & set(FORMS)) != len(given):
        problem = f"plural takes a count, then any of the forms {', '.join(FORMS)}"
        raise TemplateFault(problem, line=call.lineno)
    if lacking := [form for form in _needed_forms(locale) if form not in given]:
        problem = f"plural lacks {', '.join(lacking)}, which this language needs"
        raise TemplateFault(problem, line=call.lineno)
    for keyword in call.kwargs:
        for part in _parts(keyword.value):
            _check_part(part)


def pieces(form: nodes.Expr) -> Iterator[Piece]:
    """Splits at the author's `#` before any variable is read, so a `#` in a name stays."""
    for part in _parts(form):
        if not (isinstance(part, nodes.Const) and isinstance(part.value, str)):
            yield part
            continue
        for index, text in enumerate(_COUNT_MARK.split(part.value)):
            if index:
                yield None
            if text:
                yield nodes.Const(text.replace("##", "#"))


def plural(scope: Scope, value: object, **forms: Sequence[object]) -> str:
    """Write the form that suits the count. Each form is given as its text, split at each `#`."""
    count = as_number(value)
    scope.spend(FORMAT_STEPS)
    form = "zero" if count == 0 and "zero" in forms else _form(count, scope.audience.text)
    first, *rest = forms.get(form) or forms["other"]
    parts = [first]
    for text in rest:
        written = format_number(count, scope.audience.counts)
        parts += (to_gsm(written) if scope.prefers_gsm else written, text)
    return concat(scope, *parts)


@lru_cache(maxsize=4096)
def _form(count: int | float, locale: str) -> str:
    return babel_locale(locale).plural_form(count)


@cache
def _needed_forms(locale: str) -> list[str]:
    """The forms that counts under 200 take. Rarer ones, as for French millions, use `other`."""
    reached = {_form(count, locale) for count in range(200)} | {"other"}
    return [form for form in FORMS if form in reached]


def _parts(form: nodes.Expr) -> list[nodes.Expr]:
    if isinstance(form, nodes.Concat):
        return [part for child in form.nodes for part in _parts(child)]
    return [form]


def _check_part(part: nodes.Expr) -> None:
    if isinstance(part, nodes.Const) and "{{" in str(part.value):
        problem = "in a plural form, join a variable with ~, as in '# from ' ~ name"
        raise TemplateFault(problem, line=part.lineno)
    quoted = () if isinstance(part, nodes.Call) else part.find_all(nodes.Const)
    if any("#" in str(constant.value) for constant in quoted):
        problem = "in a plural form, # works in quoted text, but not under a filter or an if"
        raise TemplateFault(problem, line=part.lineno)
