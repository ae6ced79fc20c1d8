import pytest

from tests.support.deployment import until
from tests.support.fakes import FakeWebhook, Refuse
from tests.support.fakes.endpoints import SECRET
from tests.support.resizing import finish, repartition
from tests.support.traffic import UNRESTRICTED, request, template


@pytest.mark.slow
def test_the_retries_and_backlog_of_a_channel_that_the_settings_lack_are_moved(deploy):
    with FakeWebhook() as hooks:
        hooks.behaviour = lambda call: Refuse(503)
        site = deploy(**UNRESTRICTED)
        worker = site.worker(providers={"hooks": hooks.settings})
        api, statuses = worker.api, site.tail("notification-status")
        locales = {"en": {"webhook": {"body": "{{ text }}"}}}
        definition = template("transactional", channels=["webhook"], locales=locales)
        api.put("/v1/templates/code", definition)
        endpoint = {"channel": "webhook", "url": hooks.url, "secret": SECRET}
        api.post("/v1/users/user-0/endpoints", endpoint)
        switch = {"target": "provider", "name": "hooks"}

        api.post("/v1/notifications", request("code", 0, 1))
        until(lambda: any(each["reason"] == "provider_error" for each in statuses.all()))
        api.post("/v1/switches", switch | {"action": "pause"})
        api.post("/v1/notifications", request("code", 1, 1))
        worker.stop()

        code, output = finish(repartition(site.worker(start=False), 3))
        assert not code, output
        hooks.behaviour = lambda call: None
        worker.start().api.post("/v1/switches", switch | {"action": "resume"})
        until(lambda: sum(each["status"] == "sent" for each in statuses.all()) == 2)
