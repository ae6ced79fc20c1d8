import pytest

from schemas.errors import Conflict, Invalid, NotFound, OverQuota
from schemas.topics import NOTIFICATIONS_MARKETING, NOTIFICATIONS_TRANSACTIONAL
from tests.support.scenes import EMAIL, PHONE, Scene, bodies, offer, template
from tests.support.templates import OTP_TOML

SENT = ("sent", "accepted_by_provider")


@pytest.fixture
def world():
    return Scene()


def publish(world, topic=NOTIFICATIONS_TRANSACTIONAL, **fields):
    world.publish(topic, world.request(**{"userId": "ana", "templateId": "order"} | fields))


def test_a_request_goes_to_every_address_of_every_channel(world):
    world.update("ana", "device", platform="android", token="tablet")
    world.template("all", template("sms email push inbox"))
    sent = world.send("all", traceId="trace-1", text="private words")
    assert [m.address for m in world.sms.accepted + world.email.accepted] == [PHONE, EMAIL]
    assert [m.address for m in world.push.accepted] == ["ana-phone", "tablet"]
    assert world.inbox("ana")["items"][0]["rendered_text"] == "inbox private words"
    assert [each.status for each in world.status(sent).per_channel] == ["sent"] * 4 + ["delivered"]
    assert {event["traceId"] for event in world.statuses()} == {"trace-1"}
    assert not any(each in str(world.statuses()) for each in ("private", PHONE, EMAIL, "tablet"))
    assert not world.unfinished()


def test_the_request_s_channels_replace_the_template_s(world):
    world.send("order", channels=["email", "email"])
    assert (len(world.email.calls), world.sms.calls) == (1, [])


def test_a_name_is_literal_in_text_and_escaped_once_in_html(world):
    name = "D'Arc & <Co>"
    source = template("sms email push").replace('"subject"', '"{{ text }}", html = "<p>{{ text }}"')
    world.template("hello", source)
    world.send("hello", text=name)
    mail = world.email.accepted[0].content
    assert bodies(world.sms) + bodies(world.push) == [f"sms {name}", f"push {name}"]
    assert (mail.title, mail.body) == (name, f"email {name}")
    assert mail.html.replace("&#x27;", "&#39;") == "<p>D&#39;Arc &amp; &lt;Co&gt;"


@pytest.mark.parametrize("text", ["{" * 69 + "Ж", "a" * 159 + "€"], ids=["ucs-2", "gsm-7"])
def test_an_sms_at_the_edge_of_a_segment_reaches_the_provider_unchanged(world, text):
    world.template("bare", template().replace("sms {{", "{{"))
    world.send("bare", text=text)
    assert bodies(world.sms) == [text]


def test_a_repeated_key_gives_the_same_id_for_24_hours(world):
    first = world.send("order", idempotencyKey="k", variables={"text": "a", "extra": 1})
    world.advance("1439m")
    assert world.send("order", idempotencyKey="k", variables={"extra": 1, "text": "a"}) == first
    world.advance("1m")
    assert world.send("order", idempotencyKey="k") != first
    assert len(world.sms.calls) == 2


def test_a_key_is_scoped_to_its_caller_and_user(world):
    (other,) = world.crowd(1)
    for user_id, caller in [("ana", "shop"), ("ana", "bank"), (other, "shop")]:
        world.send("order", user_id, idempotencyKey="k", caller=caller)
    assert len(world.sms.calls) == 3


def test_a_key_with_another_payload_is_a_conflict(world):
    world.send("order", idempotencyKey="k")
    with pytest.raises(Conflict):
        world.send("order", idempotencyKey="k", text="other")
    publish(world, idempotencyKey="k")
    assert world.statuses(status="rejected", reason="idempotency_conflict")
    assert len(world.sms.calls) == 1


def test_repeats_within_one_batch_send_once(world):
    request = world.request(userId="ana", templateId="order")
    world.publish(NOTIFICATIONS_TRANSACTIONAL, request, request, request)
    assert len(world.sms.calls) == 1


def test_a_refused_request_does_not_use_up_its_key(world):
    with pytest.raises(NotFound):
        world.send("order", "user0", idempotencyKey="k")
    world.crowd(1)
    assert world.outcome(world.send("order", "user0", idempotencyKey="k")) == SENT


