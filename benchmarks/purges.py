"""The longest wait among one-time codes, while a worker deletes a great deal."""

import time

from benchmarks.carrier import carrier
from benchmarks.codes import Codes
from benchmarks.lab import UNPINNED, Figure
from tests.support.deployment import until
from tests.support.judge import key_of
from tests.support.traffic import by_user, populate

USERS = 1000


def purges(lab):
    """One run each, since the state takes long to build."""
    fans, bots, readers = lab.size(100_000), lab.size(20_000), lab.size(1_500_000)
    with carrier() as sms, lab.site(providers={"sms": sms.settings}) as site:
        populate(site, site.worker(prefix=UNPINNED).api, USERS)
        site.produce("engagement-events", (_like(f"fan-{n}", "star") for n in range(fans)), key_of)
        _until_read(site)
        statuses = site.tail("notification-status")
        with Codes(site, USERS, lambda: sms.get("/log")) as codes:
            began = time.monotonic()
            erasures = ({"type": "erase", "userId": f"fan-{n}"} for n in range(bots))
            site.produce("user-updates", erasures, by_user)
            until(lambda: time.sleep(0.5) or _erased(statuses) == bots, 300)
            seconds = time.monotonic() - began
        yield Figure("erasing 20,000 of a post's 100,000 likers", seconds, "s")
        yield Figure("slowest OTP during that", max(codes.waits) * 1000, "ms", at_most=1000)

        likes = (_like("star", f"reader-{n}", entity_id="post_2") for n in range(readers))
        site.produce("engagement-events", likes, key_of)
        _until_read(site)
        before = site.written("aggregated-notifications")
        with Codes(site, USERS, lambda: sms.get("/log")) as codes:
            deletion = _like("star", "star", entity_id="post_2", action="delete_entity")
            site.produce("engagement-events", [deletion])
            until(
                lambda: (
                    time.sleep(0.5) or site.written("aggregated-notifications") > before + readers
                ),
                300,
            )
        name = "slowest OTP while 1.5 million groups are deleted"
        yield Figure(name, max(codes.waits) * 1000, "ms", at_most=1000)


def _like(actor, target, **fields):
    return {
        "event_id": f"{actor}-{target}",
        "event_type": "like",
        "actor_id": actor,
        "actor_name": actor,
        "target_user_id": target,
        "entity_type": "post",
        "entity_id": "post_1",
        "timestamp": time.time(),
    } | fields


def _until_read(site):
    until(lambda: time.sleep(0.5) or site.unread() == 0, 900)


def _erased(statuses):
    return sum(event["status"] == "erased" for event in statuses.all())
