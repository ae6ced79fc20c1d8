"""`make chaos`: 4 → 16 → 6 partitions under steady traffic, with the command killed at random.

python -m tests.chaos.repartition SEED...
"""

import random
import signal
import sys
import tempfile
import time
from pathlib import Path

from tests.support import resizing
from tests.support.broker import LocalBroker
from tests.support.deployment import Deployment
from tests.support.fakes import FakeTwilio
from tests.support.resizing import Traffic, finish, repartition

KILLS = 5
_STEPS = ["Creating", "Moving", "Copying the", "Copying what", "Checking", "Switching"]


def run(kafka, directory, seed):
    dice = random.Random(seed)
    with (
        FakeTwilio() as twilio,
        Deployment(kafka.bootstrap, directory, **resizing.settings(twilio)) as site,
    ):
        worker = site.worker()
        with Traffic(site, worker, twilio, seed) as traffic:
            for partitions in (16, 6):
                time.sleep(5)
                traffic.stop_worker(kills=dice.random() < 0.5)
                # In order, or one that came too late to stop the switch would leave no others.
                for step in [*sorted(dice.sample(_STEPS, KILLS - 1), key=_STEPS.index), "Deleting"]:
                    _kill_during(repartition(worker, partitions), step, dice)
                    if dice.random() < 0.3:
                        traffic.start_worker()
                        traffic.stop_worker()
                code, output = finish(repartition(worker, partitions))
                assert not code or "already has" in output, output
                traffic.start_worker()
                assert f"Own {list(range(partitions))}" in worker.log
            time.sleep(5)
        traffic.check()
        print(f"Seed {seed}: {len(twilio.calls):,} messages, each sent once")


def _kill_during(process, step, dice):
    """Most steps take milliseconds here, so a kill at a random time would seldom meet them."""
    seen = set()
    for line in process.stdout:
        seen.add(line.split()[0])
        # A move begins by deleting what the last one left.
        is_early = step == "Deleting" and "Creating" in seen and "Switching" not in seen
        if line.startswith(step) and not is_early:
            time.sleep(dice.random() * (0.3 if step == "Creating" else 0.02))
            break
    process.kill()
    code, output = finish(process)
    assert code == -signal.SIGKILL, output
    print(f"  Killed soon after it said: {line.strip()}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, LocalBroker(Path(scratch) / "kafka") as broker:
        for number in map(int, sys.argv[1:]):
            run(broker, Path(scratch) / f"seed-{number}", number)