def test_a_quota_counts_new_requests_by_caller_and_second():
    world = Scene('[callers.shop]\nkey = "k"\nscopes = ["send"]\nrate_per_second = 2')
    for key in "aab":
        world.send("order", caller="shop", idempotencyKey=key)
    with pytest.raises(OverQuota):
        world.send("order", caller="shop")
    world.send("order", caller="bank")
    world.advance("1s")
    world.send("order", caller="shop")
    assert len(world.sms.calls) == 4


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"templateId": "nothing"}, "unknown_template"),
        ({"userId": "nobody"}, "unknown_user"),
        ({"userId": "nobody", "to": {"locale": "fr"}}, "unknown_user"),
        ({"variables": {"text": 1}}, "invalid_variables"),
        ({"priority": "marketing"}, "wrong_priority"),
        ({"templateId": "offer"}, "wrong_priority"),
        ({"templateId": "engagement_aggregated"}, "wrong_priority"),
        ({"scheduleAt": "2099-01-01T00:00:00Z"}, "invalid_request"),
        ({"channels": ["fax"]}, "invalid_request"),
        ({"to": {"phone": "07700 900123"}}, "invalid_request"),
    ],
)
def test_a_bad_request_on_kafka_ends_as_rejected(world, fields, reason):
    publish(world, idempotencyKey="k", **fields)
    world.advance("2m")
    event = world.statuses()[-1]
    assert (event["status"], event["reason"], event["idempotencyKey"]) == ("rejected", reason, "k")
    assert not world.unfinished()


def test_a_transactional_template_is_refused_on_the_marketing_topic(world):
    publish(world, NOTIFICATIONS_MARKETING)
    assert [event["reason"] for event in world.statuses()] == ["wrong_priority"]


def test_a_channel_that_the_template_lacks_is_refused(world):
    world.template("code", OTP_TOML)
    with pytest.raises(Invalid, match="no push content"):
        world.send("code", channels=["push"])


def test_an_unknown_user_or_template_is_rejected_only_once_the_worker_has_caught_up(world):
    world.agents.group.settled_ms = 0
    publish(world, userId="user0")
    publish(world, templateId="late")
    publish(world, userId="nobody")
    world.advance("10m")
    assert {event["status"] for event in world.statuses()} == {"deferred"}
    world.crowd(1)
    world.template("late", template())
    world.agents.group.settled_ms = world.now_ms()
    world.advance("5s")
    assert len(world.sms.accepted) == 2
    assert [event["userId"] for event in world.statuses(status="rejected")] == ["nobody"]
    assert not world.unfinished()


@pytest.mark.parametrize(
    "raw",
    [
        b'{"userId": "ana", "templateId": "secret", "variables": {"text": "424242"}}',
        b'{"userId": "ana", "templateId": "typo", "variables": {"text": "424242"}}',
        b'{"userId": "ana", "templateId": "secret", "variables": {"text": "424242"',
    ],
)
def test_an_invalid_request_leaves_its_secret_out_of_the_dead_letters(world, raw):
    world.template("secret", template(sensitive=True))
    world.publish(NOTIFICATIONS_TRANSACTIONAL, raw, world.request(userId="ana", templateId="order"))
    (letter,) = world.letters()
    assert letter["truncated"]
    assert "424242" not in str([letter, world.statuses()])
    assert (len(world.statuses(status="rejected")), len(world.sms.accepted)) == (1, 1)


def test_no_depth_of_nesting_stops_the_router(world):
    depths = range(800, 1010)
    raws = (b'{"variables": {}, "x": %s%s}' % (b"[" * n, b"]" * n) for n in depths)
    world.publish(NOTIFICATIONS_TRANSACTIONAL, *raws)
    assert len(world.statuses(reason="invalid_request")) == len(depths)


def test_a_message_that_cannot_be_rendered_fails_alone(world):
    world.template("both", template("sms email"))
    too_long = world.send("both", text="x" * 1600)
    assert [each.reason for each in world.status(too_long).per_channel] == [
        "render_failed",
        "accepted_by_provider",
    ]


def test_a_scheduled_message_waits_and_keeps_its_template_version(world):
    sent = world.send("order", scheduleAt="2027-01-16T09:00:00Z", ttlSeconds=60)
    world.template("order", template(body="changed"))
    world.advance_to("2027-01-16T08:59:59Z")
    assert world.outcome(sent) == ("deferred", "scheduled")
    assert world.statuses()[0]["dueAt"] == "2027-01-16T09:00:00Z"
    world.advance("1s")
    assert (world.outcome(sent), bodies(world.sms)) == (SENT, ["sms hello"])
    assert not world.unfinished()


