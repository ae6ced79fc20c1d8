"""Sends a campaign through one provider with the usual library, and does nothing else.

It takes the provider's settings as JSON, a seed and a count. Each message is filled in, encoded,
signed and sent, and its reply is read. What is the same for every reader is prepared once.
"""

import asyncio
import hmac
import json
import re
import ssl
import sys
import time
import uuid
from base64 import b64encode, urlsafe_b64decode
from binascii import b2a_base64, b2a_qp
from email.utils import formatdate
from html import escape
from urllib.parse import quote_plus

import aiohttp
import aiosmtplib
import http_ece
import msgspec
import uvloop
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from cryptography.hazmat.primitives.asymmetric import ec
from h2.connection import H2Connection
from h2.events import ResponseReceived
from yarl import URL

from agents.runtime.memory import tune_for_batches
from benchmarks import campaigns
from benchmarks.stand_ins import PUSH_KEYS

# h2 walks every open stream to start another, so more streams would only slow it down.
CALLS, STREAMS = 1000, 400
_JSON = {"Content-Type": "application/json"}
_UNSUBSCRIBE = "https://belfry.example/unsubscribe/" + "t" * 60


def _filler(text, encode=str, join="".join):
    """Fills in a text. Its fixed pieces are encoded here, and only the values for each reader."""
    pieces = re.split(r"{{ (\w+) }}", text)
    fixed = [encode(piece) for piece in pieces]

    def fill(reader):
        fixed[1::2] = [encode(reader[name]) for name in pieces[1::2]]
        return join(fixed)

    return fill


def _mail_headers(reader):
    link = f"<{reader['unsubscribe_url']}>"
    return {"List-Unsubscribe": link, "List-Unsubscribe-Post": "List-Unsubscribe=One-Click"}


async def _post_all(url, readers, request, endpoint=None):
    """With `endpoint`, each reader has a URL of their own that ends so."""

    async def work():
        for reader in readers:
            headers, body = request(reader)
            own = f"{url}/{reader['ref']}/{endpoint}" if endpoint else url
            async with session.post(own, headers=headers, data=body) as response:
                await response.read()
                assert response.status == 200

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(*(work() for _ in range(CALLS)))


async def _post_to_aws(settings, path, content_type, readers, body_for):
    """aiohttp and botocore's signer are what aiobotocore sends with, less its own overhead."""
    url = settings["base_url"] + path
    auth = SigV4Auth(Credentials("fake", "fake"), settings["kind"], settings["region"])

    def request(reader):
        signed = AWSRequest("POST", url, {"Content-Type": content_type}, body := body_for(reader))
        auth.add_auth(signed)
        return dict(signed.headers), body

    await _post_all(URL(url), readers, request)


async def sns(settings, content, readers):
    text, entry = _filler(content["sms"]["body"], quote_plus), "MessageAttributes.entry.1"
    fixed = (
        f"Action=Publish&Version=2010-03-31&{entry}.Name=AWS.SNS.SMS.SMSType"
        f"&{entry}.Value.DataType=String&{entry}.Value.StringValue=Promotional"
    )

    def form(reader):
        return f"{fixed}&PhoneNumber=%2B447400000000&Message={text(reader)}".encode()

    await _post_to_aws(settings, "/", "application/x-www-form-urlencoded", readers, form)


async def ses(settings, content, readers):
    subject, plain, html = (_filler(content["email"][key]) for key in ("subject", "body", "html"))

    def request(reader):
        subject_part, plain_part, html_part = (
            {"Data": fill(reader), "Charset": "UTF-8"} for fill in (subject, plain, html)
        )
        headers = [{"Name": name, "Value": text} for name, text in _mail_headers(reader).items()]
        body = {"Text": plain_part, "Html": html_part}
        return msgspec.json.encode(
            {
                "FromEmailAddress": settings["sender"],
                "Destination": {"ToAddresses": [f"{reader['ref']}@example.com"]},
                "Content": {"Simple": {"Subject": subject_part, "Body": body, "Headers": headers}},
            }
        )

    await _post_to_aws(settings, "/v2/email/outbound-emails", "application/json", readers, request)


