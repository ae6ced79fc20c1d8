import asyncio

import pytest

from agents.providers.base import (
    AddressBusy,
    BadCredentials,
    DeadAddress,
    RetryLater,
    Throttled,
    Undeliverable,
)
from tests.support.fakes import HANG, FakeSmtp, Refuse
from tests.support.fakes.clients import EMAIL, failure, message


@pytest.mark.parametrize("tls", ["starttls", "implicit"])
async def test_tls_and_login(connect, tmp_path, tls):
    with FakeSmtp(tmp_path, tls) as smtp:
        assert "login" in await connect(smtp.settings).check()
        await connect(smtp.settings).send(message(EMAIL))
        wrong = connect(smtp.settings, password="wrong")
        assert await failure(wrong.check()) == (BadCredentials, "535 5.7.8")
        assert await failure(wrong.send(message(EMAIL))) == (BadCredentials, "535 5.7.8")
        untrusting = connect(smtp.settings, ca_file=None)
        assert await failure(untrusting.send(message(EMAIL))) == (RetryLater, "tls_failed")
        assert len(smtp.calls) == 1


async def test_nothing_goes_in_the_clear_if_starttls_is_not_offered(connect, smtp):
    kind, _ = await failure(connect(smtp.settings, tls="starttls").send(message(EMAIL)))
    assert (kind, smtp.calls) == (BadCredentials, [])


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        ("550 5.1.1 No ana@example.com here", DeadAddress),
        ("552 5.2.2 Mailbox full", Undeliverable),
        ("450 4.2.1 Receiving too fast", AddressBusy),
        ("421 4.7.0 Too many messages", Throttled),
        ("451 4.3.0 Try later", RetryLater),
        ("554 5.7.1 Relay access denied", BadCredentials),
        ("550 5.1.8 Sender address rejected", BadCredentials),
    ],
)
async def test_a_refused_recipient_is_classed_and_the_next_one_goes(connect, smtp, reply, kind):
    smtp.refused[EMAIL] = reply
    provider = connect(smtp.settings)
    assert await failure(provider.send(message(EMAIL))) == (kind, reply[:9])
    await provider.send(message("ben@example.com"))
    assert [call.address for call in smtp.calls] == ["ben@example.com"]


async def test_a_refused_message_keeps_its_address(connect, smtp):
    smtp.behaviour = lambda call: Refuse(554, "5.7.1 Looks like spam")
    provider = connect(smtp.settings)
    assert await failure(provider.send(message(EMAIL))) == (Undeliverable, "554 5.7.1")


async def test_a_long_mail_with_dots_that_start_lines_arrives_whole(connect, smtp):
    body = "".join(f".{'.' * (n % 200)}é\n" for n in range(3000)) + "End"
    await connect(smtp.settings).send(message(EMAIL, body))
    assert [call.text for call in smtp.calls] == [body]


async def test_a_refused_data_command_is_not_followed_by_the_mail(connect, smtp):
    async def accept_and_forget(*command):
        return "250 OK"

    smtp.handle_RCPT = accept_and_forget
    _, code = await failure(connect(smtp.settings).send(message(EMAIL)))
    assert (code, smtp.calls) == ("503", [])


async def test_a_password_reset_does_not_queue_behind_a_campaign(connect, smtp):
    smtp.behaviour = lambda call: HANG if call.text == "Sale" else None
    provider = connect(smtp.settings, connections=1)
    offer = message(EMAIL, "Sale", priority="marketing")
    campaign = asyncio.gather(*(provider.send(offer) for _ in range(5)), return_exceptions=True)
    await provider.send(message(EMAIL, "Reset"))
    assert [call.text for call in smtp.calls if call.status] == ["Reset"]
    assert smtp.connections <= 2
    campaign.cancel()
    await asyncio.wait([campaign])


async def test_text_cannot_add_a_header_a_recipient_or_a_command(connect, smtp):
    body = "Hello\r\n.\r\nMAIL FROM:<x@example.com>\n.\nRCPT TO:<ben@example.com>"
    await connect(smtp.settings).send(message(EMAIL, body, "Hi\r\nBcc: ben@example.com"))
    (call,) = smtp.calls
    assert (call.address, call.text) == (EMAIL, body.replace("\r\n", "\n"))
    assert (call.headers["Subject"], call.headers["Bcc"]) == ("Hi Bcc: ben@example.com", None)
