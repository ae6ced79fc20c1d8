"""Runs a server on loopback, in a thread with its own event loop."""

import asyncio
import threading
import urllib.error
import urllib.request

import uvloop
from aiohttp import web


class LoopbackServer:
    """Speaks HTTP/1.1 through `handle`, unless a subclass gives another `protocol`."""

    listen_on = 0
    """Its port, if that must be known before it starts."""

    def __enter__(self):
        self.connections = 0
        self._protocols = []
        self._loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_):
        if self._loop.is_closed():
            return
        asyncio.run_coroutine_threadsafe(self._stop(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def stop(self):
        """From now on, connections are refused."""
        self.__exit__()

    def protocol(self):
        return self._http()

    async def handle(self, request):
        raise NotImplementedError

    def listening_tls(self):
        return None

    async def _start(self):
        self._http = web.Server(self.handle, access_log=None)
        self._server = await self._loop.create_server(
            self._accept, "127.0.0.1", self.listen_on, backlog=4096, ssl=self.listening_tls()
        )
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"

    def _accept(self):
        self.connections += 1
        protocol = self.protocol()
        self._protocols.append(protocol)
        return protocol

    async def _stop(self):
        self._server.close()
        await asyncio.sleep(0)  # Lets connections that were just accepted start.
        for protocol in self._protocols:
            if transport := getattr(protocol, "transport", None):
                transport.abort()
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=0.05)
        await asyncio.sleep(0)


def post(url, body, headers):
    """Blocks, and returns the status."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(urllib.request.Request(url, body, headers), timeout=30) as response:
            return response.status
    except urllib.error.HTTPError as error:
        with error:
            return error.code


def json_refusal(refusal, document):
    headers = {} if refusal.retry_after is None else {"Retry-After": str(refusal.retry_after)}
    return web.json_response(document, status=refusal.status, headers=headers)
