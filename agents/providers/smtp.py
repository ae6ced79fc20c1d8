"""Email through any SMTP relay."""

import asyncio
import ssl
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from time import monotonic

from aiosmtplib import (
    SMTP,
    SMTPDataError,
    SMTPException,
    SMTPResponseException,
    SMTPServerDisconnected,
    SMTPStatus,
)

from agents.providers.base import (
    BadCredentials,
    DeliveryError,
    InDoubt,
    Message,
    Provider,
    RetryLater,
)
from agents.providers.mime import Composer, mailbox
from agents.providers.smtp_replies import classify_reply
from schemas.errors import Invalid
from schemas.providers import SmtpSettings
from schemas.times import SECOND_MS

_PORTS = {"starttls": 587, "implicit": 465, "none": 25}
# A firewall may forget an idle connection without telling either end.
_KEEP_IDLE_S = 30


class Smtp(Provider):
    def __init__(self, settings: SmtpSettings, webhook_url: str | None) -> None:
        if settings.base_url:
            raise Invalid("does not apply to SMTP; use host and port", "base_url")
        try:
            settings.host.encode("idna")  # As the resolver will.
        except UnicodeError:
            raise Invalid("is not a host name", "host") from None
        if bool(settings.username) != bool(settings.password):
            raise Invalid("username and password go together", "password")
        try:
            self._tls = ssl.create_default_context(cafile=settings.ca_file)
        except OSError as error:
            raise Invalid(f"cannot read certificates ({error.strerror})", "ca_file") from None
        self._settings = settings
        self._composer = Composer(settings.sender)
        self._timeout_s = settings.timeout / SECOND_MS
        # Two sets of slots, so that a password reset never queues behind a campaign.
        self._urgent_slots = asyncio.Semaphore(settings.connections)
        self._bulk_slots = asyncio.Semaphore(settings.connections)
        self._idle: list[tuple[SMTP, float]] = []

    async def send(self, message: Message) -> str:
        recipient = mailbox(message.address)
        composer = self._composer.for_message(message)
        mail = composer.compose(message, recipient)
        slots = self._urgent_slots if message.priority == "transactional" else self._bulk_slots
        written = False
        try:
            # The envelope gets half of the time, so that no message is written just as it runs out.
            async with (
                asyncio.timeout(self._timeout_s / 2) as timer,
                slots,
                self._session() as smtp,
            ):
                await smtp.mail(composer.address)
                await smtp.rcpt(recipient)
                timer.reschedule((timer.when() or 0) + self._timeout_s / 2)
                written = True
                await _send_data(smtp, mail)
        except (SMTPException, OSError) as error:
            raise _classify(error, written, recipient, bool(message.sender)) from None
        return composer.message_id(message)

    async def check(self) -> str:
        try:
            async with asyncio.timeout(self._timeout_s), self._session() as smtp:
                await smtp.mail(self._composer.address)
                await smtp.rset()
        except (SMTPException, OSError) as error:
            raise _classify(error, written=False) from None
        proven = "the login and the sender" if self._settings.username else "the sender"
        return f"The server accepted {proven}."

    async def close(self) -> None:
        while self._idle:
            self._idle.pop()[0].close()

    @asynccontextmanager
    async def _session(self) -> AsyncIterator[SMTP]:
        """A connection that goes back to the pool only if nothing went wrong on it."""
        smtp = self._take_idle() or self._new_client()
        with ExitStack() as on_failure:
            on_failure.callback(smtp.close)
            if not smtp.is_connected:
                await smtp.connect()
            yield smtp
            on_failure.pop_all()
        self._idle.append((smtp, monotonic()))

    def _take_idle(self) -> SMTP | None:
        while self._idle:
            smtp, since = self._idle.pop()
            if smtp.is_connected and monotonic() - since < _KEEP_IDLE_S:
                return smtp
            smtp.close()
        return None

    def _new_client(self) -> SMTP:
        settings = self._settings
        return SMTP(
            hostname=settings.host,
            port=settings.port or _PORTS[settings.tls],
            use_tls=settings.tls == "implicit",
            start_tls=settings.tls == "starttls",
            tls_context=self._tls,
            username=settings.username,
            password=settings.password.reveal() if settings.password else None,
            timeout=None,
        )


async def _send_data(smtp: SMTP, mail: bytes) -> None:
    """`SMTP.data`, for mail whose lines all end in CRLF.

    aiosmtplib's own runs two regular expressions over the mail, which cost more than all the rest.
    """
    reply = await smtp.execute_command(b"DATA")
    if reply.code != SMTPStatus.start_input:
        raise SMTPDataError(reply.code, reply.message)
    if not (protocol := smtp.protocol):
        raise SMTPServerDisconnected("Connection lost")
    protocol.write(mail.replace(b"\n.", b"\n..") + b".\r\n")
    reply = await protocol.read_response()
    if reply.code != SMTPStatus.completed:
        raise SMTPDataError(reply.code, reply.message)


def _classify(
    error: Exception, written: bool, recipient: str = "", has_own_sender: bool = False
) -> DeliveryError:
    if isinstance(error, SMTPResponseException) and error.code >= 400:
        return classify_reply(error, recipient, has_own_sender=has_own_sender)
    if written:
        return InDoubt("timeout" if isinstance(error, TimeoutError) else "connection_lost")
    if isinstance(error, ssl.SSLError) or isinstance(error.__cause__, ssl.SSLError):
        return RetryLater("tls_failed")
    if isinstance(error, OSError | SMTPResponseException):
        return RetryLater(
            "connect_timeout" if isinstance(error, TimeoutError) else "connect_failed"
        )
    return BadCredentials("starttls_or_auth_not_offered")
