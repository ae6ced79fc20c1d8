"""Stand-ins for every provider, over TLS. Each accepts a message 50 ms after it has all of it.

They parse as little as they can, so as not to be the bottleneck. Run as a module with a directory
for the certificate, and four ports: control, HTTPS, HTTP/2 and SMTP. On the first, `GET /log` gives
each message's reference, with the time and this process's CPU time when it arrived, and forgets
them. `GET /count` gives how many there are, and `GET /last` the last one whole.
"""

import asyncio
import json
import re
import struct
import sys
import time
import uuid
from base64 import b64decode, b64encode
from contextlib import contextmanager
from pathlib import Path

import http_ece
import uvloop
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric import ec
from hyperframe.frame import DataFrame, HeadersFrame, PingFrame, SettingsFrame, WindowUpdateFrame

from benchmarks.campaigns import REFERENCE
from benchmarks.carrier import ANSWER_S, Carrier, until_listening
from benchmarks.lab import module, running
from tests.support.broker import free_port
from tests.support.fakes.endpoints import SECRET, base64url, point_of
from tests.support.fakes.keys import pem, rsa_key, server_tls

SMTP_CONNECTIONS = 200
_LENGTH = re.compile(rb"(?i)content-length: *(\d+)")
_ID = b"0100018f3c2a7b10-5f0e4c1d-8a37-4b52-9c6e-1d2f3a4b5c6d-000000"
_ANSWERS = {
    b"/": b"<PublishResponse><PublishResult><MessageId>%s</MessageId></PublishResult>"
    b"</PublishResponse>" % _ID,
    b"outbound-emails": b'{"MessageId":"%s"}' % _ID,
    b"messages:send": b'{"name":"projects/shop/messages/0:1799406694%31bd1c9631bd1c96"}',
    b"Messages.json": b'{"sid":"SM%032x","status":"queued","error_code":null}' % 1,
    b"send": b"",
    b"email": b'{"ErrorCode":0,"Message":"OK","MessageID":"%s"}' % _ID[:36],
    **dict.fromkeys([b"webhook", b"slack", b"teams", b"webpush"], b"ok"),
}
_HEAD = b"HTTP/1.1 200 OK\r\nX-Message-Id: 14c5d75ce93dfd64b469\r\nContent-Length: %d\r\n\r\n"
# Every browser has the same keys, which saves the sender nothing.
_BROWSER_KEY, _BROWSER_AUTH = ec.derive_private_key(7, ec.SECP256R1()), bytes(16)
PUSH_KEYS = {"p256dh": base64url(point_of(_BROWSER_KEY)), "auth": base64url(_BROWSER_AUTH)}


class _Log:
    def __init__(self):
        self.arrivals, self.last = [], b""


class _Connection(asyncio.Protocol):
    def __init__(self, log):
        self._log, self._unread = log, bytearray()

    def connection_made(self, transport):
        self._transport = transport

    def _accept(self, message, answer):
        found = REFERENCE.search(message)
        reference = (found[0] if found else b64encode(message)).decode()  # Or it is encrypted.
        self._log.arrivals.append((reference, time.time(), time.process_time()))
        self._log.last = message
        asyncio.get_running_loop().call_later(ANSWER_S, self._write, answer)

    def _write(self, data):
        if not self._transport.is_closing():
            self._transport.write(data)


class _Http(_Connection):
    def data_received(self, data):
        self._unread += data
        if (end := self._unread.find(b"\r\n\r\n")) < 0:
            return
        head = bytes(self._unread[:end])
        if len(self._unread) < end + 4 + int(_LENGTH.search(head)[1]):
            return
        body, self._unread = self._unread, bytearray()
        del body[: end + 4]
        answer = _ANSWERS[head.split()[1].rpartition(b"/")[2] or b"/"]
        self._accept(body, _HEAD % len(answer) + answer)


class _Http2(_Connection):
    """It never decodes headers, and its windows are so wide that a body is always one frame."""

    _FRAME_HEAD = struct.Struct(">IBI")
    _PREFACE_BYTES, _WINDOW = 24, 2**30

    def connection_made(self, transport):
        super().connection_made(transport)
        self._at = self._PREFACE_BYTES
        limits = {SettingsFrame.MAX_CONCURRENT_STREAMS: 1000}
        frames = SettingsFrame(settings=limits), WindowUpdateFrame(0, self._WINDOW)
        self._write(b"".join(frame.serialize() for frame in frames))

    def data_received(self, data):
        self._unread += data
        while (start := self._at + self._FRAME_HEAD.size) <= len(self._unread):
            length_and_type, flags, stream_id = self._FRAME_HEAD.unpack_from(self._unread, self._at)
            length, kind = divmod(length_and_type, 256)
            if start + length > len(self._unread):
                return
            self._on_frame(kind, flags, stream_id, self._unread[start : start + length])
            del self._unread[: start + length]
            self._at = 0

    def _on_frame(self, kind, flags, stream_id, payload):
        if kind == DataFrame.type:
            # In HPACK: status 200, and a literal header.
            block = b"\x88\x00\x07apns-id\x24" + str(uuid.uuid4()).encode()
            answer = HeadersFrame(stream_id, block, flags=["END_HEADERS", "END_STREAM"])
            self._accept(payload, answer.serialize())
        elif kind == SettingsFrame.type and not flags:
            self._write(SettingsFrame(flags=["ACK"]).serialize())
        elif kind == PingFrame.type:
            self._write(PingFrame(0, bytes(payload), flags=["ACK"]).serialize())


