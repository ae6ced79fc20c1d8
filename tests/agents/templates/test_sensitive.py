import tomllib

import pytest

from agents.providers.base import Undeliverable
from schemas.templates import document_json, parse_template
from tests.support.scenes import Scene, template


@pytest.mark.parametrize(
    ("options", "is_kept"),
    [
        ({"category": "Security"}, False),
        ({"category": "security", "sensitive": False}, True),
        ({"category": "orders"}, True),
    ],
)
def test_a_security_code_stays_out_of_dead_letters_by_default(options, is_kept):
    scene = Scene()
    scene.sms.fail(Undeliverable("refused"))
    scene.template("code", template(**options))
    scene.send("code", text="918273")
    (letter,) = scene.letters()
    assert ("918273" in letter["payload"]) == is_kept


def test_the_default_is_not_stored_so_an_old_template_keeps_its_version():
    stored = parse_template(tomllib.loads(template(category="security")))
    assert stored.sensitive and b"sensitive" not in document_json(stored)
