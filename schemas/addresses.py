"""Phone numbers, email addresses, locales and time zones: checked, and in one spelling."""

import re
import unicodedata
from functools import cache, lru_cache
from hashlib import blake2b
from typing import Literal
from zoneinfo import available_timezones

import idna
import phonenumbers
from babel.core import get_global
from phonenumbers import timezone

from schemas.errors import Invalid

SuppressionReason = Literal["bounce", "complaint", "stop"]

_LOCAL_PART = re.compile(r"[\w!#$%&'*+/=?^`{|}~-]+(?:\.[\w!#$%&'*+/=?^`{|}~-]+)*")
_ASCII_DOMAIN = re.compile(r"(?:[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?\.)+[a-z0-9-]{2,63}")
_TOP_LEVEL_DOMAIN = re.compile(r"[a-z][a-z0-9-]*[a-z0-9]")
# SMTP's limits, from RFC 5321.
_MAX_LOCAL_PART_CHARS, _MAX_EMAIL_CHARS = 64, 254
_JOINERS = "\u200c\u200d"  # Invisible, but part of some domain names.

# Before the plus sign: a link's scheme, or the quote that makes a spreadsheet keep it as text.
_PHONE_START = r"""(?:(?i:tel|sms):|=?["'`\u2018\u2019\u201c])?\s?\(?\+"""
_PHONE = re.compile(_PHONE_START + r"""([\d\s()./\u2010-\u2015\u2212-]{4,40})["'\u2019\u201d]?""")
# Until 2019, Mexican mobile numbers were dialled with 1, 044 or 045 before their ten digits.
_OLD_MEXICAN_MOBILE = re.compile(r"\A52(?:1|04[45])(?=\d{10}\Z)")

_LOCALE = re.compile(
    r"""
    (?:b\+)? (?P<language> [a-z]{2,3} | c | posix ) (?P<subtags> (?: [-_+]{1,2} [a-z0-9]{1,8} )* )
    (?: _{0,2} \# (?: (?P<script> [a-z]{4} ) (?![a-z]) )? [\w-]* )?  # Java's zh_CN_#Hans
    (?: \. [\w-]+ )? (?: @ (?P<modifier> [\w=;/+-]+ ) )?            # POSIX's and Apple's
    (?: \s* [,;] [\w\s,;=.*-]* )?                                   # The rest of Accept-Language
    """,
    re.VERBOSE | re.ASCII,
)
_MAX_LOCALE_CHARS = 256
_SCRIPTS = {"latin": "latn", "cyrillic": "cyrl", "devanagari": "deva", "chs": "hans", "cht": "hant"}


def clean_phone(text: str, field: str = "phone") -> str:
    """The number in E.164. It needs a country code, since the same digits exist in many."""
    if not (match := _PHONE.fullmatch(_visible(text))):
        raise Invalid("must be + and a country code, then digits, as in +442079460123", field)
    digits = _OLD_MEXICAN_MOBILE.sub("52", re.sub(r"\D", "", match[1]))
    try:
        number = phonenumbers.parse(f"+{digits}")
    except phonenumbers.NumberParseException:
        raise Invalid("does not start with a known country code", field) from None
    if phonenumbers.is_possible_number_with_reason(number):
        raise Invalid("has the wrong number of digits for its country", field)
    return phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.E164)


def locate_phone(e164: str) -> tuple[str, tuple[str, ...]]:
    """The number's country, and every zone that its owner is likely to be in."""
    number = phonenumbers.parse(e164)
    country = phonenumbers.region_code_for_number(number)
    country = country or phonenumbers.region_code_for_country_code(number.country_code or 0)
    zones = timezone.time_zones_for_number(number)
    if timezone.UNKNOWN_TIMEZONE in zones:  # A range that is new, or kept for fiction.
        zones = timezone.time_zones_for_geographical_number(number)
    return country, tuple(zone for zone in zones if zone != timezone.UNKNOWN_TIMEZONE)


def clean_email(text: str, field: str = "email") -> str:
    """The address with its domain in lower-case ASCII, if SMTP can deliver to it."""
    address = _normal_email(text, field)
    local, _, domain = address.rpartition("@")
    # Mail servers would decode `=?…?=` into another address.
    if not local.isascii() or "=?" in local:
        raise Invalid("must have only plain ASCII before the @", field)
    if len(local) > _MAX_LOCAL_PART_CHARS:
        raise Invalid(f"has more than {_MAX_LOCAL_PART_CHARS} characters before the @", field)
    if len(address) > _MAX_EMAIL_CHARS:
        raise Invalid(f"has more than {_MAX_EMAIL_CHARS} characters", field)
    if not _TOP_LEVEL_DOMAIN.fullmatch(domain.rpartition(".")[2]):
        raise Invalid("must end in a domain name, as in name@example.com", field)
    return address


