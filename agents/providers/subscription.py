"""Receives the messages of one SNS topic over HTTP, and checks that SNS signed them."""

import re
from base64 import b64decode

import msgspec
from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from msgspec import Struct
from yarl import URL

from agents.providers.base import InDoubt, RetryLater, Unverified
from agents.providers.transport.aws import aws_url
from agents.providers.transport.http import HttpClient, within
from agents.providers.transport.replies import Reply
from schemas.errors import Invalid
from schemas.providers import SesSettings, SnsSettings
from schemas.times import SECOND_MS

_MOST_CERTIFICATES = 16  # SNS uses one or two at a time.
_DIGESTS = {"1": hashes.SHA1(), "2": hashes.SHA256()}
CERTIFICATE = r"[\w-]{1,200}\.pem"
_CONFIRMATION = r"\?Action=ConfirmSubscription&[!-~]+"


class _Envelope(Struct, rename="pascal"):
    type: str
    message: str
    message_id: str
    timestamp: str
    topic_arn: str
    signature: str
    signature_version: str
    signing_cert_url: str = msgspec.field(name="SigningCertURL")
    subject: str | None = None
    subscribe_url: str | None = msgspec.field(name="SubscribeURL", default=None)
    token: str | None = None

    def signed_text(self) -> bytes:
        fields = {
            "Message": self.message,
            "MessageId": self.message_id,
            "Subject": self.subject,
            "SubscribeURL": self.subscribe_url,
            "Timestamp": self.timestamp,
            "Token": self.token,
            "TopicArn": self.topic_arn,
            "Type": self.type,
        }
        return "".join(f"{k}\n{v}\n" for k, v in fields.items() if v is not None).encode()


class Subscription:
    def __init__(self, settings: SesSettings | SnsSettings, http: HttpClient) -> None:
        self._topic_arn = arn = settings.topic_arn
        self._origins = [aws_url("sns", region=arn.split(":")[3])] if arn else []
        if settings.base_url:
            self._origins.append(settings.base_url.rstrip("/"))
        self._http = http
        self._timeout = within(settings.timeout / SECOND_MS)
        self._keys: dict[str, rsa.RSAPublicKey] = {}

    async def receive(self, body: bytes) -> str | None:
        """The published message, or None if the call was about the subscription itself."""
        if not self._topic_arn:
            raise Unverified("Set topic_arn to accept this provider's events")
        try:
            envelope = msgspec.json.decode(body, type=_Envelope)
        except ValueError, RecursionError:
            raise Unverified("The body is not a signed SNS message") from None
        await self._verify(envelope)
        if envelope.type == "SubscriptionConfirmation":
            await self._confirm(envelope.subscribe_url or "")
        return envelope.message if envelope.type == "Notification" else None

    def trusts(self, url: str, rest: str) -> bool:
        """Whether the URL is one of our origins, a slash, and then the pattern `rest`."""
        return any(re.fullmatch(f"{re.escape(o)}/{rest}", url, re.ASCII) for o in self._origins)

    async def _verify(self, envelope: _Envelope) -> None:
        # Anyone can have SNS sign a message, by publishing it to a topic of their own.
        if envelope.topic_arn != self._topic_arn:
            raise Unverified("TopicArn is not this provider's topic_arn")
        if not (digest := _DIGESTS.get(envelope.signature_version)):
            raise Unverified("SignatureVersion must be 1 or 2")
        key = await self._key_at(envelope.signing_cert_url)
        try:
            signature = b64decode(envelope.signature)
            key.verify(signature, envelope.signed_text(), padding.PKCS1v15(), digest)
        except InvalidSignature, ValueError:
            raise Unverified("The signature is wrong") from None

    async def _key_at(self, url: str) -> rsa.RSAPublicKey:
        if known := self._keys.get(url):
            return known
        if not self.trusts(url, CERTIFICATE):
            raise Unverified("SigningCertURL is not a certificate on our region's SNS host")
        reply = await self._get(url)
        try:
            key = x509.load_pem_x509_certificate(reply.body).public_key()
        except ValueError:
            key = None
        if not isinstance(key, rsa.RSAPublicKey):
            raise Unverified("There is no RSA certificate at SigningCertURL")
        if len(self._keys) >= _MOST_CERTIFICATES:
            del self._keys[next(iter(self._keys))]
        self._keys[url] = key
        return key

    async def _confirm(self, url: str) -> None:
        if not self.trusts(url, _CONFIRMATION):
            raise Invalid("is not a confirmation on our region's SNS host", "SubscribeURL")
        if not (reply := await self._get(url)).ok:
            raise Invalid(f"was refused by SNS with status {reply.status}", "SubscribeURL")

    async def _get(self, url: str) -> Reply:
        try:
            reply = await self._http.call("GET", URL(url, encoded=True), self._timeout)
        except InDoubt as error:
            raise RetryLater(error.code) from None
        if reply.status >= 500 or reply.status == 429:
            raise RetryLater(f"http_{reply.status}")
        return reply
