import gc
import tomllib
import weakref

import pytest

from agents.documents import BRAND, CATEGORY, LAYOUT
from tests.support.scenes import Scene, template
from tests.support.templates import fault


def test_old_versions_leave_memory_and_can_still_be_read():
    world, held = Scene(), []
    controls = world.agents.controls
    for number in range(100):
        world.template("t", template(body=str(number)))
        held.append(weakref.ref(controls.template("t")))
    versions = controls.templates.versions("t")
    for number, version in enumerate(reversed(versions)):
        held.append(weakref.ref(old := controls.template("t", version)))
        assert old.render("sms", {}, "en", "UTC", "en").body == f"sms {number}"
    gc.collect()
    assert len(versions) == 100
    assert len({id(each()) for each in held if each()}) == 33


def test_a_category_has_a_default_for_each_channel():
    world = Scene()
    world.document("categories", "Offers", "default = { email = false }")
    offers = world.agents.controls.category("offers")
    assert (offers.is_on("email"), offers.is_on("push")) == (False, True)
    assert world.agents.controls.users_of(CATEGORY, "offers") == ["the template offer"]


@pytest.mark.parametrize(
    ("kind", "source", "problem"),
    [
        (CATEGORY, "default = { emial = false }", "default.emial: 'emial' is not known; did you"),
        (CATEGORY, 'default = "no"', "default: expected `bool`"),
        (CATEGORY, 'label = { english = "x" }', "label.english: is not a known locale"),
        (BRAND, 'email.from = "Acme"', "email.from: must be an email address"),
        (BRAND, 'email.reply_to = "a@b.example, c@d.example"', "email.reply_to: must be"),
        (BRAND, 'email.form = "a@b.example"', "email.form: is not known; did you mean from?"),
        (BRAND, 'sms.from = "Acme Incorporated"', "sms.from: must be a number"),
        (LAYOUT, "locales = {}", "locales: must have at least one"),
        (LAYOUT, "[locales.en]", "locales.en: needs html, body or both"),
        (LAYOUT, 'locales.en.html = "<p>"', "locales.en.html: must hold {{ content }}"),
        (LAYOUT, 'locales.en.body = "{{ contents }}"', "did you mean content?"),
        (LAYOUT, 'locales.en.html = "{% set content = user.bio %}{{ content }}"', "only as"),
    ],
)
def test_a_fault_is_named(kind, source, problem):
    assert problem in str(fault(kind.read, "a", tomllib.loads(source)))
