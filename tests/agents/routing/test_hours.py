import pytest

from agents.providers.base import RetryLater
from schemas.times import MINUTE_MS
from tests.support.scenes import Scene, offer
from tests.support.world import at

NIGHT = {"start": "22:00", "end": "08:00"}


def assert_released_from(world, provider, when):
    world.advance_to(at(when) - 1)
    assert not provider.accepted
    world.advance_to(at(when) + 10 * MINUTE_MS)
    assert len(provider.accepted) == 1
    assert not world.unfinished()


@pytest.mark.parametrize(
    ("zone", "submitted", "released"),
    [
        ("America/New_York", "2027-03-14T04:00Z", "2027-03-14T12:00Z"),
        ("America/New_York", "2027-07-02T02:30Z", "2027-07-02T12:00Z"),
        ("Europe/London", "2027-10-30T22:00Z", "2027-10-31T08:00Z"),
    ],
)
def test_quiet_hours_saved_in_january_follow_daylight_saving(zone, submitted, released):
    world = Scene()
    world.prefer(quietHours=NIGHT | {"tz": zone})
    world.advance_to(submitted)
    assert world.outcome(world.send("offer")) == ("deferred", "quiet_hours")
    assert_released_from(world, world.email, released)


def test_marketing_deferred_at_23_is_sent_once_in_the_morning_after_a_restart_at_2():
    before = Scene(start="2027-01-13T23:00Z")
    before.prefer(quietHours=NIGHT)
    before.send("offer")
    after = Scene(start="2027-01-14T02:00Z")
    after.take_over(before)
    assert_released_from(after, after.email, "2027-01-14T08:00Z")


def test_quiet_hours_with_no_zone_use_the_profile_s():
    world = Scene()
    world.update("ana", timezone="Pacific/Auckland", quietHours=NIGHT)
    world.send("offer")
    assert_released_from(world, world.email, "2027-01-13T19:00Z")


def test_a_night_s_messages_are_spread_out():
    world = Scene(start="2027-01-13T23:00Z")
    for name in world.crowd(20):
        world.prefer(name, quietHours=NIGHT)
        world.send("offer", name)
    assert len({event["dueAt"] for event in world.statuses()}) > 15


def test_a_retry_does_not_run_into_quiet_hours():
    world = Scene(start="2027-01-13T21:59:59.5Z")
    world.prefer(quietHours=NIGHT)
    world.email.fail(RetryLater("451"))
    world.send("offer")
    assert_released_from(world, world.email, "2027-01-14T08:00Z")


@pytest.mark.parametrize(
    ("profile", "submitted", "released"),
    [
        ({"phone": "+442079460123"}, "2027-01-13T03:00Z", "2027-01-13T08:00Z"),
        ({"phone": "+12025550100"}, "2027-01-13T12:00Z", "2027-01-13T13:00Z"),
        ({"phone": "+13055550100"}, "2027-01-14T01:30Z", "2027-01-14T13:00Z"),
        ({"phone": "+12145550100"}, "2027-01-17T15:00Z", "2027-01-17T18:00Z"),
        ({"phone": "+33639980000"}, "2027-01-16T19:30Z", "2027-01-18T07:00Z"),
        ({"phone": "+918123456789"}, "2027-01-13T03:00Z", "2027-01-13T04:30Z"),
        ({"timezone": "Asia/Tokyo"}, "2027-01-13T12:00Z", "2027-01-13T23:00Z"),
    ],
    ids=["UK", "US", "Florida", "Texas on Sunday", "France on Sunday", "India", "own zone"],
)
def test_marketing_sms_keeps_to_the_legal_hours_of_its_number(profile, submitted, released):
    world = Scene(start=submitted)
    world.update("ana", **profile)
    assert world.outcome(world.send("offer", channels=["sms"])) == ("deferred", "legal_hours")
    assert_released_from(world, world.sms, released)


def test_legal_hours_cover_to_and_can_be_set_by_country():
    world = Scene('delivery.sms_hours.gb = "13:00-17:00"')
    world.template("text", offer("sms"))
    world.submit(templateId="text", to={"phone": "+442079460999"})
    assert_released_from(world, world.sms, "2027-01-13T13:00Z")
    assert world.sms.accepted[0].deadline_ms == at("2027-01-13T17:00Z")


def test_hours_that_never_close_do_not_cut_an_sms_short_at_midnight():
    world = Scene('delivery.sms_hours.gb = "00:00-24:00"', start="2027-01-13T23:59:58Z")
    world.template("text", offer("sms"))
    world.submit(templateId="text", to={"phone": "+442079460999"})
    assert world.sms.accepted[0].deadline_ms == at("2027-01-14T23:59:58Z")


def test_legal_hours_leave_transactional_sms_and_marketing_email_alone():
    world = Scene(start="2027-01-13T03:00Z")
    assert [world.status(world.send(each)).status for each in ("order", "offer")] == ["sent"] * 2


def test_hours_that_never_agree_suppress_the_message():
    world = Scene(start="2027-01-13T23:00Z")
    world.prefer(quietHours={"start": "07:00", "end": "22:00"})
    assert world.outcome(world.send("offer", channels=["sms"])) == ("suppressed", "legal_hours")


def test_the_reason_names_the_hours_that_are_closed():
    world = Scene()
    world.sms.fail(RetryLater("503"))
    sent = world.send("offer", channels=["sms"])
    world.prefer(quietHours={"start": "11:00", "end": "14:00"})
    world.advance("5s")
    assert world.outcome(sent) == ("deferred", "quiet_hours")
