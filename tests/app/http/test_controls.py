"""A template or a switch is answered only when every worker has it."""

from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from tests.support.broker import free_port
from tests.support.deployment import until
from tests.support.traffic import template

CANCEL = {"action": "cancel", "target": "campaign", "name": "spring"}


def test_the_reply_waits_for_a_slow_worker(deploy):
    first, second = deploy(kafka={"session_timeout": "30s"}).pair()
    with ThreadPoolExecutor() as pool:
        second.freeze()
        put = pool.submit(first.api.put, "/v1/templates/code", template("transactional"))
        cancel = pool.submit(first.api.post, "/v1/switches", CANCEL)
        until(lambda: first.api.ask("GET", "/v1/templates/code").status == 200)
        answered = wait([put, cancel], timeout=0.5).done
        second.thaw()
    assert not answered
    assert put.result() in second.api.get("/v1/templates")["items"]
    assert second.api.get("/v1/switches") == cancel.result()


def test_a_dead_worker_does_not_stop_a_switch(deploy):
    first, second = deploy().pair()
    second.kill()
    assert [each["name"] for each in first.api.post("/v1/switches", CANCEL)["items"]] == ["spring"]


@pytest.mark.slow
def test_a_worker_that_cannot_be_reached_is_named_and_gets_the_change_anyway(deploy):
    site, nowhere = deploy(), f"http://127.0.0.1:{free_port()}"
    first, second = site.pair(http={"advertised_url": nowhere})
    controls = f"{site.group}-controls"
    before = site.written(controls)
    reply = first.api.ask("POST", "/v1/switches", CANCEL)
    assert reply.status == 503
    assert reply.body["detail"] == f"The change is saved, but {nowhere} has not confirmed it"
    assert site.written(controls) == before + 1
    assert until(lambda: second.api.get("/v1/switches")["items"])[0]["name"] == "spring"
