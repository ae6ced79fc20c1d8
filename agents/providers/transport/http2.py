"""An HTTP/2 client whose errors say whether the server may have handled the request."""

import asyncio
import ssl
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import cast

from h2 import events
from h2.config import H2Configuration
from h2.connection import ConnectionInputs, H2Connection, H2ConnectionStateMachine
from h2.errors import ErrorCodes
from h2.exceptions import ProtocolError
from hpack import Encoder
from hpack.hpack import encode_integer
from yarl import URL

from agents.providers.base import DeliveryError, InDoubt, RetryLater
from agents.providers.transport.proxy import open_tunnel, proxy_for
from agents.providers.transport.replies import Reply

Headers = list[tuple[bytes, bytes]]

_MOST_STREAMS = 1000
# A firewall may cut an idle connection and tell neither end, and a request written to it would be
# in doubt. So after this much silence, requests wait until a PING has been answered.
IDLE_S, _PING_TIMEOUT_S = 2.0, 2.0
IDLE_CUT = "idle_connection_cut"
"""The code of a request that was never written, because its connection had died while idle."""


class _DrainingStateMachine(H2ConnectionStateMachine):
    """h2 refuses all frames after GOAWAY, but replies to earlier streams may still follow it."""

    def process_input(self, input_: ConnectionInputs) -> list[events.Event]:
        return [] if input_ is ConnectionInputs.RECV_GOAWAY else super().process_input(input_)


class _LiteralEncoder(Encoder):
    """Writes each header as it is, never to be indexed (RFC 7541, 6.2.3).

    In Python, searching the table and Huffman coding are slow, and save little on random tokens.
    """

    def encode(self, headers: Iterable[tuple[bytes, bytes]]) -> bytes:  # type: ignore[override]
        parts = [super().encode(())] if self.header_table.resized else []  # The server must hear.
        for name, value in headers:
            parts += b"\x10", _length(len(name)), name, _length(len(value)), value
        return b"".join(parts)


@cache
def _length(size: int) -> bytes:
    return bytes(encode_integer(size, 7))


class _Connection(H2Connection):
    """h2's connection, without what takes most of its time. Header names must be in lower case."""

    def __init__(self) -> None:
        super().__init__(
            H2Configuration(validate_outbound_headers=False, normalize_outbound_headers=False)
        )
        self.state_machine = _DrainingStateMachine()
        self.encoder = _LiteralEncoder()

    @property
    def open_outbound_streams(self) -> int:
        """h2 would walk every stream to start one. Ours are dropped as they end."""
        return len(self.streams)

    def drop_stream(self, stream_id: int) -> None:
        """Forget a stream. One that is still open is reset, or the server would count it."""
        if not (stream := self.streams.get(stream_id)):
            return
        if not stream.closed:
            with suppress(ProtocolError):  # The connection has failed, and all its streams.
                self.reset_stream(stream_id, ErrorCodes.CANCEL)
        self._closed_streams[stream_id] = self.streams.pop(stream_id).closed_by


@dataclass(slots=True, eq=False)
class _Request:
    headers: Headers
    unsent: bytes
    outcome: asyncio.Future[Reply | DeliveryError]
    stream_id: int = 0
    reads_at_start: int = 0
    reply_headers: dict[str, str] = field(default_factory=dict)
    reply_body: bytes = b""


