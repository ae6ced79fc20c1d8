"""Messages are safe while providers misbehave and workers die."""

import asyncio
import time
from bisect import bisect_left
from collections import Counter

import pytest

from tests.support.deployment import until
from tests.support.fakes import HANG, Delay, FakeApns, FakeFcm, FakeSmtp, FakeTwilio, Refuse
from tests.support.traffic import UNRESTRICTED, Ledger, populate, send


@pytest.mark.slow
def test_an_sms_outage_loses_nothing_and_holds_up_no_other_channel(deploy, twilio, tmp_path):
    with FakeTwilio() as second, FakeSmtp(tmp_path) as smtp, FakeFcm(tmp_path) as fcm:
        fakes = {"first": twilio, "second": second, "mail": smtp, "android": fcm}
        site = deploy(**UNRESTRICTED, providers={name: f.settings for name, f in fakes.items()})
        populate(site, site.worker().api, 50)
        ledger = Ledger(site)

        twilio.behaviour = second.behaviour = lambda call: Refuse(503, 20503)
        keys = send(site, "code", range(100), 50)
        others = send(site, "code", range(101, 140, 2), 50, channels=["push"])
        others |= send(site, "code", range(200, 220), 50, channels=["email"])
        assert ledger.until_final(others) == {"sent": 40}
        assert "sent" not in ledger.outcomes(keys)

        second.behaviour = lambda call: None
        assert ledger.until_final(keys) == {"sent": 100}
        assert Counter(call.text for call in second.accepted) == Counter(keys)

        twilio.behaviour, numbers = lambda call: None, iter(range(1000, 9000))
        until(lambda: send(site, "code", [next(numbers)], 50) and twilio.accepted)


def test_a_hanging_provider_holds_up_no_other_on_its_channel(deploy, tmp_path):
    with FakeApns(tmp_path) as apns, FakeFcm(tmp_path) as fcm:
        apns.behaviour = lambda call: HANG
        providers = {"ios": apns.settings | {"timeout": "5m"}, "android": fcm.settings}
        site = deploy(**UNRESTRICTED, providers=providers)
        populate(site, site.worker().api, 100)
        send(site, "offer", range(6000), 100, channels=["push"])  # More than its queue holds.
        send(site, "code", range(200), 100, channels=["push"])
        android = [
            f"{kind}-{n}"
            for kind, most in (("offer", 6000), ("code", 200))
            for n in range(1, most, 2)
        ]
        assert Ledger(site).until_final(android) == {"sent": 3100}


def watch_for_stalls(fake):
    """A fake that is kept from the CPU stamps its calls late, and so sees them bunched."""
    gaps = []

    def tick(before):
        gaps.append(time.time() - before)
        asyncio.get_running_loop().call_later(0.002, tick, time.time())

    fake.behaviour = lambda call: None if gaps else tick(time.time())
    return gaps


@pytest.mark.slow
def test_two_workers_keep_to_one_rate_and_a_code_overtakes_100_000_offers(deploy, twilio):
    rate, stalls = 200, watch_for_stalls(twilio)
    site = deploy(**UNRESTRICTED, providers={"sms": twilio.settings | {"rate_per_second": rate}})
    api = site.worker().api
    site.worker()
    site.until_shared_by(2)
    populate(site, api, 2000)
    send(site, "offer", range(100_000), 2000)
    until(lambda: len(twilio.calls) > 2 * rate)
    keys = send(site, "code", range(300), 2000)
    until(lambda: keys <= {call.text for call in twilio.calls})
    assert len(twilio.calls) < 10_000
    until(lambda: len(twilio.calls) > 8 * rate)
    times = sorted(call.at for call in twilio.calls)
    busiest = max(bisect_left(times, at + 1) - index for index, at in enumerate(times))
    print(f"At most {busiest} calls in a second, with a limit of {rate}")
    assert busiest <= rate * 1.1 * (1 + max(stalls))


def test_kill_9_while_sending_loses_no_code_and_repeats_no_offer(deploy, twilio):
    twilio.behaviour = lambda call: Delay(0.1)
    provider = twilio.settings | {"timeout": "2s", "rate_per_second": 600}
    site = deploy(**UNRESTRICTED, providers={"sms": provider}, kafka={"instance_id": "only"})
    worker = site.worker()
    populate(site, worker.api, 200)
    codes, offers = set(), set()
    for start in range(0, 2000, 500):
        before = len(twilio.calls)
        offers |= send(site, "offer", range(start, start + 500), 200)
        until(lambda: len(twilio.calls) > before + 100)  # noqa: B023
        codes |= send(site, "code", range(start, start + 500), 200)
        until(lambda: len(twilio.calls) > before + 300)  # noqa: B023
        # Offers alone can make that many calls, and the kill must catch codes too.
        until(lambda: sum(call.text in codes for call in twilio.calls[before:]) > 50)  # noqa: B023
        worker.kill()
        worker.start()
    ledger = Ledger(site)
    ledger.until_final(codes | offers)
    for name, keys in (("codes", codes), ("offers", offers)):
        print(name, ledger.summary(keys, twilio.accepted))
    assert not ledger.faults(codes | offers, twilio.accepted)
    assert ledger.summary(codes, twilio.accepted)["arrived twice"], "No kill caught a call"
    assert ledger.summary(offers, twilio.accepted)["never arrived"] < 4 * 50


