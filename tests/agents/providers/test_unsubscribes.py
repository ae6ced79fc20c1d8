"""An unsubscribe through a provider's own link, from its webhook to what Belfry then sends."""

import pytest

from agents.delivery.address_reports import change_for
from agents.providers.base import Unsubscribed, Webhook
from schemas import topics
from schemas.times import rfc3339
from tables.addresses import address_hash
from tests.support.scenes import EMAIL, Scene, template
from tests.support.world import Scripted

SENT, STOPPED = ("sent", "accepted_by_provider"), ("suppressed", "address_unsubscribed")


@pytest.fixture
def scene():
    return Scene(providers={"email": Scripted("email", sends_receipts=True)})


@pytest.fixture
def hear(scene, connect):
    async def webhook(fake, event):
        body, headers = fake.signed(event)
        for report in await connect(fake.settings).read_webhook(Webhook("", headers, body)):
            change = change_for(report, "email", scene.now_ms())
            scene.post(topics.ADDRESS_CHANGES, address_hash(change.fingerprint), change)

    return webhook


@pytest.fixture(params=["sendgrid", "postmark"])
def on_list(request, scene, hear):
    """Tells of a change to one of the provider's lists, so many seconds before the test began."""
    fake, began_ms = request.getfixturevalue(request.param), scene.now_ms()

    def change(verb, ago_s, number=1):
        at_ms = began_ms - ago_s * 1000
        if request.param == "sendgrid":
            event = {"event": f"group_{verb}", "email": EMAIL, "asm_group_id": number}
            return hear(fake, event | {"timestamp": at_ms // 1000, "sg_event_id": f"e{ago_s}"})
        has_left = verb == "unsubscribe"
        event = {"RecordType": "SubscriptionChange", "Recipient": EMAIL, "MessageID": None}
        event |= {"MessageStream": "broadcast" if number == 1 else "other"}
        event |= {"SuppressSending": has_left, "ChangedAt": rfc3339(at_ms)}
        return hear(fake, event | {"SuppressionReason": "ManualSuppression" if has_left else None})

    return change


def offered(scene):
    return scene.outcome(scene.send("offer"))


def consent(scene):
    events = scene.written(topics.CONSENT_EVENTS)
    return [(each["userId"], each["change"], each["via"]) for each in events]


async def test_it_ends_marketing_and_nothing_else(scene, hear, sendgrid):
    await hear(sendgrid, {"event": "unsubscribe", "email": EMAIL})
    scene.template("receipt", template("email"))
    assert offered(scene) == STOPPED
    assert scene.outcome(scene.send("offer", None, to={"email": EMAIL})) == STOPPED
    assert scene.outcome(scene.send("receipt")) == SENT
    assert consent(scene) == [("ana", "unsubscribe", "provider")]


async def test_only_a_later_return_to_the_same_list_undoes_it(scene, on_list):
    await on_list("unsubscribe", 30)
    await on_list("resubscribe", 40)
    await on_list("resubscribe", 20, number=2)
    assert offered(scene) == STOPPED
    await on_list("resubscribe", 10)
    await on_list("unsubscribe", 30)  # A webhook may come twice.
    assert offered(scene) == SENT
    assert consent(scene) == [("ana", each, "provider") for each in ("unsubscribe", "resubscribe")]


async def test_a_provider_cannot_undo_an_unsubscribe_by_our_own_link(scene, on_list):
    scene.send("offer")
    scene.unsubscribe(scene.email.calls[0].unsubscribe_url)
    await on_list("resubscribe", 0)
    assert scene.outcome(scene.send("offer", None, to={"email": EMAIL})) == STOPPED


def test_a_refusal_tells_of_an_unsubscribe_that_was_missed(scene):
    scene.email.fail(Unsubscribed("406"))
    assert [offered(scene), offered(scene)] == [STOPPED, STOPPED]
    assert (len(scene.email.calls), scene.letters()) == (1, [])
    assert consent(scene) == [("ana", "unsubscribe", "provider")]
    scene.report_address("lift", EMAIL)
    assert offered(scene) == SENT


def test_so_does_a_mail_that_is_accepted_and_then_dropped(scene):
    first = scene.send("offer")
    scene.webhook(scene.email.calls[0], Unsubscribed("dropped.unsubscribed"), "email")
    assert [scene.outcome(first), offered(scene)] == [STOPPED, STOPPED]
