import pytest

from tests.support.templates import build, fault

SMS = {"sms": {"body": "Hi"}}
KINDS = {"s": "string", "i": "integer", "n": "number", "b": "boolean", "l": "list", "o": "object?"}
GOOD = {"s": "", "i": 0, "n": 1, "b": False, "l": []}


@pytest.fixture(scope="module")
def typed():
    return build({"en": SMS}, variables=KINDS)


@pytest.mark.parametrize(
    ("locales", "settings", "field"),
    [
        ({"english": SMS}, {}, "locales.english"),
        ({"en-UK": SMS}, {}, "locales.en-UK"),
        ({"pt-BR": SMS, "pt_br": SMS}, {}, "locales.pt_br"),
        ({"en": SMS}, {"default_locale": "fr"}, "default_locale"),
        ({"en": SMS}, {"channels": ["sms", "email"]}, "channels"),
        ({"en": SMS}, {"variables": {"first-name": "string"}}, "variables.first-name"),
        ({"en": SMS}, {"variables": {"digest": "string"}, "digest": "1m"}, "variables.digest"),
        ({"en": SMS, "fr": {"push": "inbox"}}, {}, "locales.fr.push"),
        ({"en": {"sms": "inbox", "inbox": {"body": "Hi"}}}, {}, "locales.en.sms"),
        ({"en": {"sms": {"body": "Hi", "title": "News"}}}, {}, "locales.en.sms.title"),
        ({"en": {"email": {"body": "Hi"}}}, {}, "locales.en.email.subject"),
        ({"en": {"sms": {"body": " "}}}, {}, "locales.en.sms.body"),
        ({"en": {"sms": {"body": "x" * 1601}}}, {}, "locales.en.sms.body"),
        ({"en": {"push": {"body": "Hi", "title": "Ж" * 1800}}}, {}, "locales.en.push.title"),
        ({"en": {"push": {"body": "Hi", "data": {"from": "a"}}}}, {}, "locales.en.push.data.from"),
    ],
)
def test_a_fault_names_its_field(locales, settings, field):
    assert fault(build, locales, **settings).field == field


def test_content_may_exist_for_a_channel_that_is_not_listed():
    compiled = build({"en": SMS | {"inbox": {"body": "Row"}, "push": "inbox"}}, channels=["sms"])
    assert compiled.channels_with_content == {"sms", "inbox", "push"}
    assert compiled.render("push", {}, "en", "UTC", "en").body == "Row"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"s": None}, "variables.s: is required"),
        ({"s": 7}, "variables.s: must be a string"),
        ({"i": True}, "variables.i: must be an integer"),
        ({"i": "5"}, "variables.i: must be an integer"),
        ({"n": float("nan")}, "variables.n: must be a number"),
        ({"o": [1]}, "variables.o: must be an object"),
    ],
)
def test_variables_are_held_to_their_types(typed, change, message):
    typed.check_variables(GOOD | {"o": None, "undeclared": 1})
    assert str(fault(typed.check_variables, GOOD | change)) == message


def test_phps_empty_map_is_an_empty_object():
    source = "{{ o.name | default('none') }}{% for key in o %}{{ key }}{% endfor %}"
    compiled = build({"en": {"sms": {"body": source}}}, variables={"o": "object"})
    compiled.check_variables({"o": []})
    assert compiled.render("sms", {"o": []}, "en", "UTC", "en").body == "none"


def test_cells_take_their_declared_types(typed):
    cells = {"s": "007", "i": " 5.0", "n": "1.5", "b": "TRUE", "l": "[1]", "o": "", "extra": "1"}
    expected = {"s": "007", "i": 5, "n": 1.5, "b": True, "l": [1], "extra": "1"}
    assert typed.convert_cells(cells) == expected


@pytest.mark.parametrize(("name", "cell"), [("i", "1.5"), ("n", "1,234"), ("b", "2"), ("l", "a")])
def test_a_doubtful_cell_is_refused(typed, name, cell):
    assert fault(typed.convert_cells, {name: cell}).field == f"variables.{name}"


def test_a_digest_lists_its_messages_with_their_optional_variables():
    source = "{{ digest.count }}:{% for m in digest.items %} {{ m.who }}{{ m.note }}{% endfor %}"
    variables = {"who": "string", "note": "string?"}
    compiled = build({"en": {"sms": {"body": source}}}, variables=variables, digest="10m")
    items = [{"who": "Ana", "note": "!"}, {"who": "Ben", "note": None}, {"who": "Cy"}]
    compiled.check_variables(items[-1])
    values = items[-1] | {"digest": {"count": 3, "items": items}}
    assert compiled.render("sms", values, "en", "UTC", "en").body == "3: Ana! Ben Cy"


def test_css_does_not_hide_a_fault_from_a_new_template():
    html = "<style>@media print{#hero{top:0}}</style>{{ nmae }}{# note #}"
    found = fault(build, {"en": {"email": {"subject": "Hi", "body": "Hi", "html": html}}})
    assert "nmae is not a declared variable" in found.problem
