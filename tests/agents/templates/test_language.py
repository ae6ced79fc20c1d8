import contextlib
import traceback

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agents.templates import RenderError
from agents.templates.language import compile_text
from schemas.errors import Invalid
from tests.support.templates import body, fault, render

ORDER = {"items": [{"name": "Tea"}, {"name": "Jam"}], "coupon": None, "total": 19.99}
MANY = list(range(3000))


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("{{ order.items | length }}", "2"),
        ("{{ order['items'][-1].name | upper }}", "JAM"),
        ("{{ order.items | join(', ', attribute='name') }}", "Tea, Jam"),
        ("{% for i in order.items[:1] %}{{ loop.index }}. {{ i.name }}{% endfor %}", "1. Tea"),
        ("{% for k, v in order.items[0] | items %}{{ k }}={{ v }}{% endfor %}", "name=Tea"),
        ("{% set cost = order.total * 3 %}{{ cost }} {{ cost > 50 }}", "59.97 true"),
        ("{{ order.coupon | default('no') }} {{ order.a.b | default('none') }}", "no none"),
        ("{{ 'yes' if order.gift is defined else 'no' }}", "no"),
        ("{{ 'a long name' | truncate(7) | title | replace('A', 'One') }}", "One Long…"),
        ("[{{ note }}{{ note | upper }}{{ note | money('USD') }}{{ 'x' if note }}]", "[]"),
        ("{% for each in note %}{{ each }}{% else %}nothing{% endfor %}", "nothing"),
        ("[{{ unsubscribe_url }}]", "[]"),
        ("{% raw %}{{ order }}{% endraw %}{# a comment #}", "{{ order }}"),
    ],
)
def test_the_language_does_what_the_manual_says(source, expected):
    assert body(source, order=ORDER, note=None) == expected


@pytest.mark.parametrize(
    "css",
    [
        "@media(max-width:480px){#hero{width:100%}}",
        "@media print{#a,#b>p{color:#fff}}@supports(gap:0){#c{gap:0}}",
        "@media screen {#hero img,\n.wide {\n  margin: 0 }\n}",
        ".card{#title{color:red}}",
    ],
)
@pytest.mark.parametrize("comment", ["", "{# note #}", "{#note#}", "{#- a {{ name }} -#}"])
def test_css_that_looks_like_a_comment_is_kept(css, comment):
    source = f"<style>{css}</style><p>{{{{ name }}}}</p>{comment}."
    content = render("email", {"subject": "Hi", "body": "Hi", "html": source}, {"name": "Ana"})
    assert content.html == f"<style>{css}</style><p>Ana</p>."


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("a{#p{color:red}#}b", "ab"),
        ("a{# @media print{#x{top:0}} @media screen{#y{top:0}} #}b", "ab"),
        ("{% raw %}a{#x{top:0}}{% endraw %}", "a{#x{top:0}}"),
        ("{{ 'a{#x{top:0}}' }} {{ '{#' }}", "a{#x{top:0}} {#"),
        ("a{#row-{{ n }}{top:0}}", "a{#row-1{top:0}}"),
    ],
)
def test_css_and_real_comments_go_together(source, expected):
    assert body(source, n=1) == expected


def test_a_stored_text_whose_css_hid_a_fault_still_compiles():
    text = compile_text("a{#x{top:0}}{{ nmae }}{# note #}b", "path", "html", (), "en")
    assert text.fixed == "ab"
    assert "nmae is not a declared variable" in text.fault.problem


def test_a_value_is_never_read_as_a_template():
    assert body("{{ name }}", name="{{ 7 * 7 }}") == "{{ 7 * 7 }}"


@pytest.mark.parametrize(
    "expression",
    [
        "order.missing",
        "order.keys",
        "order.coupon",
        "order.coupon ~ ''",
        "order.coupon | upper",
        "order.items[5]",
        "order.items",
        "order.items | join(', ')",
        "order.missing | money('USD')",
        "'yes' if order.missing else 'no'",
        "order.__class__",
        "order.items[0].name.upper",
        "order.total / 0",
    ],
)
def test_what_is_missing_or_cannot_be_printed_fails_the_message(expression):
    with pytest.raises(RenderError, match=r"^locales\.en\.email\.body: "):
        body("Hi {{ " + expression + " }}", order=ORDER)