def _normal_email(text: str, field: str) -> str:
    local, _, domain = _visible(text, keep=_JOINERS).rpartition("@")
    try:
        domain = domain.lower() if domain.isascii() else idna.encode(domain, uts46=True).decode()
    except UnicodeError:
        domain = ""
    if not (_LOCAL_PART.fullmatch(local) and _ASCII_DOMAIN.fullmatch(domain)):
        raise Invalid("must be one address, as in name@example.com", field)
    return f"{local}@{domain}"


def clean_token(text: str) -> str:
    """Refuse a device token that looks like an email or a number, since they share a table."""
    if "@" in text or text.startswith("+"):
        raise Invalid("must be a device token, with no @ and no leading +", "token")
    return text.strip()


def clean_address(text: str) -> str:
    """An email address, a phone number or a device token, in the spelling that it is stored under.

    This is for looking one up, so it allows emails that were stored before `clean_email` refused
    them.
    """
    if "@" in text:
        return _normal_email(text, "address")
    return clean_phone(text, "address") if re.match(_PHONE_START, _visible(text)) else text


def clean_contact(text: str, field: str) -> str:
    """An email address or a phone number. Nothing else is taken for a device token."""
    return _normal_email(text, field) if "@" in text else clean_phone(text, field)


def _visible(text: str, keep: str = "") -> str:
    """Without the direction marks, zero-width characters and spaces that come with copied text.

    Full-width characters become ASCII.
    """
    if not text.isascii():
        kept = (char for char in text if char in keep or unicodedata.category(char) != "Cf")
        text = unicodedata.normalize("NFKC", "".join(kept))
    return text.strip()


@lru_cache(1024)
def clean_locale(text: str, field: str = "locale") -> str | None:
    """A locale as any platform spells it, as a BCP 47 tag without extensions.

    None for `C` and `POSIX`, which mean that no language was chosen.
    """
    match = len(text) <= _MAX_LOCALE_CHARS and _LOCALE.fullmatch(text.strip().lower())
    if not match:
        raise Invalid("must be a language tag, as in en or fr-CA", field)
    if match["language"] in ("c", "posix"):
        return None
    # Java still writes iw, in and ji for Hebrew, Indonesian and Yiddish.
    alias = get_global("language_aliases").get(match["language"], "")
    language = alias if alias.isalpha() else match["language"]
    script = match["script"] or _SCRIPTS.get(match["modifier"])
    subtags = [script] if script else []
    for subtag in re.findall("[a-z0-9]+", match["subtags"]):
        if len(subtag) == 1:  # The rest is an extension, such as the first day of the week.
            break
        if re.fullmatch("r[a-z]{2}", subtag):  # Android's resource folders, as in pt-rBR.
            subtag = subtag[1:]
        if subtag != "posix":
            subtags.append(_SCRIPTS.get(subtag, subtag))
    cased = {2: str.upper, 4: str.title}
    return "-".join([language, *(cased.get(len(t), str.lower)(t) for t in dict.fromkeys(subtags))])


def clean_zone(text: str, field: str = "timezone") -> str:
    """The IANA name of a zone, given that name in any case, or Windows' name for it."""
    if zone := _zones().get(text.strip().lower().replace(" ", "_")):
        return zone
    raise Invalid("must be an IANA time zone, as in Europe/London", field)


@cache
def _zones() -> dict[str, str]:
    iana = {zone.lower(): zone for zone in available_timezones() - {"localtime"}}
    windows = get_global("windows_zone_mapping").items()
    return {n.lower().replace(" ", "_"): zone for n, zone in windows if zone.lower() in iana} | iana


@lru_cache(4096)
def fingerprint(address: str) -> bytes:
    """A hash of the address, to use as a key without storing it. An email's case is ignored."""
    spelling = address.lower() if "@" in address else address
    return blake2b(spelling.encode(), digest_size=16).digest()


def masked(address: str) -> str:
    """The address with most of it hidden, as in `a***@example.com`, for showing to operators."""
    if "@" in address:
        local, _, domain = address.rpartition("@")
        return f"{local[:1]}***@{domain}"
    shown = address[:3] if address.startswith("+") else ""
    return f"{shown}***{address[-min(4, len(address) // 4 or 1) :]}"
