import tomllib

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agents.providers.base import RetryLater, Undeliverable
from agents.templates import compile_template
from app.explain.stories import story_of
from app.explain.text import story_text
from app.templates.files import load_directory
from app.templates.lines import Lines
from schemas.errors import Invalid
from schemas.ids import hash_in_id, id_key
from schemas.status import StatusEvent
from schemas.templates import TemplateFault, document_json, parse_template
from tables.notifications import PENDING
from tests.support.scenes import Scene, bodies, template
from tests.support.world import Scripted

UNREAD = '{channels = ["inbox", "push"]}, {channels = ["email"], after = "10m", unless = "read"}'


def stepped(steps, body="{{ text }}", **options):
    return template("", body, **options).replace("channels = []", f"steps = [{steps}]")


def scene(steps, toml="", providers=None, **options):
    world = Scene(toml, providers=providers)
    world.template("flow", stepped(steps, **options))
    return world


def timeline(world, sent):
    return [(e["channel"], e["reason"], e["detail"]) for e in world.statuses(notificationId=sent)]


def test_the_timeline_shows_a_step_that_waits_and_one_that_is_skipped():
    world = scene(UNREAD)
    sent = world.send("flow")
    assert world.outcome(sent) == ("deferred", "next_step")
    assert world.status(sent).due_at.isoformat() == "2027-01-13T12:10:00+00:00"
    world.mark_inbox("ana", "read", sent)
    assert (None, "next_step", "step 2") in timeline(world, sent)
    assert ("email", "already_read", "step 2") in timeline(world, sent)
    assert (world.status(sent).status, world.unfinished()) == ("read", [])


def test_explain_tells_each_step():
    world = scene(UNREAD)
    sent = world.send("flow")

    def told():
        events = msgspec.convert(world.statuses(notificationId=sent), list[StatusEvent])
        return " ".join(story_text(story_of(events)).split())

    assert "waiting for its next step" in told() and "until 2027-01-13 12:10:00 UTC" in told()
    world.mark_inbox("ana", "read", sent)
    assert "read it in their inbox" in told() and "step 2" in told()


def test_cancelling_stops_the_steps_that_remain():
    world = scene(UNREAD)
    world.cancel(sent := world.send("flow"))
    world.advance("1h")
    assert ("cancelled", "cancelled_by_caller") in world.steps(sent)
    assert (len(world.push.calls), world.email.calls, world.unfinished()) == (1, [], [])


@pytest.mark.parametrize(
    ("preferences", "reason"),
    [
        ({"categories": {"orders": False}}, "category_opt_out"),
        ({"channels": {"email": False}}, "channel_opt_out"),
        ({"quietHours": {"start": "12:05", "end": "18:00"}}, "quiet_hours"),
    ],
)
def test_consent_and_hours_are_checked_at_each_step(preferences, reason):
    world = scene(UNREAD, priority="marketing")
    sent = world.send("flow")
    world.prefer(**preferences)
    world.advance("1h")
    assert (world.steps(sent)[-1][1], world.email.calls) == (reason, [])


def test_a_channel_that_is_used_again_has_new_ids_and_is_capped_again():
    again = ', {channels = ["email"], after = "1h"}'
    world = scene('{channels = ["email"]}' + again * 3, priority="marketing")
    sent = world.send("flow")
    world.advance("3h")
    assert [m.delivery_id[26:] for m in world.email.accepted] == ["-e0", "-e100", "-e200"]
    assert world.steps(sent)[-1] == ("suppressed", "frequency_cap")


@pytest.mark.parametrize("lacks_phone", [True, False])
def test_a_step_goes_at_once_when_the_one_before_fails_for_good(lacks_phone):
    world = scene(
        '{channels = ["sms"]}, {channels = ["email"], after = "1h", unless = "delivered"}'
    )
    world.update("ana", clear=["phone"] * lacks_phone)
    world.sms.fail(Undeliverable("21612"))
    world.send("flow")
    assert (len(world.email.accepted), world.letters(), world.unfinished()) == (1, [], [])


def test_a_step_with_no_unless_keeps_its_time_and_the_failure_is_a_dead_letter():
    world = scene('{channels = ["sms"]}, {channels = ["email"], after = "1h"}')
    world.sms.fail(Undeliverable("21612"))
    world.send("flow")
    assert (world.email.calls, len(world.letters())) == ([], 1)
    world.advance("1h")
    assert len(world.email.accepted) == 1


def test_a_skipped_step_does_not_bring_the_next_one_forward():
    world = scene(UNREAD + ', {channels = ["sms"], after = "10m"}')
    world.mark_inbox("ana", "read", world.send("flow"))
    world.advance("19m")
    assert not world.sms.calls
    world.advance("1m")
    assert (len(world.sms.accepted), world.email.calls) == (1, [])


