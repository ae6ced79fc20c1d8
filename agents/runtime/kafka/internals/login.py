"""Logs in again on an open connection before its SASL session ends (KIP-368).

aiokafka does not, so a broker would cut every connection whenever a token expired, in mid-commit.
"""

import asyncio
import logging
from math import inf
from time import monotonic
from typing import Any

from aiokafka import conn
from aiokafka.errors import KafkaConnectionError
from aiokafka.protocol.admin import SaslAuthenticateRequest, SaslHandShakeRequest

from agents.runtime.kafka.bearer_tokens import LoginFailed
from agents.runtime.kafka.errors import BROKER_ERRORS

log = logging.getLogger("aiokafka")  # So that `library_log` explains and thins out its lines.

_RENEW_AFTER = 0.7
"""Of the session's life."""
# A broker refuses logins on one connection that are less than a second apart.
_MIN_GAP_S = 1.1


class _RenewingConnection(conn.AIOKafkaConnection):  # type: ignore[misc]
    _renew_at = inf
    _renewal: asyncio.Task[None]
    _waiting = 0

    def send(self, request: Any, expect_response: bool = True) -> Any:
        if isinstance(request, SaslAuthenticateRequest):
            return self._authenticate(request)
        is_held = self._waiting or monotonic() >= self._renew_at
        if is_held and not isinstance(request, SaslHandShakeRequest):
            return self._send_after_renewal(request, expect_response)
        return super().send(request, expect_response)

    async def _authenticate(self, request: Any) -> Any:
        began, reply = monotonic(), await super().send(request)
        # A token is refused with a challenge, which aiokafka would take for success.
        if self._sasl_mechanism == "OAUTHBEARER" and (reply.error_code or reply.sasl_auth_bytes):
            self._sasl_oauth_token_provider.note_refusal()
            raise LoginFailed("it refused the token. Check its scope, audience and permissions.")
        if life_ms := reply.session_lifetime_ms:
            self._renew_at = max(began + life_ms / 1000 * _RENEW_AFTER, monotonic() + _MIN_GAP_S)
        return reply

    async def _send_after_renewal(self, request: Any, expect_response: bool) -> Any:
        """Nothing may come between the steps of a login. Requests wait, and keep their order."""
        if not self._waiting and monotonic() >= self._renew_at:
            self._renew_at, self._waiting = inf, 1
            self._renewal = asyncio.create_task(self._renew())
        if self._waiting:
            self._waiting += 1
            try:
                await asyncio.shield(self._renewal)
            finally:
                self._waiting -= 1
        return await super().send(request, expect_response)

    async def _renew(self) -> None:
        try:
            await self._do_sasl_handshake()
        except BROKER_ERRORS as error:
            if not isinstance(error, KafkaConnectionError):
                log.warning("Cannot log in again to %s:%s: %s", self.host, self.port, error)
            self.close(conn.CloseReason.AUTH_FAILURE)  # What waits then fails, and is retried.
        finally:
            self._waiting -= 1


def renew_logins() -> None:
    """Every client of aiokafka makes its connections by this name."""
    conn.AIOKafkaConnection = _RenewingConnection
