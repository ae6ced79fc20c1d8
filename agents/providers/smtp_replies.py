"""Decides whether an SMTP refusal is about our account, the recipient or the message.

Relays use the same few reply codes for all three, and many give no enhanced status code
(RFC 3463), so the words count too.
"""

import re

from aiosmtplib import SMTPDataError, SMTPRecipientRefused, SMTPResponseException

from agents.providers.base import (
    AddressBusy,
    BadCredentials,
    DeadAddress,
    DeliveryError,
    RetryLater,
    Throttled,
    Undeliverable,
)

_STATUS = re.compile(r"(?:^|#)([45]\.\d{1,3}\.\d{1,3})\b", re.ASCII)  # qmail ends with (#5.1.1).
_ADDRESS = re.compile(r"[^\s<>,:;]+@[\w.-]*\w")

_LOGIN_CODES = {530, 534, 535}
_ACCOUNT_STATUSES = {
    "5.4.5",  # Gmail's daily limit.
    # Microsoft 365: the mailbox's limits, its rights, and the tenant's limits.
    *("5.1.90", "5.2.251", "5.2.253", "5.2.254", "5.2.255"),
    *("5.7.57", "5.7.64", "5.7.501", "5.7.502", "5.7.503"),
    *("5.7.232", "5.7.233", "5.7.236", "5.7.705", "5.7.708", "5.7.750"),
}
_SENDER_STATUSES = {"5.1.7", "5.1.8", "5.2.252", "5.7.60"}
_SENDER_WORDS = re.compile(
    r"sender (address (is )?(rejected|not)|identity|verify failed)|sendasdenied|from address"
    r"|(address|domain) is not verified"
)
_ACCOUNT_WORDS = re.compile(
    # A quota.
    r"(sending|relay|daily|monthly) (\w+ ){0,2}(quota|limit)|exceeded your|credits exceeded"
    r"|max(imum)? (emails|messages) per|submission\.?(exception:)?quotaexceeded"
    # An account that may not send.
    r"|sending (is )?(paused|suspended|disabled)|not allowed to send\b(?! to)"
    r"|your (\w+ )?account (\w+ ){0,3}(suspended|disabled|blocked|locked|not yet activated)"
    r"|client host rejected"
    r"|not authorized to perform|configuration set|authentication (is )?required"
    r"|relay(ing)? (access )?(denied|not permitted|not allowed)|unable to relay|allowed rcpthosts"
)
_RATE_WORDS = re.compile(r"throttling|sending rate")

_NO_MAILBOX_STATUSES = {"5.1.1", "5.1.2", "5.1.6", "5.1.10"}
_MAILBOX = r"(user|recipient|mailbox|address(ee)?|account|local[ -]part)"
_NO_MAILBOX_WORDS = re.compile(
    rf"(unknown|no such|invalid|non-?existent|not a valid) (local |e-?mail |virtual )?{_MAILBOX}"
    rf"|{_MAILBOX} (that you tried to reach )?(is |was )?"
    r"(unknown|not found|not known|does ?n[o']t exist)|no mailbox"
)
# RFC 5321's own words for 550, which some servers also use when they block a sender.
_UNAVAILABLE = re.compile(r"mailbox (is )?unavailable")
_OTHER_CAUSE = re.compile(r"spam|block|blacklist|policy|reputation|sender|full|quota|temporar")


def classify_reply(
    reply: SMTPResponseException, recipient: str = "", *, has_own_sender: bool = False
) -> DeliveryError:
    """The error for a 4xx or 5xx reply. Its code leaves out the words, which quote addresses."""
    status = found[1] if (found := _STATUS.search(reply.message)) else ""
    code = f"{reply.code} {status}".strip()
    text = reply.message.lower()
    words = " ".join(_ADDRESS.sub(" ", text).replace("<", " ").replace(">", " ").split())
    of_recipient = isinstance(reply, SMTPRecipientRefused)
    # SES's sandbox refuses an unverified recipient in the same words as an unverified sender.
    if "identities failed" in words and _ADDRESS.findall(text) == [recipient.lower()]:
        return Undeliverable(code)
    # Servers often keep their objections to the sender until they have the recipient or the text.
    of_sender = status in _SENDER_STATUSES or _SENDER_WORDS.search(words)
    if of_sender and has_own_sender:  # One brand's sender must not pause the relay for the others.
        return AddressBusy(code)
    is_ours = of_sender or status in _ACCOUNT_STATUSES or _ACCOUNT_WORDS.search(words)
    if reply.code < 500:
        if of_recipient and (reply.code == 450 or status.startswith(("4.1.", "4.2."))):
            return RetryLater(code) if is_ours else AddressBusy(code)
        if reply.code == 421 or status.startswith("4.7.") or _RATE_WORDS.search(words):
            return Throttled(code)
        return BadCredentials(code) if is_ours else RetryLater(code)
    of_message = of_recipient or isinstance(reply, SMTPDataError)
    if is_ours or not of_message or reply.code in _LOGIN_CODES:
        return BadCredentials(code)
    is_dead = of_recipient and _has_no_mailbox(status, words)
    return DeadAddress(code) if is_dead else Undeliverable(code)


def _has_no_mailbox(status: str, words: str) -> bool:
    if status in _NO_MAILBOX_STATUSES:
        return True
    if _OTHER_CAUSE.search(words):  # A suppression lasts, so any doubt spares the address.
        return False
    if _UNAVAILABLE.search(words) and not status.startswith(("5.2.", "5.7.")):
        return True
    return bool(_NO_MAILBOX_WORDS.search(words))
