"""A campaign goes to the backlog when its provider is the limit, and not when the worker is."""

from functools import partial

import pytest

from agents.delivery import dispatcher
from tests.support.scenes import Scene


class DistantKafka(Scene):
    def mark(self, marks, then):
        self.later(200, partial(super().mark, marks, then))


@pytest.mark.parametrize(("connections", "is_slow"), [(1000, False), (40, True)])
def test_waiting_for_start_marks_does_not_make_a_provider_slow(monkeypatch, connections, is_slow):
    monkeypatch.setattr(dispatcher, "_SLOW_AFTER_MS", 500)
    scene = DistantKafka()
    email = scene.agents.provider_router.dispatchers["email"]
    email._concurrency, email._depth = connections, 100
    scene.email.takes_ms = 50
    for user_id in scene.crowd(600):
        scene.send("offer", user_id)
    scene.advance("700ms")
    assert bool(scene.stored("backlogs")) is is_slow
    scene.advance("10s")
    assert len(scene.email.accepted) == 600
