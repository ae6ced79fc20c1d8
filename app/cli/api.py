"""The client that commands use to reach a worker's HTTP API."""

import os
from collections.abc import Mapping
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any
from urllib.parse import urlsplit

from schemas.errors import BelfryError, Invalid
from schemas.wire import parse_json

DEFAULT_URL = "http://127.0.0.1:8080"
# Longer than a worker holds a request while its partition moves.
_TIMEOUT_S = 30
_CONNECTIONS = {"http": HTTPConnection, "https": HTTPSConnection}


class ApiError(BelfryError):
    """The API answered, and the answer was no."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Api:
    """Follows no redirect and uses no proxy, so that the key goes only to `BELFRY_URL`."""

    def __init__(self, environ: Mapping[str, str] = os.environ) -> None:
        self._key = environ.get("BELFRY_API_KEY", "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise BelfryError("BELFRY_API_KEY must be printable ASCII, on one line")
        try:
            parts = urlsplit(environ.get("BELFRY_URL", "").strip() or DEFAULT_URL)
            self._connect = _CONNECTIONS[parts.scheme]
        except ValueError, KeyError:
            raise BelfryError(f"BELFRY_URL must be a URL such as {DEFAULT_URL}") from None
        if not parts.hostname or "@" in parts.netloc:
            raise BelfryError("BELFRY_URL must name a host, with no user or password")
        self._host = parts.netloc
        self._prefix = parts.path.rstrip("/")
        self.url = f"{parts.scheme}://{self._host}{self._prefix}"

    def request(self, method: str, path: str, body: bytes | None = None) -> Any:
        """Sends JSON to an already quoted path, and returns the decoded reply, if there is one."""
        status, reply = self._exchange(method, path, body)
        if not 200 <= status < 300:
            raise ApiError(self._refusal(status, reply), status)
        try:
            return parse_json(reply) if reply else None
        except Invalid:
            raise BelfryError(f"{self.url} did not answer with JSON. Check BELFRY_URL.") from None

    def _exchange(self, method: str, path: str, body: bytes | None) -> tuple[int, bytes]:
        headers = {"Content-Type": "application/json"} if body is not None else {}
        if self._key:
            headers["Authorization"] = f"Bearer {self._key}"
        try:
            with closing(self._connect(self._host, timeout=_TIMEOUT_S)) as connection:
                connection.request(method, self._prefix + path, body, headers)
                response = connection.getresponse()
                return response.status, response.read()
        except (OSError, HTTPException, UnicodeError) as error:
            advice = "Start it with `belfry up`, or set BELFRY_URL."
            raise BelfryError(f"Cannot reach Belfry at {self.url} ({error}). {advice}") from None

    def _refusal(self, status: int, reply: bytes) -> str:
        if status == 401 and self._key:
            return f"{self.url} does not know the key in BELFRY_API_KEY"
        if status == 401:
            return f"{self.url} needs an API key. Set BELFRY_API_KEY."
        try:
            detail = f": {parse_json(reply)['detail']}"
        except Invalid, KeyError, TypeError:
            detail = ""  # A proxy's page, perhaps.
        if status == 403:
            return f"The key in BELFRY_API_KEY is not allowed to do this{detail}"
        return f"{self.url} answered {status}{detail}"
