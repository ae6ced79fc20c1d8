"""Loads settings from a TOML file and the environment."""

import json
import os
import re
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import msgspec
from babel import localedata
from msgspec import inspect
from msgspec.structs import replace
from phonenumbers import SUPPORTED_REGIONS

from agents.guards import Guards
from agents.providers.registry import settings_type
from agents.users.tokens import GENERATED
from app.toml import parse_toml
from schemas.addresses import clean_locale, clean_zone
from schemas.errors import BelfryError, Invalid
from schemas.providers import CommonSettings
from schemas.secret import Secret
from schemas.settings import Settings
from schemas.times import Duration
from schemas.wire import explain

MIN_SECRET_LENGTH = 16

_PREFIX = "BELFRY_"
_ORIGIN = re.compile(r"\*|[A-Za-z][\w+.-]*://[^\s/?#@*]+/?")


def load_settings(path: Path | None = None, environ: Mapping[str, str] = os.environ) -> Settings:
    """The file's settings, overridden by `BELFRY_SECTION__NAME` variables."""
    document = _read(path) if path else {}
    try:
        for name, value in environ.items():
            _override(document, name, value)
        providers = _take_providers(document.get("providers"))
        settings = _prepare(document, inspect.type_info(Settings), "")
        return _checked(replace(settings, providers=providers))
    except Invalid as error:
        raise BelfryError(f"Setting {error}") from None


def _read(path: Path) -> dict[str, Any]:
    try:
        return parse_toml(path.read_text("utf-8-sig"))
    except UnicodeDecodeError:
        raise BelfryError(f"Cannot read settings from {path}: save it as UTF-8") from None
    except (OSError, ValueError) as error:
        raise BelfryError(f"Cannot read settings from {path}: {error}") from None


def _checked(settings: Settings) -> Settings:
    """Check what types cannot, and normalise the data directory, the locale and the zone."""
    http, delivery = settings.http, settings.delivery
    if http.secret and len(http.secret.reveal()) < MIN_SECRET_LENGTH:
        raise Invalid(f"must have at least {MIN_SECRET_LENGTH} characters", "http.secret")
    for secret in (each.reveal() for each in http.previous_secrets):
        if len(secret) < MIN_SECRET_LENGTH and secret != GENERATED:
            problem = f"each must have at least {MIN_SECRET_LENGTH} characters, or be {GENERATED}"
            raise Invalid(problem, "http.previous_secrets")
    _check_guards(settings)
    for origin in http.cors_origins:
        if not _ORIGIN.fullmatch(origin):
            problem = f"{origin!r} is not a scheme and a host, as in https://example.com"
            raise Invalid(problem, "http.cors_origins")
    locale = clean_locale(delivery.default_locale, "delivery.default_locale")
    if not (locale and localedata.exists(locale.partition("-")[0])):
        raise Invalid(
            f"{delivery.default_locale!r} is not a known language", "delivery.default_locale"
        )
    zone = clean_zone(delivery.default_timezone, "delivery.default_timezone")
    return replace(
        settings,
        data_dir=str(Path(settings.data_dir).expanduser()),
        delivery=replace(delivery, default_locale=locale, default_timezone=zone),
    )


def _check_guards(settings: Settings) -> None:
    Guards(settings)
    for name, channel in settings.channels.items():
        field = f"channels.{name}.countries"
        if channel.countries is not None and name != "sms":
            raise Invalid("is only for sms", field)
        for country in channel.countries or ():
            if country.upper() not in SUPPORTED_REGIONS:
                raise Invalid(f"{country} is not a country's ISO code, as GB or US is", field)


def _override(document: dict[str, Any], variable: str, value: str) -> None:
    *sections, name = variable.removeprefix(_PREFIX).lower().split("__")
    if not variable.startswith(_PREFIX) or not value:
        return
    if not sections and name != "data_dir":
        # Kubernetes sets BELFRY_HTTP_PORT=tcp://… for a service called belfry-http.
        if not value.startswith("tcp://"):
            _refuse_one_underscore(variable, name)
        return
    for section in sections:
        document = document.setdefault(_as_written(section, document), {})
        if not isinstance(document, dict):
            raise Invalid(f"is not a section, but {variable} treats it as one", section)
    document[_as_written(name, document)] = value