def test_a_first_step_waits_from_the_schedule():
    world = scene('{channels = ["sms"], after = "10m"}')
    world.send("flow", scheduleAt="2027-01-13T13:00:00Z")
    world.advance("69m")
    assert not world.sms.calls
    world.advance("1m")
    assert len(world.sms.accepted) == 1


def test_a_request_s_ttl_ends_the_steps():
    world = scene(UNREAD)
    sent = world.send("flow", ttlSeconds=60)
    world.advance("1h")
    assert world.steps(sent)[-1] == ("expired", "ttl_passed")
    assert (world.email.calls, world.unfinished()) == ([], [])


def test_if_reads_the_variables_and_the_user_as_they_are_then():
    condition = "text == 'urgent' and user.plan == 'pro'"
    world = scene(
        f'{{channels = ["inbox"]}}, {{channels = ["sms"], after = "1m", if = "{condition}"}}'
    )
    before = world.send("flow", text="urgent")
    world.advance("1m")
    for text in ("urgent", "calm"):
        world.send("flow", text=text)
    world.update("ana", data={"plan": "pro"})
    world.advance("1m")
    assert bodies(world.sms) == ["sms urgent"]
    assert timeline(world, before)[-1] == ("sms", "condition_not_met", "step 2")


def test_an_if_that_cannot_be_worked_out_fails_its_step_and_says_why():
    world = scene('{channels = ["sms"], if = "text > 1"}, {channels = ["email"]}')
    ((channel, reason, detail), *_) = timeline(world, world.send("flow"))
    assert (channel, reason, detail[:12]) == ("sms", "render_failed", "step 1, if: ")
    assert (len(world.email.accepted), [each["channel"] for each in world.letters()]) == (
        1,
        ["sms"],
    )


def test_a_request_s_channels_choose_among_the_steps():
    world = scene(UNREAD)
    world.send("flow", channels=["inbox", "email"])
    world.advance("10m")
    assert (world.push.calls, len(world.email.accepted)) == ([], 1)
    with pytest.raises(Invalid, match="no step has sms"):
        world.send("flow", channels=["sms"])


def test_a_replay_repeats_only_the_step_that_failed():
    world = scene(UNREAD, providers={"push": Scripted("push")})
    world.send("flow")
    world.advance("10m")
    fixed = scene(UNREAD)
    fixed.advance("1h")
    fixed.replay(*world.letters())
    assert (fixed.push.calls, len(fixed.email.accepted), fixed.unfinished()) == ([], 1, [])


@pytest.mark.parametrize("fails", [False, True])
def test_a_fallback_that_format_1_left_waiting_finishes(fails):
    world = Scene()
    world.template("code", template("sms email push", fallback=True, fallback_after="1m"))
    world.sms.fail(RetryLater("503", 30_000 if fails else 90_000), Undeliverable("21612"))
    world.email.fail(Undeliverable("550"))
    sent = world.send("code")

    def store_as_format_1(batch):
        pending = batch.get(PENDING, id_key(sent))
        request = msgspec.json.decode(pending.request) | {"channels": ["email", "push"]}
        pending.request, pending.channel = msgspec.json.encode(request), "sms"
        pending.step = pending.step_ms = 0
        batch.put(PENDING, id_key(sent), pending)

    world.simulator.call(hash_in_id(sent), store_as_format_1)
    world.advance("30s" if fails else "1m")
    assert (world.sms.accepted, len(world.email.calls), len(world.push.accepted)) == ([], 1, 1)
    assert not world.unfinished()


def test_a_group_s_later_alerts_leave_the_follow_up_to_the_first():
    world = Scene('aggregation.types.comment.template = "flow"')
    source = stepped(UNREAD.replace("10m", "1h"), "{{ count }}", priority="social")
    world.template("flow", source.replace('text = "string?"', 'count = "integer"'))
    for fan in ("ben", "cy", "di"):
        world.engage(fan, event_type="comment", target_user_id="ana")
        world.advance("20m")
    assert (bodies(world.push), bodies(world.email)) == ([f"push {n}" for n in "123"], ["email 3"])
    world.engage("ed", event_type="comment", target_user_id="ana")
    world.mark_inbox("ana", "read")
    assert not world.unfinished()


@pytest.mark.parametrize(("options", "emails"), [({"fallback": True}, 1), ({"digest": "1h"}, 0)])
def test_groups_follow_the_shorthand_too(options, emails):
    world = Scene('aggregation.types.like.template = "likes"')
    world.template("likes", template("push email", "liked", priority="social", **options))
    world.push.fail(Undeliverable("BadMessage"))
    for post in "ab":
        world.engage("ben", target_user_id="ana", entity_id=post)
    assert len(world.email.accepted) == emails
    world.advance("1h")
    assert (len(world.email.accepted), world.unfinished()) == (1, [])


