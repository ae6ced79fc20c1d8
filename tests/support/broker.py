"""Real brokers for tests."""

import os
import random
import signal
import socket
from contextlib import suppress

from app.broker.server import EmbeddedBroker

# Below the ephemeral range of Linux and macOS, so that no outgoing connection takes a port while
# its server restarts. A port looks free until its server has started, so each of pytest's workers
# has its own. Shuffled, so that test runs side by side seldom meet.
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_OWN = range(20_000 + _WORKER, 32_000, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")))
_PORTS = iter(random.SystemRandom().sample(_OWN, len(_OWN)))


def free_port():
    """A loopback port that is free now, and that this process was not given before."""
    for port in _PORTS:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise RuntimeError("No port is free")


class LocalBroker(EmbeddedBroker):
    """A broker on a free port. After `kill()` or `stop()`, `start()` reuses its port and data."""

    def __init__(self, directory, overrides=None):
        super().__init__(directory, f"127.0.0.1:{free_port()}", overrides)

    def kill(self):
        """kill -9 the JVM, and return once it is gone."""
        if self.running:
            os.kill(self.pid, signal.SIGKILL)
        self.stop()