async def sendgrid(settings, content, readers):
    subject, plain, html = (_filler(content["email"][key]) for key in ("subject", "body", "html"))

    def request(reader):
        parts = {"text/plain": plain(reader), "text/html": html(reader)}
        mail = {
            "personalizations": [{"to": [{"email": f"{reader['ref']}@example.com"}]}],
            "from": {"email": "news@shop.example.com", "name": "Shop"},
            "subject": subject(reader),
            "content": [{"type": kind, "value": text} for kind, text in parts.items()],
            "headers": _mail_headers(reader),
        }
        return _JSON | {"Authorization": f"Bearer {settings['api_key']}"}, msgspec.json.encode(mail)

    await _post_all(URL(f"{settings['base_url']}/v3/mail/send"), readers, request)


async def postmark(settings, content, readers):
    subject, plain, html = (_filler(content["email"][key]) for key in ("subject", "body", "html"))
    headers = _JSON | {"X-Postmark-Server-Token": settings["server_token"]}

    def request(reader):
        mail = {"From": settings["sender"], "To": f"{reader['ref']}@example.com"}
        mail |= {"Subject": subject(reader), "TextBody": plain(reader), "HtmlBody": html(reader)}
        mail["Headers"] = [{"Name": name, "Value": v} for name, v in _mail_headers(reader).items()]
        return headers, msgspec.json.encode(mail)

    await _post_all(URL(f"{settings['base_url']}/email"), readers, request)


async def webhook(settings, content, readers):
    text = _filler(content["webhook"]["body"])

    def request(reader):
        body = msgspec.json.encode(content["webhook"] | {"body": text(reader)})
        headers = {"webhook-id": reader["ref"], "webhook-timestamp": str(int(time.time()))}
        signed = hmac.digest(bytes(32), ".".join([*headers.values(), ""]).encode() + body, "sha256")
        return _JSON | headers | {"webhook-signature": f"v1,{b64encode(signed).decode()}"}, body

    await _post_all(settings["base_url"], readers, request, "webhook")


async def slack(settings, content, readers):
    text = _filler("{title}\n{body}".format_map(content["chat"]), escape)

    def request(reader):
        return _JSON, msgspec.json.encode({"text": text(reader), "mrkdwn": False})

    await _post_all(settings["base_url"], readers, request, "slack")


async def teams(settings, content, readers):
    text = _filler(content["chat"]["body"])

    def request(reader):
        runs = ({"type": "TextRun", "text": t} for t in (content["chat"]["title"], text(reader)))
        blocks = [{"type": "RichTextBlock", "inlines": [run]} for run in runs]
        card = {"type": "AdaptiveCard", "version": "1.2", "body": blocks}
        attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
        return _JSON, msgspec.json.encode({"type": "message", "attachments": [attachment]})

    await _post_all(settings["base_url"], readers, request, "teams")


async def webpush(settings, content, readers):
    """`http_ece` is what pywebpush encrypts with."""
    text = _filler(content["push"]["body"])
    point, auth = (urlsafe_b64decode(each + "==") for each in PUSH_KEYS.values())
    headers = {
        "Authorization": "vapid t=" + "t" * 320,
        "Content-Encoding": "aes128gcm",
        "TTL": "60",
    }

    def request(reader):
        payload = msgspec.json.encode(content["push"] | {"body": text(reader)})
        key = ec.generate_private_key(ec.SECP256R1())
        return headers, http_ece.encrypt(payload, private_key=key, dh=point, auth_secret=auth)

    await _post_all(settings["base_url"], readers, request, "webpush")


async def fcm(settings, content, readers):
    push, text = content["push"], _filler(content["push"]["body"])
    headers = {"Authorization": "Bearer ya29." + "t" * 1019, "Content-Type": "application/json"}

    def request(reader):
        message = {
            "token": reader["token"],
            "notification": {"title": push["title"], "body": text(reader)},
            "data": push["data"] | {"url": push["url"]},
            "android": {"ttl": "86400s", "notification": {"tag": reader["ref"]}},
        }
        return headers, msgspec.json.encode({"message": message})

    await _post_all(URL(f"{settings['base_url']}/v1/projects/shop/messages:send"), readers, request)


