import pytest

from app import unsubscribe_page as page
from schemas.documents import Brand, EmailIdentity

ROWS = [
    page.Row("category", "<b>Offers", True, True),
    page.Row("all", "marketing", False, False),
]


def test_a_brand_gives_its_name_logo_and_colour():
    looks = {"logo": "https://acme.example/logo.png", "color": "#0a7d55"}
    brand = Brand(EmailIdentity("Acme <hi@acme.example>"), variables=looks)
    html = page.preferences(ROWS, "", brand, ["en"]).text
    assert '<img src="https://acme.example/logo.png" alt="Acme">' in html and "#0a7d55" in html


def test_a_brands_and_a_categorys_text_stays_text():
    looks = {"name": "<b>Acme", "logo": "javascript:alert(1)", "color": "red}body{display:none"}
    html = page.preferences(ROWS, "", Brand(variables=looks), ["en"]).text
    assert not any(each in html for each in ("<b>", "javascript", "display:none"))


@pytest.mark.parametrize("language", page._TEXTS)
def test_each_language_has_every_text(language):
    assert page._TEXTS[language].keys() == page._TEXTS["en"].keys()
    assert f'lang="{language}"' in page.problem(503, ["tlh", language]).text