@pytest.mark.slow
def test_five_kills_in_bursts_of_10_000_offers_lose_under_50_each_and_repeat_none(deploy, twilio):
    twilio.behaviour = lambda call: Delay(0.2)
    provider = twilio.settings | {"timeout": "5s"}
    site = deploy(**UNRESTRICTED, providers={"sms": provider}, kafka={"instance_id": "only"})
    worker, ledger, bursts = site.worker(), Ledger(site), []
    populate(site, worker.api, 2000)
    for burst in range(5):
        bursts.append(send(site, "offer", range(burst * 10_000, (burst + 1) * 10_000), 2000))
        before = len(twilio.calls)
        until(lambda: len(twilio.calls) > before + 1000 * (burst + 2))  # noqa: B023
        worker.kill()
        worker.start()
        until(lambda: site.unread("marketing") == 0)
    offers = set().union(*bursts)
    ledger.until_final(offers)
    summaries = [ledger.summary(keys, twilio.accepted) for keys in bursts]
    print(*summaries, sep="\n")
    assert not ledger.faults(offers, twilio.accepted)
    assert all(each["unknown"] and each["never arrived"] < 50 for each in summaries)
    unknown = {
        ledger.latest[key]["notificationId"]
        for key in offers
        if ledger.latest[key]["status"] == "unknown"
    }
    assert {letter["notification_id"] for letter in site.tail("dead-letters").to_end()} == unknown
    assert f"Skipped {len(unknown):,}: it may have" in worker.run("dlq", "replay").stdout
    chosen = worker.run("dlq", "replay", "--reason", "in_doubt", "--dry-run")
    assert f"Would submit {len(unknown):,}" in chosen.stdout


def test_wrong_credentials_lose_no_message_and_no_token(deploy, twilio, tmp_path):
    with FakeApns(tmp_path) as apns:
        wrong = {"sms": {"auth_token": "wrong"}, "ios": {"key_id": "WRONG"}}
        site = deploy(
            providers={"sms": twilio.settings, "ios": apns.settings}, delivery={"max_attempts": 1}
        )
        worker = site.worker(providers=wrong)
        populate(site, worker.api, 40)
        keys = send(site, "code", range(40), 40)
        keys |= send(site, "code", range(100, 140, 2), 40, channels=["push"])
        ledger = Ledger(site)
        until(
            lambda: ledger.update().outcomes(keys) == {"deferred": 60},
            why=lambda: ledger.outcomes(keys),
        )
        worker.stop()

        api = site.worker().api
        assert ledger.until_final(keys) == {"sent": 60}
        assert not ledger.faults(keys, twilio.accepted + apns.accepted)
        assert all(api.get(f"/v1/users/user-{number}")["devices"] for number in range(40))


def test_dead_letters_replayed_twice_are_sent_once(deploy, twilio):
    twilio.behaviour = lambda call: Refuse(400, 21617)
    site = deploy(providers={"sms": twilio.settings})
    worker = site.worker()
    populate(site, worker.api, 10)
    keys, ledger = send(site, "code", range(10), 10), Ledger(site)
    assert ledger.until_final(keys) == {"failed": 10}
    assert worker.run("dlq", "list", "--reason", "21617").stdout.count("refused_by_provider") == 10
    assert len(worker.run("dlq", "list", "--json", "--user", "user-3").stdout.splitlines()) == 1

    twilio.behaviour = lambda call: None
    worker.api.put("/v1/users/user-0/preferences", {"channels": {"sms": False}})
    assert "Would submit 10" in worker.run("dlq", "replay", "--dry-run").stdout
    assert not twilio.accepted
    for _ in range(2):
        assert "Submitted 10" in worker.run("dlq", "replay", "--rate", "50").stdout
    until(lambda: ledger.update().outcomes(keys) == {"sent": 9, "suppressed": 1})
    time.sleep(1)  # Long enough for the second replay to do harm.
    assert len(twilio.accepted) == 9


def test_mail_fails_over_from_a_relay_that_has_spent_its_daily_quota(deploy, tmp_path):
    with FakeSmtp(tmp_path) as spent, FakeSmtp(tmp_path) as healthy:
        spent.behaviour = lambda call: Refuse(550, "5.4.5 Daily user sending quota exceeded")
        site = deploy(providers={"first": spent.settings, "second": healthy.settings})
        populate(site, site.worker().api, 30)
        keys = send(site, "code", range(30), 30, channels=["email"])
        assert Ledger(site).until_final(keys) == {"sent": 30}
        assert spent.calls and len(healthy.accepted) == 30
