"""Layouts, `user` and `brand`, and the plain part."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agents.providers.base import RetryLater
from agents.templates import RenderError, plain_text
from agents.templates.context import Context
from tests.support.scenes import Scene, bodies, template
from tests.support.templates import build, fault, render

LAYOUT = """
[locales.en]
html = '<h1>{{ brand.name }}</h1>{{ content }}<a href="{{ unsubscribe_url }}">Leave</a>'
[locales.de]
html = "<h1>{{ subject }}</h1>{{ content }}"
body = "{{ content }}\\nTschüss {{ user.first_name }}"
"""
LETTER = """
category = "news"
priority = "marketing"
channels = ["email"]
brand = "acme"
locales.en.email = { subject = "News", html = "<p>Hi {{ user.first_name | default('you') }}</p>%s" }
locales.de.email = { subject = "Neues", html = "<p>Hallo</p>" }
"""
WHOLE = """\
<!doctype html>
<html><head><title>Receipt</title><style>@media(max-width:9px){#hero{color:red}}</style></head>
<body><div style="display:none;">Preview</div><!--[if mso]><table><tr><td><![endif]-->
<table><tr><td><p>One &amp; two</p></td><td><table><tr><td>Tea</td><td>3</td></tr></table></td></tr>
</table><a href="https://a.example/?a=1&amp;b=2"><img alt="Shop"></a> <a href="#top">Top</a>
</body></html>"""


def newsletter(extra=""):
    world = Scene()
    world.document("layouts", "main", LAYOUT)
    world.document("brands", "acme", 'layout = "main"\nvariables.name = "A & Co"')
    world.template("letter", LETTER % extra)
    return world


def test_a_layout_goes_around_the_mail_and_values_are_escaped_once():
    world = newsletter()
    world.update("ana", data={"first_name": "<Ana> {{ 1 }}"})
    world.send("letter")
    (sent,) = world.email.accepted
    link = sent.unsubscribe_url
    assert sent.content.html == (
        f'<h1>A &amp; Co</h1><p>Hi &lt;Ana&gt; {{{{ 1 }}}}</p><a href="{link}">Leave</a>'
    )
    assert sent.content.body == f"A & Co\n\nHi <Ana> {{{{ 1 }}}}\n\nLeave ({link})"


def test_the_layout_is_in_the_language_of_the_mail():
    world = newsletter()
    world.update("ana", locale="de-AT", data={"first_name": "Ana"})
    world.send("letter")
    content = world.email.accepted[0].content
    assert (content.html, content.body) == ("<h1>Neues</h1><p>Hallo</p>", "Hallo\nTschüss Ana")


def test_a_newsletter_stores_what_differs_and_is_converted_once(monkeypatch):
    converted, convert = [], plain_text.html_to_text
    monkeypatch.setattr(plain_text, "html_to_text", lambda h: converted.append(h) or convert(h))
    world = newsletter("<p>Dear reader.</p>" * 3000)
    world.email.fail(*[RetryLater("451")] * 3)
    for name in world.crowd(3):
        world.update(name, data={"first_name": name.title(), "secret": "not shown"})
        world.send("letter", name)
    assert max(len(value) for _, _, value in world.stored("deliveries")) < 1000
    assert world.traces("not shown") == {"users"}
    world.advance("1m")
    assert sorted(body.split("\n")[2] for body in bodies(world.email)) == [
        f"Hi User{number}" for number in range(3)
    ]
    assert len(converted) == 2  # The template and the layout.


def test_a_whole_document_is_left_as_it_is():
    world = newsletter()
    fields = f"subject = 'Hi'\nhtml = '''{WHOLE}'''"
    world.template("whole", LETTER.partition("locales")[0] + f"[locales.en.email]\n{fields}")
    world.send("whole")
    content = world.email.accepted[0].content
    assert content.html == WHOLE
    assert content.body == "One & two\n\nTea 3\n\nShop (https://a.example/?a=1&b=2) Top"


def test_a_template_can_do_without_its_brands_layout():
    world = newsletter()
    world.template("bare", 'layout = ""' + LETTER % "")
    world.send("bare")
    assert world.email.accepted[0].content.html == "<p>Hi you</p>"


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.text("ab<>&\"'/\ufdd10\ufdd2", min_size=1), max_size=4))
def test_the_plain_part_follows_loops_and_takes_values_as_text(items):
    html = "<p>List</p><table>{% for each in items %}<tr><td>[{{ each }}]</td></tr>{% endfor %}"
    body = render("email", {"subject": "Hi", "html": html}, {"items": items}).body
    kept = render("email", {"subject": "Hi", "body": html}, {"items": items}).body
    assert body.split() == ["List", *(f"[{each.split(']')[0]}]" for each in kept.split("[")[1:])]


def test_mail_that_is_all_pictures_has_its_subject_as_its_text():
    assert render("email", {"subject": "Sale", "html": '<img src="a.png">'}, {}).body == "Sale"


def test_a_templates_own_variable_comes_before_the_profile_and_the_brand():
    world = newsletter()
    own = template("sms", body="{{ user.name }} {{ brand }}", brand="acme")
    world.template("own", own.replace('text = "string?"', 'user = "object", brand = "string"'))
    world.template("profile", template("sms", body="{{ user.name }} {{ user.id }}{{ user.no }}"))
    world.update("ana", data={"name": "Ana"})
    for name in ("own", "profile"):
        world.send(name, variables={"user": {"name": "Given"}, "brand": "Nike"})
    assert bodies(world.sms) == ["sms Given Nike", "sms Ana ana"]


def test_a_steps_condition_reads_the_profile_and_the_brand():
    world = newsletter()
    steps = """steps = [{ channels = ["sms"], if = "user.vip and brand.id == 'acme'" }]"""
    world.template("vip", template(brand="acme").replace('channels = ["sms"]', steps))
    world.send("vip", text="before")
    world.update("ana", data={"vip": True})
    world.send("vip", text="after")
    assert bodies(world.sms) == ["sms after"]


def test_a_link_may_start_with_the_brands_site():
    push = {"body": "Hi", "url": "{{ brand.site }}/o/{{ id }}", "image": "{{ brand.logo }}"}
    compiled = build({"en": {"push": push}}, variables={"id": "string"})

    def with_brand(**brand):
        return compiled.render("push", {"id": "a/b"}, "en", "UTC", "en", Context(brand=brand))

    content = with_brand(site="https://a.example", logo="https://a.example/a b.png")
    assert (content.url, content.image) == (
        "https://a.example/o/a%2Fb",
        "https://a.example/a%20b.png",
    )
    assert with_brand(site="https://a.example").image is None
    with pytest.raises(RenderError, match="image: must start with https"):
        with_brand(site="https://a.example", logo="logo.png")


@pytest.mark.parametrize(
    ("translation", "top", "problem"),
    [
        ({"sms": {}}, {}, "locales.en.sms.body: is required"),
        ({"email": {"subject": "Hi"}}, {}, "locales.en.email.body: is required"),
        ({"email": {"subject": "Hi", "body": "Hi", "from": "Acme"}}, {}, "email.from: must be"),
        ({"email": {"subject": "Hi", "body": "Hi"}}, {"from": "Acme"}, "from: must be"),
        ({"sms": {"body": "Hi"}}, {"reply_to": "a@b.example"}, "reply_to: is for email"),
        ({"push": {"body": "Hi", "url": "{{ brand.site }}{{ user.id }}"}}, {}, "must start with"),
    ],
)
def test_a_fault_is_named(translation, top, problem):
    assert problem in str(fault(build, {"en": translation}, **top))


@pytest.mark.parametrize(
    "link", ["{{ text }}", " {{ text }}/x", "{% if text %}{{ text }}{% endif %}"]
)
def test_a_value_cannot_make_a_link_in_html_run_code(link):
    html = f"""'<a HREF="{link}">Go</a> {{{{ text }}}}'"""
    world = Scene()
    world.template("go", template("email").replace('body = "email {{ text }}"', f"html = {html}"))
    for value in ("javascript:alert(1)", " Java\nScript:x", "\x01data:text/html,x"):
        assert world.outcome(world.send("go", text=value)) == ("failed", "render_failed")
    world.send("go", text="https://a.example/?a=1&b=javascript:")
    (message,) = world.email.accepted
    assert message.content.html.count("https://a.example/?a=1&amp;b=javascript:") == 2
