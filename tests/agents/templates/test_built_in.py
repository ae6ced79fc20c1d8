from itertools import product

import pytest

from agents.templates import built_in_templates, compile_template

ENGAGEMENT = built_in_templates()["engagement_aggregated"]
EVENT_TYPES = ["like", "share", "follow", "comment", "mention", "bookmark"]


def sentence(count, first, recent, event="like", entity="post", locale="en"):
    values = {
        "count": count,
        "others_count": count - 1,
        "first_actor": first,
        "recent_actors": recent,
        "event_type": event,
        "entity_type": entity,
        "entity_id": "7",
        "entity_preview": None,
        "data": None,
    }
    ENGAGEMENT.check_variables(values)
    row, push = (ENGAGEMENT.render(each, values, locale, "UTC", "en") for each in ("inbox", "push"))
    assert row == push
    return row.body


def test_it_passes_the_checks_that_start_up_skips():
    assert compile_template(ENGAGEMENT.id, ENGAGEMENT.template).version == ENGAGEMENT.version


@pytest.mark.parametrize(
    ("count", "first", "recent", "who"),
    [
        (1, "Jane Smith", ["Jane Smith"], "Jane Smith"),
        (2, "Jane", ["Bo", "Jane"], "Jane and Bo"),
        (3, "Jane", ["Cy", "Bo", "Jane"], "Jane, Bo and Cy"),
        (3, "Jane", ["Cy", "Bo"], "Jane, Bo and Cy"),
        (5, "Jane Smith", ["Ed", "Di", "Cy"], "Jane Smith and 4 others"),
        (1200, "Jane", [], "Jane and 1,199 others"),
        (2, "Sam", ["Sam", "Sam"], "Sam and 1 other"),
        (3, "Sam", ["Bo", "Sam", "Sam"], "Sam and 2 others"),
        (3, "Jane", ["Bo", "Jane"], "Jane and 2 others"),
        (2, None, ["Bo"], "Bo and 1 other"),
        (1, None, [], "Someone"),
        (4, None, [], "4 people"),
    ],
)
def test_everyone_is_named_or_counted(count, first, recent, who):
    assert sentence(count, first, recent) == f"{who} liked your post"


@pytest.mark.parametrize(
    ("locale", "count", "event", "entity", "expected"),
    [
        ("en", 1, "follow", "user", "Jo started following you"),
        ("en", 1, "comment", "comment", "Jo replied to your comment"),
        ("en", 1, "mention", "story", "Jo mentioned you in a story"),
        ("en", 1, "bookmark", "live_stream", "Jo interacted with your live stream"),
        ("fr", 5, "like", "post", "Jo et 4 autres personnes ont aimé votre publication"),
        ("de", 1, "share", "story", "Jo hat deine Story geteilt"),
        ("es", 5, "like", "board", "A Jo y 4 personas más les gustó tu contenido"),
        ("ru", 1, "share", "post", "Jo делится вашей публикацией"),
        ("ru", 3, "follow", "profile", "Jo и ещё 2 человека подписались на вас"),
        ("ru", 6, "follow", "profile", "Jo и ещё 5 человек подписались на вас"),
        ("ar", 3, "like", "post", "إعجاب بمنشورك من قِبل \u2068Jo\u2069 وشخصين آخرين"),
    ],
)
def test_each_language_has_its_own_grammar(locale, count, event, entity, expected):
    assert sentence(count, "Jo", [], event, entity, locale) == expected


def test_spanish_writes_e_before_the_sound_of_i():
    assert sentence(2, "Ana", ["Inés"], "share", locale="es").startswith("Ana e Inés ")


def test_a_name_cannot_break_out_of_its_isolate():
    assert sentence(1, "a\u2069\u202eb", [], locale="ar").endswith("\u2068ab\u2069")


@pytest.mark.parametrize("locale", ["en", "fr", "de", "es", "ru", "ar"])
def test_every_combination_is_one_tidy_sentence_of_its_own(locale):
    groups = [(1, "A", []), (2, "A", ["B"]), (3, "A", ["C", "B"]), (1, None, [])]
    groups += [(count, first, []) for count in (2, 3, 12, 101) for first in ("A", None)]
    for entity in ("post", "comment", "story", "profile", "photo", "video", "board"):
        cases = list(product(groups, EVENT_TYPES))
        sentences = {sentence(*group, event, entity, locale) for group, event in cases}
        assert len(sentences) == len(cases)
        assert all(each == " ".join(each.split()) and "#" not in each for each in sentences)
