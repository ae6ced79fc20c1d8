"""Digests together with brands, profiles, paused campaigns and quiet hours."""

import pytest

from tests.support.scenes import Scene, bodies

ITEMS = "{% for item in digest.items %}{{ item.text }}{% endfor %}"


def digesting(body=ITEMS):
    scene = Scene()
    scene.template(
        "news",
        f"""
        category = "news"
        priority = "marketing"
        steps = [{{ channels = ["inbox"] }}, {{ channels = ["email"], digest = "1h" }}]
        variables = {{ text = "string" }}
        [locales.en]
        inbox.body = "row"
        email = {{ subject = "News", body = "{body}" }}
        """,
    )
    return scene


def test_a_summary_may_compute_with_the_profile_and_the_brand():
    scene = digesting("{{ user.points | number }} {{ brand.bonus * 2 }} " + ITEMS)
    scene.document("brands", "acme", "variables = { bonus = 3 }")
    scene.update("ana", data={"points": 1200})
    for text in "ab":
        scene.send("news", text=text, brand="acme")
    scene.advance("2h")
    assert bodies(scene.email) == ["1,200 6 ab"]


@pytest.mark.parametrize("order", ["ab", "ba"])
@pytest.mark.parametrize(("action", "later"), [("resume", ["b"]), ("cancel", [])])
def test_a_paused_campaign_stays_out_of_a_summary_and_holds_up_no_other(order, action, later):
    scene = digesting()
    for text in order:
        scene.send("news", text=text, campaignId=text)
    scene.advance("1m")
    scene.order("pause", "campaign", "b")
    scene.advance("2h")
    assert bodies(scene.email) == ["a"]
    scene.order(action, "campaign", "b")
    scene.advance("2h")
    assert (bodies(scene.email), scene.unfinished()) == (["a", *later], [])


def test_what_is_read_or_cancelled_during_quiet_hours_is_left_out():
    scene = digesting()
    scene.prefer(quietHours={"start": "12:30", "end": "15:00"})
    read, _, cancelled = (scene.send("news", text=text) for text in "abc")
    scene.advance("2h")
    scene.mark_inbox("ana", "read", read)
    scene.cancel(cancelled)
    scene.advance("59m")
    assert not scene.email.calls
    scene.advance("10m")
    assert bodies(scene.email) == ["b"]


def test_a_cancelled_campaign_that_is_sent_again_skips_what_a_summary_has_shown():
    scene = digesting()
    first = {"text": "a", "campaignId": "sale", "idempotencyKey": "k", "channels": ["email"]}
    scene.send("news", **first)
    scene.send("news", text="b")
    scene.advance("2h")
    scene.order("cancel", "campaign", "sale")
    scene.advance("1s")
    scene.send("news", **first)
    scene.advance("2h")
    assert bodies(scene.email) == ["ab"]
