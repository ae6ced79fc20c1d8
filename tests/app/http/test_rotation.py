"""Keys and secrets change while old and new workers run side by side."""

import tomllib
from itertools import pairwise, permutations

import pytest
from aiohttp.test_utils import make_mocked_request

from agents.controls import Controls
from agents.users import tokens
from agents.users.unsubscribe import read_link
from app.dashboard.session import cookie_for, signed_in
from app.http.auth import Keys
from app.http.problems import Unauthenticated
from schemas.errors import BelfryError
from tests.support.deployment import until
from tests.support.fakes import FakeSmtp
from tests.support.scenes import offer, settings
from tests.support.world import PUBLIC_URL

OLD, NEW = "the-old-signing-secret", "the-new-signing-secret"


class Worker:
    def __init__(self, secret=None, *previous, keys=("old-key",)):
        self.settings = settings(
            f"callers.shop = {{ key = {keys[0]!r}, previous_keys = {list(keys[1:])}, "
            f"scopes = ['read'] }}\nhttp.previous_secrets = {list(previous)}\n"
            + (f"http.secret = {secret!r}" if secret else "")
        )
        self.controls = Controls(self.settings.http)
        self.controls.apply(b"secret/1", b"made-by-belfry")
        self.keys = Keys(self.settings.callers, self.controls, open_to_this_machine=False)

    def identify(self, key):
        request = make_mocked_request("GET", "/", {"Authorization": f"Bearer {key}"})
        try:
            return self.keys.authorise(request, ["read"], "ana")
        except Unauthenticated:
            return None

    def accepts_from(self, other):
        secret = other.controls.secrets[0]
        accepted = {
            "link": read_link(
                self.controls.key_ring.for_links, tokens.issue(secret, "unsubscribe", "ana")
            ),
            "token": self.identify(tokens.issue(secret, "user", "ana")),
            "session": signed_in(
                self.settings, cookie_for(other.settings, "shop", "old-key", 0), 1
            ),
        }
        return {name for name, is_accepted in accepted.items() if is_accepted}


@pytest.mark.parametrize("old", [OLD, None])
def test_at_each_step_workers_accept_what_the_others_signed(old):
    steps = [Worker(old), Worker(old, NEW), Worker(NEW, old or "generated")]
    pairs = [pair for side_by_side in pairwise(steps) for pair in permutations(side_by_side)]
    for one, other in [*pairs, (steps[-1], steps[0])]:
        assert one.accepts_from(other) == {"link", "token", "session"}
    assert steps[-1].controls.secrets[0] == NEW.encode()


def test_a_secret_that_is_not_listed_is_revoked_except_for_generated_links():
    assert Worker(NEW).accepts_from(Worker(OLD)) == set()
    assert Worker(NEW).accepts_from(Worker()) == {"link"}


def test_the_word_generated_signs_nothing():
    assert not Worker(NEW, "generated").identify(tokens.issue(b"generated", "user", "ana"))


def test_previous_secrets_alone_do_not_stand_in_for_the_generated_one():
    controls = Controls(Worker(None, NEW).settings.http)
    assert controls.missing() and not controls.secrets


def test_both_keys_are_one_caller_and_a_session_keeps_the_key_that_began_it():
    before, during = Worker(), Worker(keys=("new-key", "old-key"))
    assert during.identify("old-key") == during.identify("new-key") == before.identify("old-key")
    cookie = cookie_for(during.settings, "shop", "old-key", 0)
    assert (
        signed_in(during.settings, cookie, 1) == signed_in(before.settings, cookie, 1) == "old-key"
    )
    after = Worker(keys=("new-key",))
    assert not after.identify("old-key") and not signed_in(after.settings, cookie, 1)


def test_one_callers_previous_key_cannot_be_anothers_key():
    callers = settings(
        "callers.a = { key = 'x', scopes = [] }\n"
        "callers.b = { key = 'y', previous_keys = ['x'], scopes = [] }"
    ).callers
    with pytest.raises(BelfryError, match="same key"):
        Keys(callers, Controls(), open_to_this_machine=False)


def test_a_rolling_restart_repeats_no_message_and_breaks_no_link(deploy):
    def stage(secret, previous, *keys):
        shop = {"key": keys[0], "previous_keys": [*keys[1:]], "scopes": ["send"]}
        http = {"secret": secret, "previous_secrets": [previous], "public_url": PUBLIC_URL}
        return {"callers": {"shop": shop}, "http": http}

    with FakeSmtp() as smtp:
        site = deploy(providers={"mail": smtp.settings}, **stage(OLD, NEW, "old-key", "new-key"))
        first = site.worker()
        first.api.put("/v1/templates/sale", tomllib.loads(offer()))
        names = [f"user{number}" for number in range(8)]

        def submit(api, name):
            request = {"idempotencyKey": "sale", "templateId": "sale", "userId": name}
            return api.post("/v1/notifications", request)["notificationId"]

        for name in names:
            first.api.put(f"/v1/users/{name}", {"email": f"{name}@example.com"})
        sent = [submit(first.api.using("old-key"), name) for name in names]
        until(lambda: len(smtp.accepted) == len(names))

        second = site.worker(**stage(NEW, OLD, "new-key", "old-key"))
        site.until_shared_by(2)
        assert [submit(second.api.using("new-key"), name) for name in names] == sent
        for issuer, other in permutations([first.api, second.api]):
            for name in names:  # Each worker owns some of them, and passes the rest on.
                token = issuer.post(f"/v1/users/{name}/token")["token"]
                assert other.using(token).ask("GET", f"/v1/users/{name}/inbox").status == 200
        first.stop()
        for name in names:
            path = "/unsubscribe/" + tokens.issue(OLD.encode(), "unsubscribe", name)
            until(lambda path=path: second.api.ask("POST", path).status == 200)
            assert second.api.get(f"/v1/users/{name}/preferences")["categories"] == {
                "marketing": False
            }
        assert len(smtp.accepted) == len(names)
