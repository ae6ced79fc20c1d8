"""Reads a request's body, within limits of size and time."""

import asyncio
import zlib
from codecs import BOM_UTF8

from aiohttp import web
from aiohttp.http import HttpProcessingError

from app.http.problems import BodyTooLarge, BodyTooSlow, UnknownEncoding
from schemas.errors import Invalid
from schemas.times import SECOND_MS, Duration

_GZIP = 16 + zlib.MAX_WBITS


async def read_body(request: web.Request, max_bytes: int, timeout: Duration) -> bytes:
    stream = request.content
    try:
        if stream.is_eof():
            body = stream.read_nowait()
        else:
            _check_size(request.content_length or 0, max_bytes)
            gathered = bytearray()
            async with asyncio.timeout(timeout / SECOND_MS):
                while len(gathered) <= max_bytes and (chunk := await stream.readany()):
                    gathered += chunk
            body = bytes(gathered)
    except TimeoutError:
        raise BodyTooSlow(f"The body took more than {timeout} to arrive") from None
    except web.RequestPayloadError, HttpProcessingError, ConnectionError:
        raise Invalid("The body is cut short, or not encoded as its headers say") from None
    _check_size(len(body), max_bytes)
    if encoding := request.headers.get("Content-Encoding"):
        body = _expand(body, encoding.lower(), max_bytes)
    return body.removeprefix(BOM_UTF8)  # Windows tools put one in the files that curl then sends.


def _expand(body: bytes, encoding: str, max_bytes: int) -> bytes:
    if encoding == "identity":
        return body
    if encoding != "gzip":
        raise UnknownEncoding("Send the body as it is, or with `Content-Encoding: gzip`")
    expander = zlib.decompressobj(_GZIP)
    try:
        expanded = expander.decompress(body, max_bytes + 1)
    except zlib.error:
        raise Invalid("The body is not gzip, though its headers say so") from None
    _check_size(len(expanded), max_bytes)
    if not expander.eof or expander.unused_data:
        raise Invalid("The body is not one whole gzip stream")
    return expanded


def _check_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise BodyTooLarge(f"The body is over the limit of {max_bytes:,} bytes")
