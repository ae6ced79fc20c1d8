"""Audiences and campaigns' totals, over HTTP, on two workers."""

from tests.support.deployment import until
from tests.support.traffic import template


def test_a_campaign_adds_up_over_the_workers_and_survives_one(deploy):
    first, second = deploy().pair()
    first.api.put(
        "/v1/templates/news",
        template(
            "marketing", channels=["inbox"], locales={"en": {"inbox": {"body": "{{ text }}"}}}
        ),
    )
    fans = [f"fan{number}" for number in range(12)]
    for name in fans:
        assert first.api.ask("PUT", f"/v1/audiences/fans/members/{name}").status == 204
    assert second.api.ask("DELETE", "/v1/audiences/fans/members/fan0").status == 204
    assert second.api.get("/v1/users/fan1/audiences") == {"audiences": ["fans"]}
    assert second.api.get("/v1/users/fan0/audiences") == {"audiences": []}

    def send(audience):
        request = {"idempotencyKey": "k", "templateId": "news", "variables": {"text": "hi"}}
        path = first.api.post("/v1/notifications", request | {"audience": audience})["campaignId"]
        until(lambda: second.api.get(f"/v1/campaigns/{path}")["status"] != "sending")
        return second.api.get(f"/v1/campaigns/{path}")

    campaign = send("fans")
    assert (campaign["status"], campaign["totals"]) == ("done", {"inbox": {"delivered": 11}})
    assert campaign["progress"] == {"recipients": 11, "waiting": 0, "finished": 11}
    assert send("fnas")["status"] == "empty"
    assert first.api.ask("GET", "/v1/campaigns/other").status == 404
    second.kill()
    until(lambda: first.api.ask("GET", "/v1/campaigns").status == 200)
    assert first.api.get("/v1/campaigns")["items"][1] == campaign
