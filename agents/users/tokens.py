"""Signed tokens that name a user: for their own inbox, and for unsubscribing."""

import hmac
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Sequence
from typing import Literal

Purpose = Literal["user", "unsubscribe", "unsubscribe-from"]


def issue(secret: bytes, purpose: Purpose, user_id: str, expires_ms: int = 0) -> str:
    """With no `expires_ms` it lasts, as the link in an old email must."""
    claim = f"{_text(user_id.encode())}.{expires_ms}"
    return f"{claim}.{_signature(secret, purpose, claim)}"


def verify(
    secrets: Sequence[bytes], purpose: Purpose, token: str, now_ms: int
) -> tuple[str, int] | None:
    """The user and the expiry, if the token is ours and still good."""
    claim, _, signature = token.rpartition(".")
    signatures = (_signature(secret, purpose, claim) for secret in secrets)
    if not (token.isascii() and any(hmac.compare_digest(each, signature) for each in signatures)):
        return None
    user, expires = claim.split(".")
    if 0 < int(expires) <= now_ms:
        return None
    return urlsafe_b64decode(user + "==").decode(), int(expires)


def _signature(secret: bytes, purpose: Purpose, claim: str) -> str:
    return _text(hmac.digest(secret, f"{purpose}.{claim}".encode(), "sha256")[:18])


def _text(raw: bytes) -> str:
    return urlsafe_b64encode(raw).decode().rstrip("=")