async def apns(settings, content, readers):
    push, text = content["push"], _filler(content["push"]["body"])
    url, tls, h2 = URL(settings["base_url"]), ssl.create_default_context(), H2Connection()
    tls.set_alpn_protocols(["h2"])
    incoming, outgoing = await asyncio.open_connection(url.host, url.port, ssl=tls)
    fixed = {":method": "POST", ":scheme": "https", ":authority": url.authority}
    fixed |= {"authorization": "bearer " + "t" * 200, "apns-topic": settings["bundle_id"]}
    fixed |= {"apns-push-type": "alert", "apns-priority": "10", "apns-expiration": "1900000000"}
    h2.initiate_connection()
    h2.receive_data(await incoming.read(2**16))  # The server's limits.
    in_flight = 0
    while True:
        while in_flight < STREAMS and (reader := next(readers, None)):
            stream_id, in_flight = h2.get_next_available_stream_id(), in_flight + 1
            path = {":path": f"/3/device/{reader['token']}"}
            h2.send_headers(stream_id, (path | fixed | {"apns-collapse-id": reader["ref"]}).items())
            aps = {"alert": {"title": push["title"], "body": text(reader)}, "sound": "default"}
            payload = msgspec.json.encode({"aps": aps, "url": push["url"], **push["data"]})
            h2.send_data(stream_id, payload, end_stream=True)
        if not in_flight:
            return
        outgoing.write(h2.data_to_send())
        for event in h2.receive_data(await incoming.read(2**16)):
            if isinstance(event, ResponseReceived):
                assert (b":status", b"200") in event.headers
                in_flight -= 1


async def smtp(settings, content, readers):
    mail, tls = content["email"], ssl.create_default_context()
    subject = _filler(mail["subject"])
    plain, html = (
        _filler(mail[key], lambda text: b2a_qp(text.encode()), b"=\n".join)
        for key in ("body", "html")
    )
    part = b"\n--=_part\nContent-Type: text/%s; charset=utf-8\n"
    part += b"Content-Transfer-Encoding: quoted-printable\n\n"

    def compose(reader, recipient):
        headers = {
            "From": settings["sender"],
            "To": recipient,
            "Subject": f"=?utf-8?b?{b2a_base64(subject(reader).encode()).decode().strip()}?=",
            "Date": formatdate(),
            "Message-ID": f"<{reader['ref']}@shop.example.com>",
            "MIME-Version": "1.0",
            "Content-Type": 'multipart/alternative; boundary="=_part"',
        } | _mail_headers(reader)
        head = "".join(f"{name}: {value}\n" for name, value in headers.items()).encode()
        parts = part % b"plain", plain(reader), part % b"html", html(reader)
        return b"".join([head, *parts, b"\n--=_part--\n"])

    async def work():
        place = {"hostname": settings["host"], "port": settings["port"]}
        async with aiosmtplib.SMTP(**place, use_tls=True, tls_context=tls, timeout=None) as relay:
            for reader in readers:
                recipient = f"{reader['ref']}@example.com"
                await relay.sendmail("news@shop.example.com", recipient, compose(reader, recipient))

    await asyncio.gather(*(work() for _ in range(settings["connections"])))


def main(settings, seed, count):
    readers = [
        reader | {"token": uuid.uuid4().hex * 2, "unsubscribe_url": _UNSUBSCRIBE}
        for reader in campaigns.readers(seed, count)
    ]
    senders = apns, fcm, sns, ses, smtp, sendgrid, postmark, webhook, slack, teams, webpush
    send = {each.__name__: each for each in senders}[settings["kind"]]
    tune_for_batches()  # The worker's advantage, which any sender could have.
    uvloop.run(send(settings, campaigns.content(seed), iter(readers)))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]), *map(int, sys.argv[2:]))
