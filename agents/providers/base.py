"""What every provider offers the sender."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Literal

from msgspec import Struct

from schemas.content import ChannelName, Content, Platform, Priority
from schemas.endpoints import PushKeys
from schemas.errors import BelfryError
from schemas.secret import Secret


class File(Struct, gc=False):
    """An attachment. Its name has no control character, and its type is fit for a header."""

    name: str
    content_type: str
    content: bytes


class Message(Struct, gc=False, kw_only=True):
    """One attempt to reach one address."""

    delivery_id: str
    """Letters, digits and hyphens. With `attempt`, it is all that a receipt needs to carry."""
    attempt: int
    notification_id: str
    user_id: str
    priority: Priority
    address: str
    """A device token, an E.164 number, an email address or an endpoint's URL."""
    content: Content
    deadline_ms: int
    collapse_key: str | None = None
    silent: bool = False
    badge: int | None = None
    unsubscribe_url: str | None = None
    sensitive: bool = False
    names: Collection[str] = ()
    """The ids of other people whom the text may name."""
    sender: str | None = None
    """In place of the provider's own. For email, an address or `Name <address>`."""
    reply_to: str | None = None
    """An address, or `Name <address>`."""
    attachments: Sequence[File] = ()
    secret: Secret | None = None
    """Its endpoint's, to sign with."""
    keys: PushKeys | None = None
    """Its browser's, to encrypt with."""


class DeliveryError(Exception):
    """The class says what to do. `code` is the provider's reason, with no address or text in it."""

    def __init__(self, code: str) -> None:
        super().__init__(code)
        self.code = code


class Undeliverable(DeliveryError):
    """No retry of this message can succeed."""


class DeadAddress(DeliveryError):
    """Nothing can reach this address, unless it was registered again after `since_ms`."""

    def __init__(self, code: str, since_ms: int | None = None, *, suspect: bool = False) -> None:
        super().__init__(code)
        self.since_ms = since_ms
        # A wrong environment or bundle id gives the same code for every address.
        self.suspect = suspect


class OptedOut(DeliveryError):
    """The recipient told the provider to stop."""


class Unsubscribed(DeliveryError):
    """The recipient left the provider's own mailing list. That ends marketing, and nothing else."""


class RetryLater(DeliveryError):
    """Certainly not accepted, and worth another try."""

    def __init__(self, code: str, after_ms: int | None = None) -> None:
        super().__init__(code)
        self.after_ms = after_ms


class AddressBusy(RetryLater):
    """Only this address must wait. The provider is healthy."""


class Throttled(RetryLater):
    """We are sending too fast for the provider as a whole."""


class BadCredentials(DeliveryError):
    """Our credentials or setup are wrong. The message and the address are not at fault."""


class InDoubt(DeliveryError):
    """The request may have been accepted: it was written, but no reply came."""


def sender_refused(message: Message, code: str) -> DeliveryError:
    """One brand's sender must not pause a provider that the other brands use."""
    return AddressBusy(code) if message.sender else BadCredentials(code)


Result = Literal["sent", "delivered", "opened", "clicked"] | DeliveryError
"""What a provider says of one attempt."""


class Webhook(Struct):
    """A call from a provider, exactly as it arrived."""

    query: str
    """The raw query string, without `?`."""
    headers: Mapping[str, str]
    """Looked up without regard to case."""
    body: bytes


class Unverified(BelfryError):
    """A webhook with no signature, or a wrong one."""


class DeliveryReport(Struct):
    """What became of one attempt."""

    delivery_id: str
    attempt: int
    provider_message_id: str | None
    outcome: Result


AddressEvent = Literal["bounce", "complaint", "stop", "start", "unsubscribe", "resubscribe"]


class AddressReport(Struct):
    """News about an address, whichever message led to it."""

    address: str
    event: AddressEvent
    at_ms: int | None = None
    id: str = ""
    """Tells a repeat from news, where the time cannot."""
    mailing_list: str = ""
    """Which of the provider's lists they left or rejoined, if not the one for our own mail."""


class Provider(ABC):
    """Holds pooled connections to one service, and never retries by itself.

    It is built, inside the event loop, from its settings and the URL of its webhook (or None).
    """

    channel: ChannelName
    platform: Platform | None = None
    sends_receipts: bool = False
    """Whether a webhook will say what became of each message."""
    collapses: bool = False
    """Whether a repeated attempt replaces the first on the device, and so is harmless."""
    batches_events: bool = False
    """Whether one call to its webhook may hold thousands of events, and so be larger than most."""

    @property
    def unwritten(self) -> int:
        """Calls that have begun, and wait for a connection or credentials. A crash loses them."""
        return 0

    @abstractmethod
    async def send(self, message: Message) -> str:
        """Hand the message over within the provider's timeout, and return its id for it.

        Raises:
            DeliveryError: and nothing else.
        """

    @abstractmethod
    async def close(self) -> None: ...

    async def check(self) -> str:
        """Prove the credentials without sending a message, and say what was proven.

        Raises:
            DeliveryError: if they are refused, or the provider cannot be reached.
        """
        return "Its credentials can only be proven by sending."

    async def read_webhook(self, webhook: Webhook) -> list[DeliveryReport | AddressReport]:
        """Verify a call's signature and translate it."""
        raise Unverified("This provider has no webhook")