@pytest.mark.parametrize(
    "expression",
    [
        "order[code]",
        "code | date",
        "code | number",
        "1 | money(code)",
        "1 | date(code ~ 'qqqqqqq')",
        "code + 1",
        "code < 1",
        "code[code:]",
        "plural(code, one='a', other='b')",
    ],
)
def test_an_error_never_holds_a_value(expression):
    values = {"code": "hunter2", "order": {}}
    with pytest.raises(RenderError) as raised:
        body("{{ " + expression + " }}", **values)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value)).lower()


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("{{ name", "unexpected end"),
        ("Order {#7}", "opens a comment that no #} closes"),
        ("{{ nmae }}", "nmae is not a declared variable; did you mean name?"),
        ("{% for a in name %}{% set b = a %}{% endfor %}{{ b }}", "b is not a declared"),
        ("{{ digest.count }}", "digest is not a declared"),
        ("{{ self }}", "self is not a declared"),
        ("{{ name | uper }}", "did you mean upper?"),
        ("{{ name | safe }}", "always escaped"),
        ("{{ name | center(999999999) }}", "no center filter"),
        ("{{ name | loop_over(0) }}", "no loop_over filter"),
        ("{{ name | money }}", "missing a required argument: 'currency'"),
        ("{{ name | money('EURO') }}", "ISO 4217"),
        ("{{ name | date('%Y') }}", "CLDR pattern"),
        ("{{ name | number(999999) }}", "0 to 9 decimals"),
        ("{{ name is even }}", "the only tests"),
        ("{{ name.upper() }}", "only function"),
        ("{% for i in range(9) %}{% endfor %}", "only function"),
        ("{{ 9 ** 9 ** 9 }}", "** is not allowed"),
        ("{{ 1e999 }}", "18 digits"),
        ("{{ " + "9" * 5000 + " }}", "cannot be compiled"),
        ("{{ '\\ud800' }}", "half of a character"),
        ("{% macro m() %}{% endmacro %}", "macro is not allowed"),
        ("{% include 'other' %}", "include is not allowed"),
        ("{% for a in name recursive %}{% endfor %}", "recursive"),
        ("{% set name = [name, name] %}", "only fixed values"),
        ("{{ name" + " | upper" * 40 + " }}", "nested more than 32"),
        ("{{ " + "(" * 5000 + "1" + ")" * 5000 + " }}", "nested more than 32"),
        ("{{ name }}" * 5001, "more than 5,000"),
    ],
    ids=lambda value: value[:30],
)
def test_a_fault_in_the_text_is_found_before_any_message(source, problem):
    found = fault(body, source, name="Ana")
    assert found.field == "locales.en.email.body"
    assert problem in found.problem


@pytest.mark.parametrize(
    "source",
    [
        "{% for a in many %}{% for b in many %}{% for c in many %}" + "{% endfor %}" * 3,
        "{% for a in many %}" + "x" * 50_000 + "{% endfor %}",
        "{% for a in many %}{{ long }}{% endfor %}",
        "{% for a in many %}{{ a in many }}{% endfor %}",
        "{% for a in many %}{% set b = many[1:] %}{% endfor %}",
        "{% for a in many %}{% set b = many | without(a) %}{% endfor %}",
        "{% for a in many %}{{ a | date }}{{ a | time }}{% endfor %}",
        "{% set long = long ~ long %}" * 60,
        "{{ long | replace('', long) }}",
        "{{ many | join(long) }}",
        "{% set n = 99999 %}" + "{% set n = n * n %}" * 60,
    ],
    ids=lambda source: source[:70],
)
def test_runaway_work_is_stopped(source):
    with pytest.raises(RenderError, match="limit of"):
        body(source, many=MANY, long="x" * 50_000)


@pytest.mark.parametrize("source", ["{{ 'x' * 999999999 }}", "{{ '%999999999d' % 1 }}"])
def test_arithmetic_cannot_build_text(source):
    with pytest.raises(RenderError, match="expected a number"):
        body(source)


def test_a_receipt_of_a_thousand_lines_is_within_the_limit():
    source = """{% for line in lines %}{{ line.name }} {{ line.price | money('USD') }}
{{ (line.price * 2) | money('USD') }}
{% endfor %}"""
    assert body(source, lines=[{"name": "Tea", "price": 2}] * 1000).count("$4.00") == 1000


_FORMS = [
    "(A ~ B)", "(A + B)", "(A % B)", "(A / B)", "(A < B)", "(A in B)", "(A == B)", "(A or B)",
    "(-A)", "(A if B)", "(A)[B]", "(A)[B:]", "(A).k", "(A is defined)", "(A | default(B))",
    "(A | money(B))", "(A | number(B))", "(A | date(B))", "(A | time)", "(A | truncate(B))",
    "(A | join(B))", "(A | without(B))", "(A | items)", "(A | last)", "(A | length)",
    "(A | urlencode)", "plural(A, one='#' ~ B, other=B)",
]  # fmt: skip
_EXPRESSIONS = st.recursive(
    st.sampled_from(["s", "n", "f", "l", "o", "absent", "0", "'USD'", "none", "[1]", "{'k': 2}"]),
    lambda inner: st.builds(
        lambda form, a, b: form.replace("A", "{0}").replace("B", "{1}").format(a, b),
        st.sampled_from(_FORMS),
        inner,
        inner,
    ),
    max_leaves=4,
)


@settings(derandomize=True, max_examples=400, deadline=None)
@given(_EXPRESSIONS, st.text(max_size=12), st.integers(), st.floats())
def test_any_expression_renders_or_fails_in_a_stated_way(expression, s, n, f):
    with contextlib.suppress(Invalid, RenderError):
        source = "<{{ " + expression + " }}>"
        assert body(source, s=s, n=n, f=f, l=[s, n], o={"k": [f]}, absent=None).startswith("<")
