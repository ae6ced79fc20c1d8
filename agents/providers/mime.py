"""Writes an email for SMTP, and the headers that SES takes as fields.

`email.message` takes milliseconds for each message, and decodes a subject that looks encoded.
Our mail has only a few shapes, so this joins pieces that `binascii` has encoded.
"""

import re
from base64 import encodebytes
from binascii import b2a_base64, b2a_qp
from email.utils import formataddr, formatdate, parseaddr, unquote
from functools import lru_cache
from urllib.parse import quote

import idna

from agents.providers.base import File, Message, Undeliverable
from schemas.errors import Invalid

SENDER_RULE = "must be an email address, or Name <address>"
# Quoted-printable text and base64 never hold `=_`, so no body can end its own part.
_MULTIPART = b'Content-Type: multipart/alternative; boundary="=_belfry"\r\n'
_DELIMITER = b"\r\n--=_belfry"
_MIXED = b'Content-Type: multipart/mixed; boundary="=_files"\r\n'
_MIXED_DELIMITER = b"\r\n--=_files"
# Of a file's name, percent-encoded, as much as goes on one line, in whole characters.
_NAME_PIECE = re.compile(r"(?:%[0-9A-F]{2}|[^%]){1,20}(?!%[89AB])")
_PLAIN_NAME = re.compile(r"[\w .,()+-]+", re.ASCII)
_LONGEST_HEADER_VALUE = 900  # A line may have 998 bytes.
# Whole characters, as many as keep an encoded subject's line within RFC 2047's 76 bytes.
_WORD = re.compile(rb".{1,39}(?![\x80-\xbf])")
# A chunk ends with a tag or a line, so that after a name of another length the cuts soon agree.
_CHUNK = re.compile(r".{1,2048}[^>\r\n]{0,2048}(?:>|\r?\n)?", re.DOTALL)
_NAME_AND_ADDRESS = re.compile(r"(.*)<([^<>]*)>")
_QUOTED = re.compile(r'"([^"\\]|\\.)*"')
_ADDRESS = re.compile(r"([A-Za-z0-9.!#$%&'*+/=?^_`{|}~-]{1,64})@(.{1,255})")
_URL = re.compile(rf"https?://[!-;=?-~]{{1,{_LONGEST_HEADER_VALUE}}}")
_CONTROLS = re.compile(r"[\x00-\x1f\x7f\x85\u2028\u2029]+")


class Composer:
    """Writes mail from one sender, given as `no-reply@example.com` or `Name <address>`."""

    def __init__(self, sender: str) -> None:
        name, self.address = named_mailbox(sender, "sender")
        self.header = _from_header(name, self.address)
        self.sender = unfolded(self.header)
        self._domain = self.address.rpartition("@")[2]

    def for_message(self, message: Message) -> Composer:
        """This one, unless the message has a sender of its own."""
        return composer_for(message.sender) if message.sender else self

    def message_id(self, message: Message) -> str:
        """The Message-ID. Every attempt has the same, so a mailbox can recognise a repeat."""
        return f"<{message.delivery_id}@{self._domain}>"

    def compose(self, message: Message, recipient: str) -> bytes:
        """The whole mail, with its headers. `recipient` must have been checked by `mailbox`."""
        content = message.content
        headers = {
            "From": self.header,
            **({"Reply-To": composer_for(message.reply_to).header} if message.reply_to else {}),
            "To": recipient,
            "Subject": subject(message),
            "Date": formatdate(usegmt=True),
            "Message-ID": self.message_id(message),
            **unsubscribe_headers(message),
            "MIME-Version": "1.0",
        }
        head = "".join([f"{name}: {value}\r\n" for name, value in headers.items()]).encode()
        body = _part(b"plain", content.body)
        if content.html:
            html = _part(b"html", content.html)
            body = [_MULTIPART, _DELIMITER, b"\r\n", *body, _DELIMITER, b"\r\n", *html]
            body += [_DELIMITER, b"--"]
        if message.attachments:
            body = [_MIXED, _MIXED_DELIMITER, b"\r\n", *body]
            for file in message.attachments:
                body += [_MIXED_DELIMITER, b"\r\n", *_attachment(file)]
            body += [_MIXED_DELIMITER, b"--"]
        return b"".join([head, *body, b"\r\n"])


