"""Rows of another system's suppression list."""

import re
from contextlib import suppress

import msgspec
from msgspec import Struct

from agents.mapping.kinds import MessageKind
from agents.mapping.names import fold, shown
from agents.mapping.rows import Document
from app.exports.suppressions import Reason, SuppressionRecord, restore
from app.files.sending import Messages
from schemas.addresses import clean_contact, fingerprint
from schemas.errors import Invalid
from schemas.times import Time, as_datetime, check_recent, epoch_ms
from schemas.topics import ADDRESS_CHANGES
from schemas.wire import parse_json

# What providers and mailing lists call these columns, best first.
_COLUMNS = {
    "email": ("Email Address", "Recipient"),
    "phone": ("SMS Phone Number", "Phone Number", "Mobile Phone", "Mobile", "Number", "MSISDN"),
    "reason": ("Suppression Reason", "Error", "Type", "Status"),
    "since": (
        *("Unsub Time", "Clean Time", "Last Update Time", "Opted Out Timestamp"),
        *("Created At", "Created", "Date Created", "Timestamp", "Date"),
    ),
}
_WORDS: dict[Reason, str] = {
    "bounce": "bounce bounces bounced hardbounce hardbounced cleaned invalid undeliverable",
    "complaint": "complaint complaints complained spam spamcomplaint spamreport abuse",
    "stop": "stop stopped stopall optout optedout",
    "unsubscribe": "unsubscribe unsubscribes unsubscribed manualsuppression",
}
_REASONS = {word: reason for reason, words in _WORDS.items() for word in words.split()}
# A mail server's lasting refusal, which lists of bounces give as the reason.
_SMTP_REFUSAL = re.compile(r"(smtp; ?)?5(\d\d|\.\d\.\d+)\b", re.IGNORECASE)


class Row(Struct, omit_defaults=True):
    reason: str
    address: str | None = None
    email: str | None = None
    phone: str | None = None
    since: Time | None = None


def suppression_kind() -> MessageKind[Row]:
    return MessageKind(
        struct=Row,
        decode=_decode,
        topic=lambda row: ADDRESS_CHANGES,
        key=lambda row: row.address or "",
        aliases={column: name for name, columns in _COLUMNS.items() for column in columns},
        salvage=_without_time,
    )


def send(row: Row, messages: Messages) -> None:
    assert row.address
    since = as_datetime(epoch_ms(row.since)) if row.since else None
    key = fingerprint(row.address).hex()
    restore(SuppressionRecord(key, _REASONS[row.reason], row.address, since), messages)


def _decode(raw: bytes) -> Row:
    row = parse_json(raw, Row)
    reason = "bounce" if _SMTP_REFUSAL.match(row.reason) else _REASONS.get(fold(row.reason))
    if not reason:
        raise Invalid(
            f"{shown(row.reason)} is not one of {', '.join(_WORDS)}; if the whole file has one "
            "reason, add --set reason=REASON",
            "reason",
        )
    if row.since:
        check_recent(row.since, "since")
    return Row(reason, _address(row, reason), since=row.since)


def _address(row: Row, reason: Reason) -> str:
    """A list of contacts may have an email, a number and a postal address on one row."""
    own = [("phone", row.phone), ("email", row.email)]
    field, text = next(
        (each for each in (own if reason == "stop" else reversed(own)) if each[1]),
        ("address", row.address),
    )
    if not text:
        raise Invalid(
            "is required; if its column has another name, add --map address=COLUMN", field
        )
    with suppress(Invalid):
        return clean_contact(row.address or "", "address")
    return clean_contact(text, field)


def _without_time(error: Invalid, document: Document) -> Invalid:
    """A time that cannot be read is no reason to go on sending to the address."""
    if error.field == "since":
        raw = msgspec.json.encode({k: v for k, v in document.items() if k != "since"})
        with suppress(Invalid):
            _decode(raw)
            error = Invalid(f"{error.problem}. It is suppressed as of now", "since")
            error.remainder = raw
    return error
