"""Key files, and credentials that must be fetched again from time to time."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from agents.providers.base import DeliveryError, RetryLater
from schemas.errors import Invalid
from schemas.secret import Secret
from schemas.times import now_ms


def read_key_file(path: str, setting: str) -> str:
    # The errors leave out the setting's value, in case the key itself was pasted there.
    try:
        return Path(path).read_text("utf-8-sig")
    except OSError as error:
        raise Invalid(f"cannot read the file ({error.strerror})", setting) from None
    except ValueError:
        raise Invalid("the file is not UTF-8 text", setting) from None


def private_key(pem: str, setting: str) -> PrivateKeyTypes:
    try:
        return load_pem_private_key(pem.encode(), password=None)
    except ValueError, TypeError, UnsupportedAlgorithm:
        raise Invalid("the file holds no unencrypted private key in PEM form", setting) from None


def header_value(secret: Secret, setting: str) -> str:
    """Without the line break that a secret from a file often ends with."""
    text = secret.reveal().strip()
    if not (text and text.isascii() and text.isprintable()):
        raise Invalid("must be one line of ASCII", setting)
    return text


class Renewed[T]:
    """Caches a credential until it expires. Concurrent sends share one fetch."""

    def __init__(self, fetch: Callable[[], Awaitable[tuple[T, int]]]) -> None:
        """`fetch` returns the credential and how many milliseconds to keep it."""
        self.waiting = 0
        """How many sends are waiting for it now."""
        self._fetch = fetch
        self._value: T | None = None
        self._until_ms = 0
        self._fetching: asyncio.Task[T | DeliveryError] | None = None

    async def get(self, within_s: float) -> T:
        if self._value is not None and now_ms() < self._until_ms:
            return self._value
        fetching = self._fetching = self._fetching or asyncio.create_task(self._renew())
        self.waiting += 1
        try:
            await asyncio.wait([fetching], timeout=within_s)
        finally:
            self.waiting -= 1
        if not fetching.done() or fetching.cancelled():
            raise RetryLater("credentials_timeout")
        outcome = fetching.result()
        if isinstance(outcome, DeliveryError):
            raise outcome
        return outcome

    def discard(self, refused: T) -> None:
        """Forget a credential, unless another send has already had it replaced."""
        if self._value is refused:
            self._value = None

    def close(self) -> None:
        if self._fetching:
            self._fetching.cancel()

    async def _renew(self) -> T | DeliveryError:
        try:
            value, keep_ms = await self._fetch()
        except DeliveryError as error:
            # Returned, because every waiter may have given up, and asyncio would then log it.
            return error
        finally:
            self._fetching = None
        self._value, self._until_ms = value, now_ms() + keep_ms
        return value
