"""The dashboard reads through the HTTP API, so it can show no more than the viewer's key may."""

from typing import Any, Self

import aiohttp
import msgspec
from yarl import URL

from schemas.errors import Invalid, Unavailable

# Longer than a worker holds a request while its partition moves.
_TIMEOUT_S = 10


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
        url = url or self._own_url
        try:
            target = URL(url + path, encoded=True)
            async with self._session.get(target, allow_redirects=False) as reply:
                status, document = reply.status, msgspec.json.decode(await reply.read())
        except aiohttp.ClientError, TimeoutError, msgspec.DecodeError:
            raise Unavailable(f"The worker at {url} does not answer") from None
        if status == 400:
            raise Invalid(document["detail"])
        if status not in (200, 404):
            raise Unavailable(document["detail"])
        return document if status == 200 else None
