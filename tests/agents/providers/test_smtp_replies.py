"""Refusals as relays and mail servers word them, through a real SMTP conversation."""

import pytest

from agents.providers.base import (
    BadCredentials,
    DeadAddress,
    RetryLater,
    Throttled,
    Undeliverable,
)
from tests.support.fakes import Refuse
from tests.support.fakes.clients import EMAIL, failure, message

UNVERIFIED = (
    "554 Message rejected: Email address is not verified. "
    "The following identities failed the check in region EU-WEST-1: "
)


@pytest.fixture
async def refused(connect, smtp):
    async def class_of(reply, at="RCPT", address=EMAIL):
        if at == "RCPT":
            smtp.refused[address] = reply
        else:
            smtp.behaviour = lambda call: Refuse(int(reply[:3]), reply[4:])
        kind, code = await failure(connect(smtp.settings).send(message(address)))
        assert "@" not in code
        return kind

    return class_of


@pytest.mark.parametrize("at", ["RCPT", "DATA"])
@pytest.mark.parametrize(
    "reply",
    [
        # Gmail
        "550 5.4.5 Daily user sending quota exceeded",
        "550 5.7.1 Daily SMTP relay limit exceeded for customer",
        "550 5.7.0 Mail relay denied [192.0.2.1]. Invalid credentials for relay",
        # Microsoft 365
        "554 5.2.0 STOREDRV.Submission.Exception:SubmissionQuotaExceededException",
        "554 5.2.2 mailbox full; STOREDRV.Submission.Exception:QuotaExceededException",
        "554 5.2.252 SendAsDenied; a@example.com not allowed to send as b@example.com",
        "550 5.2.255 Sender throttled due to continuous invalid recipients errors",
        "550 5.7.705 Access denied, tenant has exceeded threshold",
        # SendGrid
        "550 The from address does not match a verified Sender Identity",
        "451 Authentication failed: Maximum credits exceeded",
        # SES
        UNVERIFIED + "no-reply@example.com",
        UNVERIFIED + f"{EMAIL}, no-reply@example.com",
        "554 Message rejected: Sending paused for this account",
        "554 Access denied: User `mailer' is not authorized to perform `ses:SendRawEmail'",
        # Others
        "550 Domain example.com is not allowed to send: recipient limit exceeded",
        "554 5.7.1 Recipient address rejected: You have exceeded your quota",
        "550 5.1.1 <no-reply@example.com>: Sender address rejected: User unknown",
        "550 Sender verify failed",
    ],
)
async def test_a_refusal_of_our_account_is_not_the_messages(refused, reply, at):
    assert await refused(reply, at) is BadCredentials


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        ("454 Throttling failure: Maximum sending rate exceeded", Throttled),
        ("454 Throttling failure: Daily message quota exceeded", Throttled),
        ("451 Temporary local problem", RetryLater),
        (UNVERIFIED + EMAIL, Undeliverable),
        ("552 5.3.4 Message size exceeds the limit", Undeliverable),
        ("550 Unknown user", Undeliverable),  # Here it may mean an address in a header.
    ],
)
async def test_other_refusals_of_the_text(refused, reply, kind):
    assert await refused(reply, "DATA") is kind


@pytest.mark.parametrize(
    "reply",
    [
        "550 Unknown user",
        "550 No Such User Here",
        f"550 <{EMAIL}>: Recipient address rejected: User unknown in virtual mailbox table",
        f"550 User <{EMAIL}> does not exist",
        "553 sorry, no mailbox here by that name",
        "550 that one has left (#5.1.1)",
        "550 Invalid recipient",
        "550 5.7.1 No such user!",
        "550 5.5.0 Requested action not taken: mailbox unavailable",
    ],
)
async def test_a_dead_mailbox_needs_no_enhanced_code(refused, reply):
    assert await refused(reply) is DeadAddress


@pytest.mark.parametrize(
    "reply",
    [
        "550 Rejected",
        "552 User is over quota",
        "550 Mailbox unavailable: your IP is on a block list",
        "550 5.7.1 Mailbox unavailable",
        "550 5.7.133 Not allowed to send to this group",
        "550 5.2.121 Recipient's per hour message receive limit from specific sender exceeded",
    ],
)
async def test_an_address_is_kept_unless_the_reply_says_that_it_is_gone(refused, reply):
    assert await refused(reply) is Undeliverable


async def test_words_in_an_address_do_not_count(refused):
    address = "spam.sendasdenied@example.com"
    assert await refused(f"550 <{address}> unknown user", address=address) is DeadAddress