def _refuse_one_underscore(variable: str, name: str) -> None:
    """Refuse BELFRY_HTTP_PORT, which lacks an underscore. Allow other names, as BELFRY_URL."""
    section, _, setting = name.partition("_")
    if setting in getattr(getattr(Settings(), section, None), "__struct_fields__", ()):
        meant = f"{_PREFIX}{section}__{setting}".upper()
        raise Invalid(f"is not known; did you mean {meant}?", variable)


def _as_written(name: str, section: Mapping[str, Any]) -> str:
    """The file's key that a variable's name means: `Order-Service` for ORDER_SERVICE."""
    return next((key for key in section if re.sub(r"[-.]", "_", key.lower()) == name), name)


def _prepare(value: Any, kind: inspect.Type, path: str) -> Any:
    """Refuse unknown names, and split the lists that a variable can only give as text."""
    match kind:
        case inspect.UnionType():
            return _prepare(value, kind.types[0], path)
        case inspect.StructType() if isinstance(value, dict):
            fields = {field.encode_name: field.type for field in kind.fields}
            if kind.tag_field:
                fields[kind.tag_field] = inspect.StrType()
            for name in value.keys() - fields.keys():
                close = get_close_matches(name.lower(), fields, n=1)
                hint = f"did you mean {close[0]}?" if close else f"use {', '.join(fields)}"
                raise Invalid(f"is not known; {hint}", path + name)
            values = {
                name: _prepare(v, fields[name], f"{path}{name}.") for name, v in value.items()
            }
            return _convert(values, kind.cls, path.rstrip("."))
        case inspect.DictType() if isinstance(value, dict):
            return {
                _prepare(k, kind.key_type, f"{path}{k}."): _prepare(
                    v, kind.value_type, f"{path}{k}."
                )
                for k, v in value.items()
            }
        case inspect.CollectionType() if isinstance(value, str):
            items = value.strip().removeprefix("[").removesuffix("]").split(",")
            return _prepare([item.strip(" \"'") for item in items if item.strip()], kind, path)
        case inspect.CollectionType() if isinstance(value, list):
            return [_prepare(item, kind.item_type, path) for item in value]
        case inspect.LiteralType() if isinstance(value, str):
            known = {str(choice).lower(): choice for choice in kind.values}
            if value.lower() not in known:
                raise Invalid(f"must be one of {json.dumps(kind.values)}", path.rstrip("."))
            return known[value.lower()]
        case inspect.CustomType(cls=cls):
            try:
                return _custom(cls, value)
            except ValueError as error:
                raise Invalid(str(error), path.rstrip(".")) from None
    return value


def _convert(values: dict[str, Any], kind: type, path: str) -> Any:
    """Convert one section. For the whole file, msgspec's errors would not name the section."""
    try:
        return msgspec.convert(values, kind, strict=False, dec_hook=_custom)
    except msgspec.ValidationError as error:
        raise explain(error).within(path) if path else explain(error) from None


def _take_providers(sections: Any) -> dict[str, CommonSettings]:
    """Convert each section to the type of its kind. Its name stays behind, to be checked."""
    providers = {}
    for name, section in sections.items() if isinstance(sections, dict) else ():
        if isinstance(section, dict):
            section["kind"] = str(section.get("kind")).lower()
            try:
                own = inspect.type_info(settings_type(section["kind"]))
            except Invalid as error:
                raise error.within(f"providers.{name}") from None
            providers[name], sections[name] = _prepare(section, own, f"providers.{name}."), {}
    return providers


def _custom(kind: type, value: Any) -> Any:
    if isinstance(value, kind):
        return value
    if kind is Duration:
        return Duration.parse(value)
    if not isinstance(value, str) or not value.strip():
        raise ValueError("must be text, and not empty")
    return Secret(value)
