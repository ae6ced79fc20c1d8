"""When two device tokens are the same one.

An APNs token is a number in hexadecimal, which apps write in either case. It is stored in lower
case, but format 1 stored it as it came. Other platforms' tokens depend on case.
"""

import re

from schemas.content import Platform
from tables.users import Registration

_HEX = re.compile(r"[0-9A-Fa-f]+")


def canonical(platform: Platform, token: str) -> str:
    return token.lower() if _ignores_case(platform, token) else token


def spellings(platform: Platform, token: str) -> list[str]:
    """Those under which the token may be stored, the canonical one first."""
    if not _ignores_case(platform, token):
        return [token]
    return list(dict.fromkeys((token.lower(), token.upper(), token)))


def has_token(device: Registration, token: str) -> bool:
    return device.token == token or (
        _ignores_case(device.platform, token) and device.token.lower() == token.lower()
    )


def distinct(devices: list[Registration]) -> list[Registration]:
    """Without those that format 1 stored a second time, in another case."""
    if len(devices) < 2:
        return devices
    return list({canonical(each.platform, each.token): each for each in devices}.values())


def _ignores_case(platform: Platform, token: str) -> bool:
    return platform == "ios" and bool(_HEX.fullmatch(token))
