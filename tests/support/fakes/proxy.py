"""An HTTP proxy that connects to loopback only."""

import asyncio
from contextlib import closing, suppress
from urllib.parse import urlsplit

from tests.support.fakes.server import LoopbackServer


class FakeProxy(LoopbackServer):
    """`heads` holds the head of each connection's first request. Set `refusal` to answer so."""

    def __init__(self):
        self.heads = []
        self.refusal = None

    def protocol(self):
        return asyncio.StreamReaderProtocol(asyncio.StreamReader(), self._serve)

    async def _serve(self, reader, writer):
        with closing(writer), suppress(asyncio.CancelledError):
            head = await reader.readuntil(b"\r\n\r\n")
            self.heads.append(head.decode())
            if self.refusal is not None:
                writer.write(self.refusal)
                return
            method, target, _ = head.decode().split(" ", 2)
            port = urlsplit(f"//{target}" if method == "CONNECT" else target).port
            server_reader, server_writer = await asyncio.open_connection("127.0.0.1", port)
            if method == "CONNECT":
                writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            else:
                server_writer.write(head)
            await asyncio.gather(_copy(reader, server_writer), _copy(server_reader, writer))


async def _copy(reader, writer):
    with closing(writer), suppress(OSError, RuntimeError):
        while data := await reader.read(65536):
            writer.write(data)
