"""Errors as `application/problem+json` (RFC 9457)."""

from http import HTTPStatus

import msgspec
from aiohttp import web

from agents.providers.base import Unverified
from schemas.errors import (
    BelfryError,
    Conflict,
    Forbidden,
    Invalid,
    NotFound,
    OverQuota,
    Unavailable,
)

CONTENT_TYPE = "application/problem+json"


class Unauthenticated(BelfryError):
    pass


class BodyTooSlow(BelfryError):
    pass


class BodyTooLarge(BelfryError):
    pass


class UnknownEncoding(BelfryError):
    pass


class Unconfirmed(BelfryError):
    """Unlike `Unavailable`, the write is done, so the server must not run it again."""


class Problem(msgspec.Struct, omit_defaults=True):
    status: int
    title: str
    detail: str
    field: str | None = None
    retry_after: int | None = msgspec.field(default=None, name="retryAfter")
    """In seconds, where that is longer than a moment."""


_STATUSES = {
    Unauthenticated: 401,
    Forbidden: 403,
    Unverified: 403,
    NotFound: 404,
    BodyTooSlow: 408,
    Conflict: 409,
    BodyTooLarge: 413,
    UnknownEncoding: 415,
    OverQuota: 429,
    Invalid: 400,
    Unavailable: 503,
    Unconfirmed: 503,
}
_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "1"},
}


def problem(status: int, detail: str, field: str = "") -> Problem:
    return Problem(status, HTTPStatus(status).phrase, detail, field or None)


def problem_for(error: BelfryError) -> Problem:
    status = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 500)
    fault = problem(status, str(error), error.field if isinstance(error, Invalid) else "")
    fault.retry_after = error.retry_after_s if isinstance(error, OverQuota) else None
    return fault


def respond(fault: Problem) -> web.Response:
    later = {"Retry-After": str(fault.retry_after)} if fault.retry_after else None
    return web.Response(
        status=fault.status,
        body=msgspec.json.encode(fault),
        content_type=CONTENT_TYPE,
        headers=later or _HEADERS.get(fault.status),
    )
