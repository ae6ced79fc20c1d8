"""A long message is stored as its variables, and rendered again when it is sent."""

from agents.providers.base import RetryLater, Undeliverable
from tests.support.scenes import Scene, bodies, offer

FILLER = "The same for every reader. " * 2000


def newsletter(ending="{{ text }}"):
    return offer().replace("email {{ text }}", f"email {FILLER}{ending}")


def test_it_is_sent_as_it_was_routed_though_the_template_has_changed():
    world = Scene()
    world.template("news", newsletter())
    world.email.fail(RetryLater("503"))
    world.send("news", text="Ana")
    assert not world.traces("The same for every reader")
    assert sum(len(value) for _, _, value in world.stored("deliveries")) < 1000
    world.template("news", newsletter("Changed"))
    world.advance("5s")
    assert bodies(world.email) == [f"email {FILLER}Ana"]
    assert world.email.accepted[0].content == world.email.calls[0].content


def test_its_dead_letter_is_small_and_can_be_replayed():
    world = Scene()
    world.template("news", newsletter())
    world.email.fail(Undeliverable("400"))
    world.send("news", text="Ana")
    (letter,) = world.letters()
    assert len(letter["payload"]) < 2000
    world.replay(letter)
    assert bodies(world.email) == [f"email {FILLER}Ana"]
