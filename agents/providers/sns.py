"""SMS through Amazon SNS, and replies such as STOP. It takes no deadline and sends no receipts."""

import re
from functools import lru_cache
from urllib.parse import quote_plus, urlencode

from msgspec import Struct

from agents.providers.base import (
    AddressReport,
    BadCredentials,
    DeliveryReport,
    Message,
    Throttled,
    Webhook,
    sender_refused,
)
from agents.providers.keywords import reply_reports
from agents.providers.subscription import Subscription
from agents.providers.transport.aws import COMMON_CLASSES, AwsProvider, aws_url
from agents.providers.transport.http import FORM, endpoint
from agents.providers.transport.replies import ErrorClasses, Reply, accepted_as, refusal
from schemas.errors import Invalid
from schemas.providers import SnsSettings
from schemas.wire import parse_json

_CLASSES: ErrorClasses = {
    **COMMON_CLASSES,
    "Throttled": Throttled,
    "AuthorizationError": BadCredentials,
    "InvalidSecurity": BadCredentials,
}
_VERSION = "2010-03-31"
_MESSAGE_ID = re.compile(rb"<MessageId>([\w-]+)</MessageId>")
_REASON = re.compile(rb"<Code>([\w.]+)</Code>")


class _Inbound(Struct, rename="camel"):
    origination_number: str
    inbound_message_id: str
    message_body: str = ""


class Sns(AwsProvider):
    def __init__(self, settings: SnsSettings, webhook_url: str | None) -> None:
        self._sender = settings.sender
        _fixed_fields("Transactional", settings.sender)  # Refuses a wrong one at the start.
        self._url = endpoint(settings.base_url or aws_url("sns", settings.region), "/")
        super().__init__(settings, FORM)
        self._subscription = Subscription(settings, self._http)

    async def send(self, message: Message) -> str:
        sms_type = "Transactional" if message.priority == "transactional" else "Promotional"
        try:
            fixed = _fixed_fields(sms_type, message.sender or self._sender)
        except Invalid:
            raise sender_refused(message, "unusable_sender") from None
        number, text = quote_plus(message.address), quote_plus(message.content.body)
        reply = await self._action(f"{fixed}&PhoneNumber={number}&Message={text}")
        return accepted_as(_find(_MESSAGE_ID, reply))

    async def check(self) -> str:
        await self._action(f"Action=GetSMSAttributes&Version={_VERSION}")
        return "SNS accepted the AWS credentials."

    async def read_webhook(self, webhook: Webhook) -> list[DeliveryReport | AddressReport]:
        """The replies that two-way SMS publishes to the topic."""
        if (published := await self._subscription.receive(webhook.body)) is None:
            return []
        text: _Inbound = parse_json(published.encode(), _Inbound)
        return [*reply_reports(text.origination_number, text.message_body, text.inbound_message_id)]

    async def _action(self, form: str) -> Reply:
        reply = await self._call("POST", self._url, form.encode())
        if not reply.ok:
            raise refusal(reply, _find(_REASON, reply), _CLASSES)
        return reply


@lru_cache(maxsize=1024)
def _fixed_fields(sms_type: str, sender: str | None) -> str:
    attributes = {"AWS.SNS.SMS.SMSType": sms_type}
    if sender:
        attributes[_sender_attribute(sender)] = sender
    fields = {"Action": "Publish", "Version": _VERSION}
    for position, (name, value) in enumerate(attributes.items(), 1):
        entry = f"MessageAttributes.entry.{position}"
        fields |= {
            f"{entry}.Name": name,
            f"{entry}.Value.DataType": "String",
            f"{entry}.Value.StringValue": value,
        }
    return urlencode(fields)


def _sender_attribute(sender: str) -> str:
    if re.fullmatch(r"\+?[0-9]{5,15}", sender):
        return "AWS.MM.SMS.OriginationNumber"
    if re.fullmatch(r"[A-Za-z0-9-]{1,11}", sender):
        return "AWS.SNS.SMS.SenderID"
    raise Invalid("must be a number such as +15550100, or up to 11 letters and digits", "sender")


def _find(element: re.Pattern[bytes], reply: Reply) -> str | None:
    found = element.search(reply.body)
    return found[1].decode() if found else None