composer_for = lru_cache(maxsize=1024)(Composer)


def is_sender(text: str) -> bool:
    """Whether it can be a mail's From or Reply-To."""
    try:
        composer_for(text)
    except Invalid:
        return False
    # A header parser would find an address among other words, as in `a b: c@example.com`.
    return text.endswith(">") or split_address(text)[1] == text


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


def named_mailbox(text: str, setting: str = "") -> tuple[str, str]:
    """The name and the checked address in `Name <address>`. A bad `setting` raises `Invalid`."""
    name, address = split_address(text)
    try:
        return _CONTROLS.sub(" ", name), mailbox(address)
    except Undeliverable:
        if setting:
            raise Invalid(SENDER_RULE, setting) from None
        raise


def subject_line(message: Message) -> str:
    return _CONTROLS.sub(" ", message.content.title or "").strip()


def subject(message: Message) -> str:
    """The Subject header's value, in ASCII. A long one is folded."""
    line = subject_line(message)
    if line.isascii() and "=?" not in line and len(line) <= _LONGEST_HEADER_VALUE:
        return line
    return _encoded_words(line)


def unsubscribe_headers(message: Message) -> dict[str, str]:
    """The headers for one-click unsubscribe (RFC 8058), if the message has a link."""
    if not (url := message.unsubscribe_url):
        return {}
    if not _URL.fullmatch(url):
        raise Undeliverable("unusable_unsubscribe_url")
    return {"List-Unsubscribe": f"<{url}>", "List-Unsubscribe-Post": "List-Unsubscribe=One-Click"}


def unfolded(header: str) -> str:
    return header.replace("\r\n", "")


def _from_header(name: str, address: str) -> str:
    if name.isascii() and len(name) + len(address) <= _LONGEST_HEADER_VALUE // 2:
        return formataddr((name, address))  # Quoting can double the name's length.
    return f"{_encoded_words(name)}\r\n <{address}>"


def _encoded_words(line: str) -> str:
    words = (b2a_base64(word, newline=False).decode() for word in _WORD.findall(line.encode()))
    return "\r\n ".join(f"=?utf-8?b?{word}?=" for word in words)


def _attachment(file: File) -> list[bytes]:
    if _PLAIN_NAME.fullmatch(file.name):
        name = f' filename="{file.name}"'
    else:  # RFC 2231.
        pieces = enumerate(_NAME_PIECE.findall(quote(file.name, safe="")))
        name = ";\r\n".join(f" filename*{n}*={'' if n else "utf-8''"}{each}" for n, each in pieces)
    head = (
        f"Content-Type: {file.content_type}\r\nContent-Transfer-Encoding: base64\r\n"
        f"Content-Disposition: attachment;\r\n{name}\r\n\r\n"
    )
    return [head.encode(), encodebytes(file.content).replace(b"\n", b"\r\n")]


def _part(subtype: bytes, text: str) -> list[bytes]:
    """A part's headers and body, in pieces so that the mail is copied only once."""
    *chunks, last = _CHUNK.findall(text) or [""]
    return [
        b"Content-Type: text/%s; charset=utf-8\r\n" % subtype,
        b"Content-Transfer-Encoding: quoted-printable\r\n\r\n",
        *map(_encoded_chunk, chunks),
        _quoted_printable(last),
    ]


@lru_cache(maxsize=512)
def _encoded_chunk(chunk: str) -> bytes:
    """Whole lines that more text can follow. Most chunks are the same for every reader."""
    if chunk.endswith("\n"):
        return _quoted_printable(chunk)
    # The encoder finds room on the line for `=3D`, and its `=` becomes a soft line break.
    return _quoted_printable(f"{chunk}=").removesuffix(b"3D") + b"\r\n"


def _quoted_printable(text: str) -> bytes:
    lines = text.encode().replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return b2a_qp(lines).replace(b"\n", b"\r\n")
