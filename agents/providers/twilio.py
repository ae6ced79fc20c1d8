"""Twilio's Messages API, its status callbacks, and replies such as STOP."""

import hmac
from base64 import b64encode
from urllib.parse import parse_qsl, quote_plus, urlencode, urlsplit

from msgspec import Struct

from agents.providers.base import (
    AddressBusy,
    AddressReport,
    BadCredentials,
    DeadAddress,
    DeliveryError,
    DeliveryReport,
    Message,
    OptedOut,
    Result,
    RetryLater,
    Throttled,
    Undeliverable,
    Unverified,
    Webhook,
    sender_refused,
)
from agents.providers.keywords import reply_reports
from agents.providers.labels import attempt_labels, report_for
from agents.providers.transport.http import FORM, HttpProvider, endpoint
from agents.providers.transport.replies import ErrorClasses, Reply, accepted_as, code_for, refusal
from schemas.errors import Invalid
from schemas.providers import TwilioSettings
from schemas.secret import Secret
from schemas.times import SECOND_MS, now_ms

_LONGEST_VALIDITY_S = 36_000
# Without this fragment, Twilio drops a callback that meets a timeout or a 5xx.
_RETRY_CALLBACK = "#rc=3&rp=ct,rt,5xx"
_MOST_FIELDS = 500

_BAD_SENDER = ("21212", "21606", "21609", "21659", "21660", "21701", "21703")
_CLASSES: ErrorClasses = {
    # Not 30006, "landline or unreachable carrier": another sender may well reach that carrier.
    **dict.fromkeys(["21211", "21614", "21635"], DeadAddress),
    "21610": OptedOut,
    # A barred country, or a number that a trial account has not verified: others can be reached.
    **dict.fromkeys(["21408", "21608"], Undeliverable),
    **dict.fromkeys(["20500", "20503", "30017"], RetryLater),
    "30610": AddressBusy,  # Quiet hours where the recipient lives.
    **dict.fromkeys(["20429", "21611", "30001", "30022", "30023"], Throttled),
    **dict.fromkeys(["10001", "20003", "20005", "20404", *_BAD_SENDER], BadCredentials),
    **dict.fromkeys(["30002", "30032", "30034"], BadCredentials),
}
_PROGRESS: dict[str, Result] = {
    **dict.fromkeys(["accepted", "scheduled", "queued", "sending", "sent"], "sent"),
    **dict.fromkeys(["delivered", "read"], "delivered"),
}
_FAILED = {"failed", "undelivered", "canceled"}


class _Answer(Struct):
    sid: str | None = None
    code: int | None = None


class _Account(Struct):
    status: str


