"""The dashboard uses the HTTP API, so it can show and do no more than the viewer's key may."""

from contextlib import suppress
from typing import Any, Self

import aiohttp
import msgspec
from yarl import URL

from schemas.errors import BelfryError, Conflict, Forbidden, Invalid, NotFound, Unavailable

# Longer than a worker holds a request while its partition moves.
_TIMEOUT_S = 10
_ERRORS: dict[int, type[BelfryError]] = {400: Invalid, 403: Forbidden, 404: NotFound, 409: Conflict}


class Client:
    def __init__(self, own_url: str, key: str) -> None:
        self._own_url = own_url
        self._session = aiohttp.ClientSession(
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=aiohttp.ClientTimeout(total=_TIMEOUT_S),
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *fault: object) -> None:
        await self._session.close()

    async def get(self, path: str, url: str = "") -> Any:
        """Parsed JSON, or None for 404. By default it asks this worker, which finds the owner."""
        with suppress(NotFound):
            return await self.send("GET", path, url=url)
        return None

    async def send(self, method: str, path: str, body: object = None, url: str = "") -> Any:
        """The parsed reply, if it has one. A refusal is raised as the API raised it."""
        url = url or self._own_url
        data = None if body is None else msgspec.json.encode(body)
        try:
            target = URL(url + path, encoded=True)
            async with self._session.request(
                method, target, data=data, allow_redirects=False
            ) as reply:
                status, document = reply.status, msgspec.json.decode(await reply.read() or b"null")
        except aiohttp.ClientError, TimeoutError, msgspec.DecodeError:
            raise Unavailable(f"The worker at {url} does not answer") from None
        if status >= 300:
            raise _ERRORS.get(status, Unavailable)(document["detail"] if document else str(status))
        return document
