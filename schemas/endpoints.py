"""Addresses that are URLs: webhooks, chat and web push. No error here quotes one."""

import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import Literal
from urllib.parse import urlsplit

from msgspec import Struct

from schemas.addresses import fingerprint
from schemas.errors import Invalid

MAX_URL_CHARS = 2048

EndpointChannel = Literal["webhook", "chat"]

_VISIBLE = re.compile(r"[!-\[\]-~]+")  # With no backslash, which parsers read differently.
_SECRET = re.compile(r"[ -~]{1,256}")
_BASE64 = re.compile(r"[\w+/-]{1,256}={0,2}", re.ASCII)


class PushKeys(Struct, frozen=True):
    """From a browser's `PushSubscription`, in base64url."""

    p256dh: str
    auth: str

    def __repr__(self) -> str:
        return "PushKeys(***)"


def clean_url(text: str, field: str = "url") -> str:
    """Only its form is checked. Where it leads is checked at each call, since DNS can change."""
    url = text.strip()
    if len(url) > MAX_URL_CHARS:
        raise Invalid(f"has more than {MAX_URL_CHARS:,} characters", field)
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("https", "http") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not (is_valid and _VISIBLE.fullmatch(url)):
        raise Invalid("must be an https or http URL, in ASCII and with no spaces", field)
    if "@" in parts.netloc:
        raise Invalid("must not hold a user name or a password", field)
    return url


def clean_secret(text: str) -> str:
    secret = text.strip()
    if not _SECRET.fullmatch(secret):
        raise Invalid("must be up to 256 ASCII characters", "secret")
    if secret.startswith("whsec_") and not _from_base64(secret.removeprefix("whsec_")):
        raise Invalid("must be base64 after whsec_", "secret")
    return secret


def clean_keys(keys: PushKeys) -> PushKeys:
    """In base64url with no padding, though either alphabet is read."""
    point, auth = _from_base64(keys.p256dh), _from_base64(keys.auth)
    if len(point) != 65 or point[0] != 4:
        raise Invalid("must be an uncompressed P-256 key, in base64url", "keys.p256dh")
    if len(auth) != 16:
        raise Invalid("must be 16 bytes, in base64url", "keys.auth")
    return PushKeys(*(urlsafe_b64encode(each).decode().rstrip("=") for each in (point, auth)))


def endpoint_id(url: str) -> str:
    """Names an endpoint without giving its URL away."""
    return fingerprint(url)[:8].hex()


def masked_url(url: str, *, keeps_path: bool = False) -> str:
    parts = urlsplit(url)
    rest = parts.path + "?***" * bool(parts.query) if keeps_path else "/***"
    return f"{parts.scheme}://{parts.netloc}{rest}"


def _from_base64(text: str) -> bytes:
    digits = text.rstrip("=")
    is_valid = _BASE64.fullmatch(text) and len(digits) % 4 != 1
    return urlsafe_b64decode(digits + "=" * (-len(digits) % 4)) if is_valid else b""