@pytest.mark.parametrize("unset", ["0001-01-01T00:00:00Z", "1970-01-01T00:00:00Z", 0, "", None])
def test_an_unset_schedule_means_now(world, unset):
    assert world.outcome(world.send("order", scheduleAt=unset, ttlSeconds=60)) == SENT


def test_a_ttl_ends_a_wait(world):
    world.prefer(quietHours={"start": "11:00", "end": "14:00"})
    sent = world.send("offer", ttlSeconds=600)
    world.advance("10m")
    assert world.outcome(sent) == ("expired", "ttl_passed")
    assert not world.unfinished()


def test_a_scheduled_message_can_be_cancelled(world):
    sent = world.send("order", scheduleAt=world.now_ms() + 1000)
    world.cancel(sent)
    world.advance("1h")
    assert (world.outcome(sent), world.sms.calls) == (("cancelled", "cancelled_by_caller"), [])


@pytest.mark.parametrize(
    ("source", "preferences", "reason"),
    [
        (offer(), {"categories": {"marketing": False}}, "marketing_opt_out"),
        (offer(), {"categories": {"marketing": False, "offers": True}}, "marketing_opt_out"),
        (offer(), {"categories": {" Offers": False}}, "category_opt_out"),
        (offer(), {"channels": {"email": False}}, "channel_opt_out"),
        (template(), {"categories": {"orders": False}}, "category_opt_out"),
        (template(), {"channels": {"sms": False}}, "channel_opt_out"),
        (template(), {"categories": {"marketing": False}}, SENT[1]),
        (template(), {"quietHours": {"start": "11:00", "end": "14:00"}}, SENT[1]),
        (
            template(required=True),
            {"categories": {"orders": False}, "channels": {"sms": False}},
            SENT[1],
        ),
    ],
)
def test_opt_outs_and_their_exemptions(world, source, preferences, reason):
    world.template("t", source)
    world.prefer(**preferences)
    assert world.status(world.send("t")).reason == reason
    assert len(world.sms.calls + world.email.calls) == (reason == SENT[1])


def test_unsubscribing_twice_is_one_opt_out_and_password_resets_still_go(world):
    world.template("reset", template("email", category="security"))
    world.send("offer")
    assert world.email.accepted[0].unsubscribe_url.startswith("https://belfry.test/unsubscribe/")
    for _ in range(2):
        world.prefer(categories={"marketing": False})
    assert world.user("ana").categories == {"marketing": False}
    assert world.outcome(world.send("offer")) == ("suppressed", "marketing_opt_out")
    assert world.outcome(world.send("reset")) == SENT
    assert world.email.accepted[-1].unsubscribe_url is None


def test_to_needs_no_profile_and_makes_none(world):
    sent = world.submit(templateId="order", to={"phone": "+44 07700 900123"})
    assert (world.outcome(sent), world.sms.accepted[0].address) == (SENT, "+447700900123")
    assert len(world.stored("users")) == 1


def test_to_uses_only_its_own_addresses(world):
    world.template("all", template("sms email push inbox"))
    sent = world.send("all", to={"email": "new@example.com"})
    assert [m.address for m in world.email.accepted] == ["new@example.com"]
    assert [each.reason for each in world.status(sent).per_channel].count("no_address") == 3
    assert world.user("ana").email == EMAIL


def test_to_overrides_opt_outs_only_for_transactional_messages(world):
    world.prefer(channels={"sms": False, "email": False})
    assert world.outcome(world.send("order", to={"phone": PHONE})) == SENT
    assert world.status(world.send("offer", to={"email": EMAIL})).reason == "channel_opt_out"


def test_marketing_is_capped_per_channel_over_any_24_hours(world):
    world.template("receipt", template("email"))
    reasons = [world.status(world.send("offer")).reason for _ in range(4)]
    assert reasons == [SENT[1]] * 3 + ["frequency_cap"]
    assert world.outcome(world.send("offer", channels=["push"])) == SENT
    assert world.outcome(world.send("receipt")) == SENT
    world.advance("23h")
    assert world.status(world.send("offer")).reason == "frequency_cap"
    world.advance("1h")
    assert world.outcome(world.send("offer")) == SENT


def test_a_channel_with_no_provider_fails_at_once():
    world = Scene(providers={})
    assert world.outcome(world.send("order")) == ("failed", "no_provider")
