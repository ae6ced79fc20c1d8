"""Frames that hypercorn cannot be told to send."""

import asyncio

import pytest
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.events import StreamEnded
from h2.settings import SettingCodes
from hyperframe.frame import GoAwayFrame
from yarl import URL

from agents.providers.base import InDoubt, RetryLater
from agents.providers.transport.http2 import Http2Connection
from tests.support.fakes.clients import failure

HEADERS = [(b":method", b"POST"), (b":scheme", b"http"), (b":authority", b"x"), (b":path", b"/")]


class Peer(asyncio.Protocol):
    def __init__(self):
        self.h2 = H2Connection(H2Configuration(client_side=False))
        self.streams = asyncio.Queue()

    def connection_made(self, transport):
        self.transport = transport
        self.h2.initiate_connection()
        self.flush()

    def data_received(self, data):
        for event in self.h2.receive_data(data):
            if isinstance(event, StreamEnded):
                self.streams.put_nowait(event.stream_id)
        self.flush()

    def answer(self, stream_id):
        self.h2.send_headers(stream_id, [(":status", "200")], end_stream=True)
        self.flush()

    def flush(self):
        self.transport.write(self.h2.data_to_send())


@pytest.fixture
async def peer():
    """A server whose `client` has had one request answered."""
    peer = Peer()
    async with await asyncio.get_running_loop().create_server(
        lambda: peer, "127.0.0.1", 0
    ) as server:
        peer.client = Http2Connection(
            URL(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"), None, 10
        )
        first, stream_id = await start(peer)
        peer.answer(stream_id)
        await first
        yield peer
        peer.client.close("closed")
        peer.transport.abort()


async def start(peer, within_s=10):
    request = asyncio.create_task(peer.client.request(HEADERS, b"{}", within_s))
    return request, await peer.streams.get()


async def test_goaway_finishes_earlier_streams_and_frees_later_ones(peer):
    handled, stream_id = await start(peer)
    unhandled, _ = await start(peer)
    peer.transport.write(GoAwayFrame(last_stream_id=stream_id).serialize())
    assert await failure(unhandled) == (RetryLater, "goaway")
    peer.answer(stream_id)
    assert (await handled).status == 200
    assert peer.client.retired


@pytest.mark.parametrize(
    ("code", "kind"),
    [(ErrorCodes.REFUSED_STREAM, RetryLater), (ErrorCodes.INTERNAL_ERROR, InDoubt)],
)
async def test_only_a_refused_stream_is_certainly_unhandled(peer, code, kind):
    request, stream_id = await start(peer)
    peer.h2.reset_stream(stream_id, code)
    peer.flush()
    assert (await failure(request))[0] is kind


async def test_the_stream_limit_can_shrink(peer):
    started = [await start(peer) for _ in range(3)]
    peer.h2.update_settings({SettingCodes.MAX_CONCURRENT_STREAMS: 1})
    peer.answer(started[0][1])
    await started[0][0]
    assert await failure(peer.client.request(HEADERS, b"{}", 0.05)) == (RetryLater, "timeout")
    for request, stream_id in started[1:]:
        peer.answer(stream_id)
        await request
    last, stream_id = await start(peer)
    peer.answer(stream_id)
    assert (await last).status == 200


async def test_a_reply_that_crosses_a_cancellation_is_ignored(peer):
    cancelled, stream_id = await start(peer)
    peer.transport.pause_reading()
    cancelled.cancel()
    await asyncio.wait([cancelled])
    peer.answer(stream_id)
    peer.transport.resume_reading()
    request, stream_id = await start(peer)
    peer.answer(stream_id)
    assert (await request).status == 200


async def test_a_connection_that_has_gone_silent_is_retired(peer):
    peer.transport.pause_reading()
    assert await failure(peer.client.request(HEADERS, b"{}", 0.05)) == (InDoubt, "timeout")
    assert peer.client.retired


async def test_a_request_is_not_written_to_a_connection_that_died_while_idle(peer):
    await asyncio.sleep(2.1)
    peer.transport.pause_reading()
    with pytest.raises(RetryLater):
        await peer.client.request(HEADERS, b"{}", 4)
    assert peer.client.retired


async def test_an_idle_connection_that_still_answers_is_used(peer):
    await asyncio.sleep(2.1)
    request, stream_id = await start(peer)
    peer.answer(stream_id)
    assert (await request).status == 200


async def test_headers_are_read_after_the_server_shrinks_its_table(peer):
    peer.h2.update_settings({SettingCodes.HEADER_TABLE_SIZE: 0})
    for _ in range(2):  # The second goes after the client has acknowledged the change.
        headers = [*HEADERS, (b"authorization", b"t" * 300)]
        request = asyncio.create_task(peer.client.request(headers, b"{}", 10))
        peer.answer(await peer.streams.get())
        assert (await request).status == 200
    assert peer.h2.decoder.header_table_size == 0
