from agents.providers.base import RetryLater, Undeliverable
from schemas.ids import hash_of
from tables import history
from tests.support.scenes import Scene


def test_a_notification_is_in_progress_while_any_delivery_is_and_then_shows_its_best():
    world = Scene()
    world.sms.fail(Undeliverable("21612"))
    world.email.fail(RetryLater("451"))
    sent = world.send("order", channels=["sms", "email", "push"])
    assert world.outcome(sent) == ("deferred", "provider_error")
    world.advance("5s")
    status = world.status(sent)
    assert status.status == "sent"
    assert [each.last_error for each in status.per_channel] == ["21612", "451", None]


def test_history_is_newest_first_and_can_be_searched_by_key():
    world, ids = Scene(partitions=1), []
    for key in "abc":
        ids.append(world.send("order", idempotencyKey=key))
        world.send("order", "other", idempotencyKey=key, to={"phone": "+442079460999"})
        world.advance("1ms")

    def found(query, *arguments):
        groups = world.simulator.call(hash_of("ana"), lambda b: list(query(b, *arguments)))
        return [events[0].notification_id for events in groups]

    assert found(history.notifications_of, "ana") == ids[::-1]
    assert found(history.notifications_of, "ana", ids[1]) == ids[:1]
    assert found(history.with_key, "b", 10, "ana") == [ids[1]]
    assert len(found(history.with_key, "b", 10)) == 2