class Twilio(HttpProvider):
    def __init__(self, settings: TwilioSettings, webhook_url: str | None) -> None:
        self._token = _secret_bytes(settings.auth_token, "auth_token")
        self._shared_key = _secret_bytes(settings.webhook_secret, "webhook_secret")
        # An API key cannot verify a callback, so with nothing else none is asked for.
        self.sends_receipts = bool(webhook_url and (self._token or self._shared_key))
        self._uses_api_key = bool(settings.api_key_sid)
        self._webhook_urls = _with_and_without_port(webhook_url) if webhook_url else []
        base_url = settings.base_url or "https://api.twilio.com"
        account = f"/2010-04-01/Accounts/{settings.account_sid}"
        self._send_url = endpoint(base_url, f"{account}/Messages.json")
        self._account_url = endpoint(base_url, f"{account}.json")
        headers = {
            "Authorization": f"Basic {b64encode(_login(settings)).decode()}",
            "Content-Type": FORM,
        }
        self._sender = _sender_field(settings.sender)
        self._callback = f"&StatusCallback={quote_plus(f'{webhook_url}?')}"
        self._callback_end = quote_plus(_RETRY_CALLBACK)
        super().__init__(settings, headers)

    async def send(self, message: Message) -> str:
        form = self._form(message, now_ms())
        reply = await self._call("POST", self._send_url, form)
        if not reply.ok:
            error = _classify(reply)
            raise sender_refused(message, error.code) if error.code in _BAD_SENDER else error
        return accepted_as((reply.read(_Answer) or _Answer()).sid)

    async def check(self) -> str:
        # Only a Main API key may read the account.
        url = self._send_url.with_query(PageSize=1) if self._uses_api_key else self._account_url
        reply = await self._call("GET", url)
        if not reply.ok:
            raise _classify(reply)
        if self._uses_api_key:
            unverified = " Without auth_token, no receipt or STOP reply can be verified."
            can_verify = self._token or self._shared_key
            return "Twilio accepted the API key." + ("" if can_verify else unverified)
        if not (account := reply.read(_Account)):
            raise BadCredentials("unreadable_reply")
        if account.status != "active":
            raise BadCredentials(code_for(f"account_{account.status}", "account_inactive"))
        return "Twilio accepted the auth token, and the account is active."

    async def read_webhook(self, webhook: Webhook) -> list[DeliveryReport | AddressReport]:
        form = self._verified_form(webhook)
        status = form.get("MessageStatus") or form.get("SmsStatus")
        if status == "received" or (status is None and "Body" in form):
            return [*_inbound(form)]
        if status is None:
            raise Invalid("is required", "MessageStatus")
        outcome = _PROGRESS.get(status)
        if status in _FAILED:
            code = code_for(form.get("ErrorCode"), status)
            outcome = _CLASSES.get(code, Undeliverable)(code)
        labels = dict(parse_qsl(webhook.query))
        return [*report_for(labels, form.get("MessageSid"), outcome)] if outcome else []

    def _form(self, message: Message, at_ms: int) -> bytes:
        valid_s = min(max((message.deadline_ms - at_ms) // SECOND_MS, 1), _LONGEST_VALIDITY_S)
        sender = _sender_field(message.sender) if message.sender else self._sender
        form = (
            f"{sender}&To={quote_plus(message.address)}"
            f"&Body={quote_plus(message.content.body)}&ValidityPeriod={valid_s}"
        )
        if self.sends_receipts:
            # A query inside a form: `=` and `&` are escaped, and labels need no escaping.
            query = "%26".join(f"{name}%3D{value}" for name, value in attempt_labels(message))
            form += f"{self._callback}{query}{self._callback_end}"
        return form.encode()

    def _verified_form(self, webhook: Webhook) -> dict[str, str]:
        signing = webhook.headers.get("X-Twilio-Webhooks-Signature-Settings", "")
        key = self._shared_key if signing else self._token
        if not self._webhook_urls or not key:
            needed = "webhook_secret" if signing else "auth_token"
            raise Unverified(f"Set http.public_url and this provider's {needed}")
        try:
            fields = parse_qsl(webhook.body.decode(), True, max_num_fields=_MOST_FIELDS)
        except ValueError:
            raise Unverified("The body is not a form that Twilio could have signed") from None
        digest = "sha256" if "HMAC_SHA256" in signing.upper() else "sha1"
        query = f"?{webhook.query}" if webhook.query else ""
        signed = query + "".join(name + value for name, value in sorted(set(fields)))
        given = webhook.headers.get("X-Twilio-Signature", "").encode(errors="replace")
        for url in self._webhook_urls:
            text = (url + signed).encode(errors="replace")
            expected = b64encode(hmac.digest(key, text, digest))
            if hmac.compare_digest(expected, given):
                return dict(fields)
        raise Unverified("X-Twilio-Signature is missing or wrong")


def _sender_field(sender: str) -> str:
    is_service = sender.startswith("MG") and len(sender) == 34
    return urlencode({"MessagingServiceSid" if is_service else "From": sender})


def _classify(reply: Reply) -> DeliveryError:
    return refusal(reply, str((reply.read(_Answer) or _Answer()).code or ""), _CLASSES)


def _login(settings: TwilioSettings) -> bytes:
    """`user:password` for Basic authentication: the API key if there is one, or the account."""
    secret = _secret_bytes(settings.api_key_secret, "api_key_secret")
    if bool(settings.api_key_sid) != bool(secret):
        raise Invalid("api_key_sid and api_key_secret go together", "api_key_secret")
    if not settings.api_key_sid and settings.account_sid.startswith("SK"):
        raise Invalid("is an API key's SID, which belongs in api_key_sid", "account_sid")
    if not (password := secret or _secret_bytes(settings.auth_token, "auth_token")):
        raise Invalid("is required, unless api_key_sid and api_key_secret are set", "auth_token")
    return f"{settings.api_key_sid or settings.account_sid}:".encode() + password


def _secret_bytes(secret: Secret | None, setting: str) -> bytes | None:
    if secret is None:
        return None
    # Anyone could sign a webhook with an empty key.
    if not (key := secret.reveal().strip()):
        raise Invalid("is empty", setting)
    return key.encode()


def _with_and_without_port(url: str) -> list[str]:
    """The URL with and without its port, because Twilio may sign either."""
    parts = urlsplit(url)
    port = f":{parts.port or (443 if parts.scheme == 'https' else 80)}"
    host = parts.netloc.removesuffix(port)
    return [parts._replace(netloc=netloc).geturl() for netloc in (host, host + port)]


def _inbound(form: dict[str, str]) -> list[AddressReport]:
    if not form.get("From"):
        raise Invalid("is required", "From")
    # With Advanced Opt-Out, Twilio has already matched the account's own keywords.
    text = form.get("OptOutType") or form.get("Body", "")
    return reply_reports(form["From"], text, form.get("MessageSid", ""))