_STEP = st.tuples(
    st.sampled_from(["sms", "email", "push"]),
    st.sampled_from(["", ', after = "1m"', ', after = "1h"']),
    st.sampled_from(["", ', unless = "sent"', ', unless = "delivered"']),
)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(_STEP, max_size=4),
    st.lists(st.sampled_from([None, Undeliverable("x"), RetryLater("x", 90_000)]), max_size=5),
)
def test_any_steps_end_and_send_nothing_twice(later, replies):
    steps = [f'{{channels = ["{channel}"]{after}{unless}}}' for channel, after, unless in later]
    world, replies = scene(", ".join(['{channels = ["sms"]}', *steps])), iter(replies)
    for provider in world.providers.values():
        provider.behaviour = lambda message: next(replies, None)
    sent = world.send("flow")
    world.advance("6h")
    ids = [m.delivery_id for provider in world.providers.values() for m in provider.accepted]
    events = [event["eventId"] for event in world.statuses()]
    assert len(set(ids)) == len(ids) and len(set(events)) == len(events)
    assert len(world.status(sent).per_channel) == len(steps) + 1
    assert world.status(sent).status not in ("queued", "deferred") and not world.unfinished()


@pytest.mark.parametrize(
    ("second", "options", "fault"),
    [
        ('channels = ["sms"], after = "10m"', {"ttl": "5m"}, "steps.2.after: can never run"),
        ('channels = ["sms"], digest = "1h"', {"ttl": "1h"}, "steps.2.digest: can never run"),
        ('channels = ["sms"], if = "{{ text }}"', {}, "steps.2.if: must be one expression"),
        ('channels = ["sms"], if = "1 > 2"', {}, "steps.2.if: can never run"),
        ('channels = ["sms"], if = "txet"', {}, "steps.2.if: txet is not a declared"),
        ('channels = ["sms"], if = "text %}{% else"', {}, "steps.2.if: must be one expression"),
        ('channels = ["sms"], if = ""', {}, "steps.2.if: Expected an expression"),
        ("channels = []", {}, "steps.2.channels: must list"),
        ('channels = ["sms"], unless = "seen"', {}, "steps.2.unless: 'seen' is not known"),
        ('channels = ["sms"], unless = "read", after = "1m"', {}, "steps.2.unless: needs an earl"),
        ('channels = ["sms"], digest = "monthly"', {}, "steps.2.digest: 'monthly' is not"),
        ('channels = ["sms"], afer = "1m"', {}, "steps.2.afer: is not known; did you mean after"),
        ('channels = ["inbox"]', {"priority": "social"}, "steps.2.channels: a group's row"),
        ('channels = ["sms"]', {"fallback": True}, "fallback: is shorthand"),
        ('channels = ["sms"]' + '}, {channels = ["sms"]' * 9, {}, "steps: has more than the limit"),
    ],
)
def test_a_faulty_step_is_refused(second, options, fault):
    source = stepped(f'{{channels = ["push"]}}, {{{second}}}', **options)
    with pytest.raises(TemplateFault) as raised:
        compile_template("flow", parse_template(tomllib.loads(source)))
    assert str(raised.value).startswith(fault)


@pytest.mark.parametrize(
    "steps",
    [
        'steps = [\n{ channels = ["push"] },\n\n\n{ channels = ["email"], digest = "daily" },\n]',
        '[[steps]]\nchannels = ["push"]\n[[steps]]\ndigest = "daily"\nchannels = ["email"]',
    ],
)
def test_a_digest_on_a_channel_with_no_text_is_refused_with_its_line(steps, tmp_path):
    head = 'category = "news"\npriority = "marketing"\nlocales.en.push.body = "Hello"\n'
    (tmp_path / "news.toml").write_text(head + steps)
    with pytest.raises(Exception, match=r"news.toml:8: .*no locale has email content"):
        load_directory(tmp_path)


def test_steps_are_stored_as_written_and_shorthand_as_it_always_was():
    written = parse_template(tomllib.loads(stepped('{channels = ["sms"], if = "text"}')))
    assert parse_template(msgspec.json.decode(document_json(written))) == written
    short = template("sms email", fallback=True, fallback_after="60s", digest="120m")
    assert compile_template("flow", parse_template(tomllib.loads(short))).version == "f17613482951"


def test_a_step_that_a_late_failure_could_need_does_not_hold_up_the_next():
    providers = {name: Scripted(name, sends_receipts=True) for name in ("sms", "email", "push")}
    steps = """{channels = ["sms"]}, {channels = ["push"], after = "30s", unless = "sent"},
        {channels = ["email"], after = "1m", unless = "delivered"}"""
    world = scene(steps, providers=providers, ttl="10m")
    world.send("flow")
    world.advance("89s")
    assert not world.email.calls
    world.advance("1s")
    assert (len(world.email.accepted), world.push.calls) == (1, [])


def test_a_faults_line_is_its_steps_when_the_first_step_shares_the_line_of_the_key():
    lines = Lines('steps = [{ channels = ["sms"] },\n  { channels = ["fax"] }]')
    assert [lines.find(f"steps.{number}.channels", 1) for number in (1, 2)] == [1, 2]
