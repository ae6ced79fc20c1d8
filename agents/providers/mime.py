"""Writes an email for SMTP and SES.

`email.message` takes milliseconds for each message, and decodes a subject that looks encoded.
Our mail has only two shapes, so this joins parts that the standard library has encoded.
"""

import re
from binascii import b2a_qp
from email.header import Header
from email.utils import formataddr, formatdate, parseaddr, unquote
from functools import lru_cache

import idna

from agents.providers.base import Message, Undeliverable
from schemas.errors import Invalid

# Quoted-printable text never holds `=_`, so no body can end its own part.
_BOUNDARY = "=_belfry"
_LONGEST_HEADER_VALUE = 900  # A line may have 998 bytes.
_LONGEST_ENCODED_LINE = 76  # RFC 2047, which leaves 75 for an encoded word.
_NAME_AND_ADDRESS = re.compile(r"(.*)<([^<>]*)>")
_QUOTED = re.compile(r'"([^"\\]|\\.)*"')
_ADDRESS = re.compile(r"([A-Za-z0-9.!#$%&'*+/=?^_`{|}~-]{1,64})@(.{1,255})")
_URL = re.compile(rf"https?://[!-;=?-~]{{1,{_LONGEST_HEADER_VALUE}}}")
_CONTROLS = re.compile(r"[\x00-\x1f\x7f\x85\u2028\u2029]+")
_LINE_END = re.compile(rb"\r\n|\r|\n")


class Composer:
    """Writes mail from one sender, given as `no-reply@example.com` or `Name <address>`."""

    def __init__(self, sender: str) -> None:
        name, address = split_address(sender)
        try:
            self.address = mailbox(address)
        except Undeliverable:
            raise Invalid("must be an email address, or Name <address>", "sender") from None
        self._from = _from_header(_CONTROLS.sub(" ", name), self.address)
        self.sender = self._from.replace("\r\n", "")
        self._domain = self.address.rpartition("@")[2]

    def message_id(self, message: Message) -> str:
        """The Message-ID. Every attempt has the same, so a mailbox can recognise a repeat."""
        return f"<{message.delivery_id}@{self._domain}>"

    def compose(self, message: Message, recipient: str) -> bytes:
        """The whole mail, with its headers. `recipient` must have been checked by `mailbox`."""
        content = message.content
        lines = [
            f"From: {self._from}",
            f"To: {recipient}",
            f"Subject: {_subject(content.title or '')}",
            f"Date: {formatdate(usegmt=True)}",
            f"Message-ID: {self.message_id(message)}",
            *_unsubscribe_headers(message.unsubscribe_url),
            "MIME-Version: 1.0",
        ]
        if content.html:
            lines += [
                f'Content-Type: multipart/alternative; boundary="{_BOUNDARY}"',
                "",
                f"--{_BOUNDARY}",
                _part("plain", content.body),
                f"--{_BOUNDARY}",
                _part("html", content.html),
                f"--{_BOUNDARY}--",
            ]
        else:
            lines.append(_part("plain", content.body))
        return "\r\n".join([*lines, ""]).encode()


def split_address(text: str) -> tuple[str, str]:
    """The name and the address in `Name <address>`, where the name need not be quoted.

    A header parser would take an unquoted comma, colon or bracket in the name for syntax.
    """
    if not (parts := _NAME_AND_ADDRESS.fullmatch(text.strip())):
        return parseaddr(text)
    name, address = parts[1].strip(), parts[2].strip()
    if _QUOTED.fullmatch(name):
        return unquote(name), address
    is_a_list = "@" in name and ("," in name or ">" in name)
    return ("", "") if is_a_list else (name, address)


def mailbox(address: str) -> str:
    """The address in ASCII, safe to write into a header or an SMTP command."""
    parts = _ADDRESS.fullmatch(address)
    try:
        # Some servers would decode `=?…?=` into another address.
        if parts and "=?" not in address:
            return f"{parts[1]}@{_ascii_domain(parts[2])}"
    except UnicodeError:
        pass
    raise Undeliverable("unusable_address")


@lru_cache(maxsize=1024)
def _ascii_domain(domain: str) -> str:
    return idna.encode(domain, uts46=True).decode()


def _subject(title: str) -> str:
    line = _CONTROLS.sub(" ", title).strip()
    if line.isascii() and "=?" not in line and len(line) <= _LONGEST_HEADER_VALUE:
        return line
    return _encoded_words("Subject", line)


def _from_header(name: str, address: str) -> str:
    if name.isascii() and len(name) + len(address) <= _LONGEST_HEADER_VALUE // 2:
        return formataddr((name, address))  # Quoting can double the name's length.
    return f"{_encoded_words('From', name)}\r\n <{address}>"


def _encoded_words(header: str, text: str) -> str:
    return Header(text, "utf-8", _LONGEST_ENCODED_LINE, header).encode(linesep="\r\n")


def _unsubscribe_headers(url: str | None) -> list[str]:
    """The headers for one-click unsubscribe (RFC 8058)."""
    if not url:
        return []
    if not _URL.fullmatch(url):
        raise Undeliverable("unusable_unsubscribe_url")
    return [f"List-Unsubscribe: <{url}>", "List-Unsubscribe-Post: List-Unsubscribe=One-Click"]


def _part(subtype: str, text: str) -> str:
    encoded = b2a_qp(_LINE_END.sub(b"\n", text.encode())).decode().replace("\n", "\r\n")
    return (
        f"Content-Type: text/{subtype}; charset=utf-8\r\n"
        f"Content-Transfer-Encoding: quoted-printable\r\n\r\n{encoded}"
    )
