"""A TCP relay on loopback between workers and a broker, which tests can slow, cut or silence.

The broker has a second listener that advertises the relay's port, so a client that bootstraps
from the relay keeps to it. Everything else in a test talks to the broker directly.
"""

import asyncio
from contextlib import suppress

from tests.support.broker import LocalBroker, free_port
from tests.support.fakes.server import LoopbackServer


class Link(LoopbackServer):
    def __init__(self):
        self.listen_on, self._target = free_port(), free_port()
        self.bootstrap = f"127.0.0.1:{self.listen_on}"
        self.round_trip_s = 0
        self._state = "up"
        self._ends = set()

    def broker_properties(self, bootstrap, controller):
        """What the broker needs, to be reached through this link as well as at `bootstrap`."""
        listeners = f"PLAINTEXT://{bootstrap},LINK://%s"
        return {
            "listeners": f"{listeners % f'127.0.0.1:{self._target}'},CONTROLLER://{controller}",
            "advertised.listeners": listeners % self.bootstrap,
            "listener.security.protocol.map": ",".join(
                f"{name}:PLAINTEXT" for name in ("PLAINTEXT", "LINK", "CONTROLLER")
            ),
        }

    def cut(self):
        """Reset every connection, and each new one, until `mend`."""
        self._change("cut", _End.abort)

    def black_hole(self):
        """Drop all that is sent, until `mend`. Connections that met that stay silent for ever."""
        self._change("black hole", _End.silence)

    def half_open(self):
        """Silence the connections that there are now. New ones work."""
        self._change("up", _End.silence)

    def mend(self):
        self._state, self.round_trip_s = "up", 0

    def _change(self, state, action):
        async def change():
            self._state = state
            for end in list(self._ends):
                action(end)

        asyncio.run_coroutine_threadsafe(change(), self._loop).result()

    def protocol(self):
        return _End(self)


class LinkedBroker(LocalBroker):
    def __init__(self, directory, link):
        super().__init__(directory)
        controller = f"127.0.0.1:{free_port()}"
        self._overrides = link.broker_properties(self.bootstrap, controller)
        self._overrides["controller.quorum.voters"] = f"1@{controller}"


class _End(asyncio.Protocol):
    """One side of a relayed connection. The client's side opens the broker's."""

    def __init__(self, link, peer=None):
        self._link, self._peer, self._is_silent = link, peer, False
        self._unsent = asyncio.Queue()

    def connection_made(self, transport):
        self.transport = transport
        self._link._ends.add(self)
        self._relay = asyncio.ensure_future(self._relay_all())

    def data_received(self, data):
        if not self._is_silent:
            due = asyncio.get_running_loop().time() + self._link.round_trip_s / 2
            self._unsent.put_nowait((due, data))

    def connection_lost(self, error):
        self._link._ends.discard(self)
        self._unsent.put_nowait((0, None))

    def abort(self):
        self.transport.abort()

    def silence(self):
        self._is_silent = True

    async def _relay_all(self):
        loop, link = asyncio.get_running_loop(), self._link
        if link._state == "black hole":
            return self.silence()
        if link._state == "up" and not self._peer:
            with suppress(OSError):
                _, self._peer = await loop.create_connection(
                    lambda: _End(link, self), "127.0.0.1", link._target
                )
        if link._state == "cut" or not self._peer:
            return self.abort()
        while True:
            due, data = await self._unsent.get()
            if (wait_s := due - loop.time()) > 0:
                await asyncio.sleep(wait_s)
            if self._is_silent or self._peer.transport.is_closing():
                return None
            if data is None:
                return self._peer.transport.close()
            self._peer.transport.write(data)