class _Smtp(_Connection):
    """Commands are answered at once, and only the message waits."""

    def connection_made(self, transport):
        super().connection_made(transport)
        self._is_in_data = False
        self._write(b"220 loopback\r\n")

    def data_received(self, data):
        if not self._is_in_data:
            self._is_in_data = data.upper() == b"DATA\r\n"
            self._write(b"354 Go on\r\n" if self._is_in_data else b"250 OK\r\n")
            return
        self._unread += data
        if self._unread.endswith(b"\r\n.\r\n"):
            self._accept(self._unread, b"250 OK\r\n")
            self._is_in_data, self._unread = False, bytearray()


class StandIns(Carrier):
    """`providers` has settings by kind. A client needs `prefix`, which sets its environment."""

    def __init__(self, directory, ports):
        control, https, http2, smtp = ports
        super().__init__(control)
        ca_file, apple, google = (
            str(directory / name) for name in ("loopback.pem", "apns.p8", "fcm.json")
        )
        Path(apple).write_text(pem(ec.generate_private_key(ec.SECP256R1())))
        account = {"project_id": "shop", "client_email": "belfry@shop.example"}
        account |= {"private_key": pem(rsa_key("fcm")), "token_uri": f"{self.url}/token"}
        Path(google).write_text(json.dumps(account))
        at = {"base_url": f"https://127.0.0.1:{https}"}
        aws, sender = at | {"region": "eu-west-1"}, {"sender": "Shop <news@shop.example.com>"}
        # Like Twilio, SES is then expected to send receipts.
        events = {"configuration_set": "news", "topic_arn": "arn:aws:sns:eu-west-1:1:events"}
        team = {"team_id": "TEAM123456", "key_id": "KEY1234567", "bundle_id": "com.example.shop"}
        relay = {"host": "127.0.0.1", "port": smtp, "tls": "implicit", "ca_file": ca_file}
        providers = {
            "apns": team | {"base_url": f"https://127.0.0.1:{http2}", "key_file": apple},
            "fcm": at | {"service_account_file": google},
            "twilio": self.settings | at,
            "sns": aws,
            "ses": aws | sender | events,
            "smtp": relay | sender | {"connections": SMTP_CONNECTIONS},
            "sendgrid": at | sender | {"api_key": "SG." + "k" * 66},
            "postmark": at | sender | {"server_token": str(uuid.uuid4())},
            **{kind: {"allow_private": True} for kind in ("webhook", "slack", "teams")},
            "webpush": {
                "allow_private": True,
                "subject": "mailto:a@example.com",
                "key_file": apple,
            },
        }
        self.https_url = at["base_url"]
        self.providers = {kind: {"kind": kind} | each for kind, each in providers.items()}
        self.prefix = (
            *("env", f"SSL_CERT_FILE={ca_file}", "no_proxy=127.0.0.1"),
            # So that no SDK looks for real credentials.
            *("AWS_ACCESS_KEY_ID=fake", "AWS_SECRET_ACCESS_KEY=fake"),
            *("AWS_EC2_METADATA_DISABLED=true", "GOOGLE_API_USE_CLIENT_CERTIFICATE=false"),
            *("GOOGLE_API_ENABLE_RUNTIME_BOUND_TOKEN=false", "GCE_METADATA_MTLS_MODE=none"),
        )


def endpoint_update(kind, user_id, https_url):
    """Gives a user a URL of their own. All are on one host, as Slack's and a push service's are."""
    url = f"{https_url}/{user_id}/{kind}"
    if kind == "webpush":
        fields = {"type": "device", "platform": "web", "token": url, "keys": PUSH_KEYS}
    elif kind == "webhook":
        fields = {"type": "endpoint", "channel": "webhook", "url": url, "secret": SECRET}
    else:
        fields = {"type": "endpoint", "channel": "chat", "url": url, "provider": kind}
    return {"userId": user_id} | fields


def decrypted(logged):
    """A web push, which the log holds whole in place of its reference."""
    return http_ece.decrypt(b64decode(logged), private_key=_BROWSER_KEY, auth_secret=_BROWSER_AUTH)


@contextmanager
def stand_ins(directory):
    directory.mkdir()
    ports = [free_port() for _ in range(4)]
    with running(*module("stand_ins", directory, *ports)):
        until_listening(ports[0])
        yield StandIns(directory, ports)


async def _serve(directory, control, *ports):
    log, loop = _Log(), asyncio.get_running_loop()
    tls, _ = server_tls(directory)
    tls.set_alpn_protocols(["h2", "http/1.1"])
    for kind, port in zip((_Http, _Http2, _Smtp), ports, strict=True):
        await loop.create_server(lambda k=kind: k(log), "127.0.0.1", port, ssl=tls, backlog=4096)

    async def answer(request):
        match request.path:
            case "/token":
                return web.json_response({"access_token": "ya29." + "t" * 1019, "expires_in": 3599})
            case "/count":
                return web.json_response(len(log.arrivals))
            case "/last":
                return web.Response(text=log.last.decode())
        arrivals, log.arrivals = log.arrivals, []
        return web.json_response(arrivals)

    server = await loop.create_server(web.Server(answer), "127.0.0.1", control)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(_serve(Path(sys.argv[1]), *map(int, sys.argv[2:])))
