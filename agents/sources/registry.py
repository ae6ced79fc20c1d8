"""Fetches schemas from a registry with Confluent's API, and keeps a decoder for each.

It asks only the configured registry, whatever a schema refers to.
"""

import asyncio
import ssl
from base64 import b64encode
from collections.abc import Collection
from functools import partial
from itertools import batched
from time import monotonic
from typing import Any, NoReturn
from urllib.parse import quote

import aiohttp
import msgspec
from yarl import URL

from agents.runtime.futures import together
from agents.sources.formats import Decode, SchemaId
from schemas.errors import BelfryError, Invalid, NotFound, Unavailable
from schemas.sources import RegistrySettings
from schemas.wire import parse_json

MAX_REPLY_BYTES, MAX_REFERENCES = 8 << 20, 200
_TIMEOUT = aiohttp.ClientTimeout(10)
_AT_ONCE = 16
# A registry's replica may not have heard yet of a schema that is new, so it is asked twice.
_SECOND_ASKING_S = 0.5
_REMEMBER_UNUSABLE_S = 60
_NO_SUCH = (40401, 40402, 40403)  # Subject, version and schema.


class _Reference(msgspec.Struct):
    name: str
    subject: str
    version: int


class _Schema(msgspec.Struct, rename="camel"):
    schema: str
    schema_type: str | None = None
    references: list[_Reference] | None = None


class Registry:
    def __init__(self, settings: RegistrySettings) -> None:
        if not settings.url:
            raise BelfryError('Setting schema_registry.url: is required for format = "registry"')
        try:
            from agents.sources.decoders import avro_decoder, protobuf_decoder
        except ImportError:
            advice = "pip install 'belfry[registry]'"
            raise BelfryError(f"A source that uses a schema registry needs: {advice}") from None
        self._avro, self._protobuf = avro_decoder, protobuf_decoder
        self.decoders: dict[SchemaId, Decode] = {}
        """The decoder of a schema that does not exist, or cannot be used, raises `Invalid`."""
        self._unusable_until: dict[SchemaId, float] = {}
        self._has_served = False
        self._url = settings.url.rstrip("/")
        self._headers = _authorization(settings)
        try:
            self._tls = ssl.create_default_context(cafile=settings.ca_file)
        except OSError as error:
            raise BelfryError(f"Setting schema_registry.ca_file: {error.strerror}") from None

    def missing(self, schema_ids: Collection[SchemaId]) -> set[SchemaId]:
        now = monotonic()
        while (first := next(iter(self._unusable_until.items()), None)) and first[1] < now:
            del self._unusable_until[first[0]], self.decoders[first[0]]
        return {each for each in schema_ids if each not in self.decoders}

    async def load(self, schema_ids: Collection[SchemaId]) -> None:
        """Raises `Unavailable` unless the registry has given a verdict on each."""
        async with aiohttp.ClientSession(headers=self._headers, timeout=_TIMEOUT) as session:
            for is_last in (False, True):
                if is_last and self.missing(schema_ids):
                    await asyncio.sleep(_SECOND_ASKING_S)
                for some in batched(self.missing(schema_ids), _AT_ONCE, strict=False):
                    await together(self._load(session, each, is_last) for each in some)

    async def _load(self, session: aiohttp.ClientSession, key: SchemaId, is_last: bool) -> None:
        try:
            self.decoders[key] = await self._decoder(session, key)
            self._has_served = True
        except Unavailable:
            if is_last:
                raise
        except Invalid as error:
            if is_last:
                self.decoders[key] = partial(_refuse, f"its schema, {key}, {error}")
                self._unusable_until[key] = monotonic() + _REMEMBER_UNUSABLE_S

    async def _decoder(self, session: aiohttp.ClientSession, key: SchemaId) -> Decode:
        path = f"/schemas/{'ids' if isinstance(key, int) else 'guids'}/{key}?"
        schema = await self._get(session, path)
        if schema.schema_type == "JSON":
            return parse_json  # The mapping checks what it uses, so no `$ref` is ever followed.
        query = "format=serialized" if schema.schema_type == "PROTOBUF" else ""
        if query:
            schema = await self._get(session, path + query)
        referenced: dict[str, str] = {}
        await self._add_references(session, schema, query, referenced, set())
        compile_schema = self._protobuf if query else self._avro
        return compile_schema(schema.schema, referenced)

    async def _add_references(
        self,
        session: aiohttp.ClientSession,
        schema: _Schema,
        query: str,
        found: dict[str, str],
        seen: set[str],
    ) -> None:
        """Each goes into `found` after those that it refers to."""
        for reference in schema.references or ():
            if reference.name not in seen:
                seen.add(reference.name)
                if len(seen) > MAX_REFERENCES:
                    raise Invalid(f"refers to over {MAX_REFERENCES} others")
                subject = quote(reference.subject, safe="")
                path = f"/subjects/{subject}/versions/{reference.version}?deleted=true&{query}"
                other = await self._get(session, path)
                await self._add_references(session, other, query, found, seen)
                found[reference.name] = other.schema

    async def _get(self, session: aiohttp.ClientSession, path: str) -> _Schema:
        try:
            url = URL(str(URL(self._url)).rstrip("/") + path.rstrip("?&"), encoded=True)
            async with session.get(url, allow_redirects=False, ssl=self._tls) as reply:
                body = b""
                while chunk := await reply.content.read(1 << 20):
                    if len(body := body + chunk) > MAX_REPLY_BYTES:
                        raise Unavailable(f"its reply is over {MAX_REPLY_BYTES:,} bytes")
        except aiohttp.ClientSSLError:
            raise Unavailable("TLS failed; check schema_registry.ca_file") from None
        except aiohttp.ClientError, OSError, ValueError:
            raise Unavailable("it does not answer") from None
        if reply.status in (401, 403):
            raise Unavailable(f"it refuses these credentials (HTTP {reply.status})")
        try:
            if reply.status == 200:
                return msgspec.json.decode(body, type=_Schema)
        except ValueError:
            pass
        # Any server answers 404 to a wrong URL, and that must not make every record a dead letter.
        if reply.status == 404 and (self._has_served or _error_code(body) in _NO_SUCH):
            whose = "is" if path.startswith("/schemas") else "refers to one that is"
            raise NotFound(f"{whose} not in the registry")
        raise Unavailable(f"it answers HTTP {reply.status}, with no schema")


def _authorization(settings: RegistrySettings) -> dict[str, str]:
    if settings.token:
        return {"Authorization": f"Bearer {settings.token.reveal().strip()}"}
    if not settings.username:
        return {}
    login = f"{settings.username}:{settings.password.reveal() if settings.password else ''}"
    return {"Authorization": f"Basic {b64encode(login.encode()).decode()}"}


def _error_code(body: bytes) -> Any:
    try:
        return msgspec.json.decode(body, type=dict).get("error_code")
    except ValueError, RecursionError:
        return None


def _refuse(problem: str, payload: bytes) -> NoReturn:
    raise Invalid(problem)
