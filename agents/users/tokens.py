"""Signed tokens that name a user: for their own inbox, and for unsubscribing."""

import hmac
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Sequence
from functools import cache
from typing import Literal

from schemas.settings import HttpSettings

Purpose = Literal["user", "unsubscribe", "unsubscribe-from"]

GENERATED = "generated"
"""In `http.previous_secrets`, it stands for the secrets that Belfry made for itself."""


class KeyRing:
    """The secrets in force. In each list the first signs, and any verifies.

    Both are empty until there is one to sign with.
    """

    def __init__(self, http: HttpSettings) -> None:
        previous = [each.reveal() for each in http.previous_secrets]
        self._current = [http.secret.reveal().encode()] if http.secret else []
        self._previous = [each.encode() for each in previous if each != GENERATED]
        self._trusts_generated = not http.secret or GENERATED in previous
        self._generated: set[bytes] = set()
        self._restored: set[bytes] = set()
        self._arrange()

    def add_generated(self, secret: bytes) -> None:
        self._generated.add(secret)
        self._arrange()

    def add_restored(self, secret: bytes) -> None:
        """One from an export. It signs nothing, and opens only the links in old mail."""
        self._restored.add(secret)
        self._arrange()

    def _arrange(self) -> None:
        signers = self._current + sorted(self._generated)
        # Setting `http.secret` revokes users' tokens, but a link in old mail must go on working.
        self.for_links = signers and [*signers, *self._previous, *self._restored]
        trusted = signers if self._trusts_generated else self._current
        self.for_tokens = trusted and trusted + self._previous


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
    signer = _signer(secret).copy()
    signer.update(f"{purpose}.{claim}".encode())
    return _text(signer.digest()[:18])


@cache
def _signer(secret: bytes) -> hmac.HMAC:
    """A copy of this signs in a quarter of the time that `hmac.digest` takes."""
    return hmac.new(secret, digestmod="sha256")


def _text(raw: bytes) -> str:
    return urlsafe_b64encode(raw).decode().rstrip("=")