class Http2Connection(asyncio.Protocol):
    """A client connection. Once `retired`, it finishes its open streams and takes no new ones."""

    def __init__(self, url: URL, tls: ssl.SSLContext | None, connect_within_s: float) -> None:
        self.retired = False
        self._proxy = proxy_for(url)
        self._loop = asyncio.get_running_loop()
        self._h2 = _Connection()
        self._transport: asyncio.Transport | None = None
        self._waiting: deque[_Request] = deque()
        self._streams: dict[int, _Request] = {}
        self._blocked: dict[int, _Request] = {}  # The streams that wait for flow control.
        self._stream_limit = 0  # Until the server's SETTINGS arrive.
        self._authenticated = False
        self._reads = 0
        self._read_at = self._loop.time()
        self._ping_timer: asyncio.TimerHandle | None = None
        self._flush_due = False
        self._opened: asyncio.Future[str | None] = self._loop.create_future()
        self._connecting = asyncio.create_task(self._connect(url, tls, connect_within_s))

    @property
    def unwritten(self) -> int:
        return len(self._waiting)

    async def request(self, headers: Headers, body: bytes, within_s: float) -> Reply:
        request = _Request(headers, body, self._loop.create_future())
        self._waiting.append(request)
        self._flush_soon()
        timer = self._loop.call_later(within_s, self._time_out, request)
        try:
            outcome = await asyncio.shield(request.outcome)
        finally:
            timer.cancel()
            self._abandon(request, "cancelled")
        if isinstance(outcome, DeliveryError):
            raise outcome
        return outcome

    async def opened(self) -> None:
        """Wait for the server's SETTINGS."""
        if failure := await asyncio.shield(self._opened):
            raise RetryLater(failure)

    def retire(self, reason: str) -> None:
        self.retired = True
        if not self._opened.done():
            self._opened.set_result(reason)
        while self._waiting:
            self._finish(self._waiting.popleft(), RetryLater(reason))
        self._flush_soon()

    def close(self, reason: str) -> None:
        self.retire(reason)
        for request in list(self._streams.values()):
            self._fail(request, reason)
        self._connecting.cancel()
        if self._transport:
            self._transport.abort()
            self._transport = None

    async def _connect(self, url: URL, tls: ssl.SSLContext | None, within_s: float) -> None:
        try:
            async with asyncio.timeout(within_s):
                host = url.raw_host or ""
                if self._proxy:
                    tunnel = await open_tunnel(self._proxy, url)
                    await self._loop.create_connection(
                        lambda: self, sock=tunnel, ssl=tls, server_hostname=host if tls else None
                    )
                else:
                    await self._loop.create_connection(lambda: self, host, url.port or 0, ssl=tls)
                await asyncio.shield(self._opened)
        except RetryLater as refusal:
            self.close(refusal.code)
        except TimeoutError:
            self.close("connect_timeout")
        except OSError as error:
            self.close("tls_failed" if isinstance(error, ssl.SSLError) else "connect_failed")

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._h2.initiate_connection()
        self._flush()

    def connection_lost(self, exc: Exception | None) -> None:
        self._transport = None
        self.close(IDLE_CUT if self._ping_timer else "connection_lost")

    def data_received(self, data: bytes) -> None:
        self._reads, self._read_at = self._reads + 1, self._loop.time()
        if self._ping_timer:
            self._ping_timer.cancel()
            self._ping_timer = None
        try:
            received = self._h2.receive_data(data)
        except ProtocolError:
            self.close("protocol_error")
            return
        for event in received:
            self._handle(event)
        self._flush()

    def _handle(self, event: events.Event) -> None:
        request = self._streams.get(getattr(event, "stream_id", 0))
        match event:
            case events.ResponseReceived() if request:
                request.reply_headers = {k.decode(): v.decode("latin-1") for k, v in event.headers}
            case events.DataReceived():
                self._h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
                if request:
                    request.reply_body += event.data
            case events.StreamEnded() if request:
                status = int(request.reply_headers[":status"])
                self._authenticated |= status != 403
                self._finish(request, Reply(status, request.reply_headers, request.reply_body))
            case events.StreamReset(error_code=ErrorCodes.REFUSED_STREAM) if request:
                self._finish(request, RetryLater("stream_refused"))
            case events.StreamReset() if request:
                self._fail(request, "stream_reset")
            case events.RemoteSettingsChanged():
                if not self._opened.done():
                    self._opened.set_result(None)
                self._stream_limit = min(
                    self._h2.remote_settings.max_concurrent_streams, _MOST_STREAMS
                )
            case events.ConnectionTerminated(last_stream_id=int(last_handled)):
                for unhandled in [r for n, r in self._streams.items() if n > last_handled]:
                    self._finish(unhandled, RetryLater("goaway"))
                self.retire("goaway")

    def _flush_soon(self) -> None:
        """Schedule a flush, so that requests made in one turn of the loop share one write."""
        if not self._flush_due:
            self._flush_due = True
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        """Start the waiting requests that the server has room for, and write all pending frames."""
        self._flush_due = False
        if not self._transport or self._transport.is_closing():
            return
        # APNs allows a single stream until it has accepted a token on this connection.
        limit = self._stream_limit if self._authenticated else min(self._stream_limit, 1)
        is_idle = not self._streams and self._loop.time() > self._read_at + IDLE_S
        if self._waiting and is_idle and limit and not self._ping_timer:
            self._h2.ping(bytes(8))
            self._ping_timer = self._loop.call_later(_PING_TIMEOUT_S, self.close, IDLE_CUT)
        while self._waiting and len(self._streams) < limit and not self._ping_timer:
            request = self._waiting.popleft()
            if not request.outcome.done():
                self._start(request)
        for request in list(self._blocked.values()):
            self._write_body(request)
        self._transport.write(self._h2.data_to_send())
        if self.retired and not self._streams:
            self.close("retired")

    def _start(self, request: _Request) -> None:
        request.stream_id = stream_id = self._h2.get_next_available_stream_id()
        request.reads_at_start = self._reads
        self._streams[stream_id] = self._blocked[stream_id] = request
        self._h2.send_headers(stream_id, request.headers)
        if stream_id == self._h2.HIGHEST_ALLOWED_STREAM_ID:
            self.retire("streams_used_up")

    def _write_body(self, request: _Request) -> None:
        stream_id = request.stream_id
        while request.unsent:
            window = self._h2.local_flow_control_window(stream_id)
            if (size := min(window, self._h2.max_outbound_frame_size)) <= 0:
                return
            chunk, request.unsent = request.unsent[:size], request.unsent[size:]
            self._h2.send_data(stream_id, chunk, end_stream=not request.unsent)
        del self._blocked[stream_id]

    def _time_out(self, request: _Request) -> None:
        # A connection that said nothing in all that time has probably been cut without notice.
        if request.reads_at_start == self._reads:
            self.retire("connection_silent")
        self._abandon(request, "timeout")

    def _abandon(self, request: _Request, reason: str) -> None:
        if not request.outcome.done():
            self._fail(request, reason)
            self._flush_soon()

    def _fail(self, request: _Request, reason: str) -> None:
        # A server cannot act on a request until it has the whole body.
        self._finish(request, RetryLater(reason) if request.unsent else InDoubt(reason))

    def _finish(self, request: _Request, outcome: Reply | DeliveryError) -> None:
        if request.outcome.done():
            return
        request.outcome.set_result(outcome)
        self._blocked.pop(request.stream_id, None)
        if self._streams.pop(request.stream_id, None):
            self._h2.drop_stream(request.stream_id)
