"""How updates change a user. They may come in any order: the latest wins, field by field."""

from collections.abc import Callable, Container
from functools import cache
from typing import Literal, NamedTuple, cast

from agents.channels import Channel, provider_channels
from agents.users import consent, devices, endpoints, preferences, profile_data
from agents.users.erasure import MARKER_LIFE_MS
from agents.users.ordering import ChangeTime, note_removal
from schemas.addresses import fingerprint, locate_phone
from schemas.content import ChannelName
from schemas.endpoints import EndpointChannel, endpoint_id
from schemas.errors import Invalid
from schemas.messages import AddressNews
from schemas.preferences import Muted, opt_outs_in
from schemas.users import Device, UserUpdate
from tables.users import Endpoint, Quiet, Registration, User

# Past this, the device that registered longest ago gives way.
MAX_DEVICES = 20
_REMOVALS_REMEMBERED = 20
_REMOVED = "gone:"


class Claim(NamedTuple):
    """A change in who holds an address, which the address table must be told of."""

    kind: Literal["claim", "take", "evict", "release", "unsubscribe", "resubscribe"]
    address: str


def apply_update(
    user: User, update: UserUpdate, at_ms: int, in_use: Callable[[], Container[str]]
) -> tuple[list[Claim], Invalid | None]:
    """Apply all that is within the user's limits. The error is for what was not.

    `in_use` gives the categories that messages are sent in. It is slow, and seldom called.
    """

    def is_latest(name: str) -> bool:
        if at_ms < user.stamps.get(name, 0):
            return False
        user.stamps[name] = at_ms
        return True

    def changes(name: str, value: object) -> bool:
        return (value is not None or name in (update.clear or ())) and is_latest(name)

    if update.type == "profile" or update.email or update.phone:
        user.awaits_profile = False
    email = update.email if changes("email", update.email) else user.email
    phone = update.phone if changes("phone", update.phone) else user.phone
    is_same = email == user.email and phone == user.phone
    claims = [] if is_same else _change_addresses(user, email, phone)
    if changes("locale", update.locale):
        user.locale = update.locale
    if changes("timezone", update.timezone):
        user.timezone = update.timezone
    if changes("quietHours", hours := update.quiet_hours):
        user.quiet = Quiet(hours.start, hours.end, hours.tz) if hours else None
    when, refusals = ChangeTime(at_ms, update.updated_ms == at_ms), []
    if update.channels:
        preferences.set_channels(user, update.channels, when)
    if update.categories:
        was_off = _without_marketing(user) if "marketing" in update.categories else set()
        refusals.append(preferences.set_categories(user, update.categories, when, in_use))
        if was_off:
            claims += [Claim("resubscribe", each) for each in was_off - _without_marketing(user)]
    if update.muted:
        refusals.append(preferences.set_mutes(user, update.muted, when))
    if (clears := "data" in (update.clear or ())) or update.data:
        refusals.append(profile_data.merge(user, update.data or {}, when, clears=clears))
    if update.token and update.type == "device_removed":
        claims += remove_device(user, update.token, at_ms)
    elif update.token and update.platform:
        device = Registration(update.platform, update.token, at_ms)
        device.provider, device.keys = update.provider, update.keys
        claims += _add_device(user, device)
    if update.type == "endpoint_removed":
        endpoints.remove(user, update.endpoint_id or endpoint_id(update.url or ""), at_ms)
    elif update.type == "endpoint" and update.url:
        channel = cast(EndpointChannel, update.channel)
        new = Endpoint(channel, update.url, at_ms, update.secret, update.provider)
        refusals.append(endpoints.add(user, new))
    return claims, next(filter(None, refusals), None)


def may_predate_erasure(user: User, update: UserUpdate, arrived_ms: int) -> bool:
    """Whether an update from Kafka could be an old one, sent again, for an id that was erased."""
    if update.updated_ms and user.erased_ms:
        return min(update.updated_ms, arrived_ms) <= user.erased_ms
    return user.erased or (user.erased_ms > 0 and arrived_ms < user.erased_ms + MARKER_LIFE_MS)


def only_withdrawals(update: UserUpdate) -> UserUpdate:
    """The part of an update that can bring nothing back: its opt-outs and removals."""
    offs = ((name, opt_outs_in(choice)) for name, choice in (update.categories or {}).items())
    muted, removes_endpoint = update.muted, update.type == "endpoint_removed"
    return UserUpdate(
        update.type,
        update.user_id,
        channels={name: on for name, on in (update.channels or {}).items() if not on} or None,
        categories={name: off for name, off in offs if off is not None} or None,
        token=update.token if update.type == "device_removed" else None,
        clear=update.clear,
        source=update.source,
        via=update.via,
        muted=muted and Muted(_mutes_in(muted.actors), _mutes_in(muted.entities)),
        url=update.url if removes_endpoint else None,
        endpoint_id=update.endpoint_id if removes_endpoint else None,
        audience=update.audience if update.type == "unsubscribe" else None,
    )


def _mutes_in(names: dict[str, bool | None]) -> dict[str, bool | None]:
    return {name: True for name, is_muted in names.items() if is_muted}


def apply_news(user: User, news: AddressNews) -> None:
    if news.kind == "taken":
        for device in user.devices:
            spellings = devices.spellings(device.platform, device.token)
            if news.fingerprint in map(fingerprint, spellings):
                remove_device(user, device.token, news.at_ms)
        return
    if channel := channel_of(user, news.fingerprint):
        user.suppressions.pop(channel, None)
        if news.kind != "usable":
            user.suppressions[channel] = news.kind
        _set_unsubscribed(user, channel, news.unsubscribed)


def channel_of(user: User, address_fingerprint: bytes) -> ChannelName | None:
    held = addresses_of(user).items()
    return next((name for name, each in held if fingerprint(each) == address_fingerprint), None)


def remove_device(user: User, token: str, at_ms: int) -> list[Claim]:
    """Remove it, unless it has registered again since `at_ms`."""
    found = [device for device in user.devices if devices.has_token(device, token)]
    if any(device.at_ms > at_ms for device in found):
        return []
    user.devices = [device for device in user.devices if device not in found]
    tokens = dict.fromkeys([token, *(device.token for device in found)])
    for each in tokens:
        note_removal(user.stamps, _REMOVED, _token_id(each), at_ms, _REMOVALS_REMEMBERED)
    return [Claim("release", each) for each in tokens]


def addresses_of(user: User) -> dict[ChannelName, str]:
    """By channel, the user's address that can be suppressed. Devices are not among them."""
    return {
        channel.name: each.address
        for channel in _profile_channels()
        for each in channel.destinations(user)
    }


@cache
def _profile_channels() -> list[Channel]:
    return [channel for channel in provider_channels() if channel.has_profile_address]


def zone_of(user: User) -> str | None:
    return user.timezone or (user.quiet.zone if user.quiet else None)


def devices_of(user: User) -> list[Device]:
    return [Device(d.platform, d.token, d.provider) for d in devices.distinct(user.devices)]


def _without_marketing(user: User) -> set[str]:
    """The addresses on the channels where the user has turned marketing off."""
    held = addresses_of(user).items()
    return {each for channel, each in held if consent.chosen(user, "marketing", channel) is False}


def _change_addresses(user: User, email: str | None, phone: str | None) -> list[Claim]:
    """A new address is `unchecked` until the address table answers its claim."""
    before = addresses_of(user)
    if phone != user.phone:
        user.country, user.phone_zones = locate_phone(phone) if phone else ("", ())
    user.email, user.phone = email, phone
    after, claims = addresses_of(user), []
    for channel in before | after:
        old, new = before.get(channel), after.get(channel)
        if old == new:
            continue
        user.suppressions.pop(channel, None)
        _set_unsubscribed(user, channel, False)
        if old:
            claims.append(Claim("release", old))
        if new:
            user.suppressions[channel] = "unchecked"
            claims.append(Claim("claim", new))
    return claims


def _set_unsubscribed(user: User, channel: ChannelName, unsubscribed: bool) -> None:
    others = tuple(each for each in user.unsubscribed if each != channel)
    user.unsubscribed = (*others, channel) if unsubscribed else others


def _add_device(user: User, new: Registration) -> list[Claim]:
    platform, written, at_ms = new.platform, new.token, new.at_ms
    token, *others = spellings = devices.spellings(platform, written)
    known = [device for device in user.devices if devices.has_token(device, written)]
    removed_ms = max(user.stamps.get(_REMOVED + _token_id(each), 0) for each in spellings)
    if at_ms < max((device.at_ms for device in known), default=removed_ms):
        return []
    kept = (device for device in user.devices if device not in known)
    new.token = token
    if known and new.provider in (None, known[-1].provider):  # A token stays with its app.
        new.owner, new.provider = known[-1].owner, known[-1].provider
    in_order = sorted([*kept, new], key=lambda each: each.at_ms)
    user.devices = in_order[-MAX_DEVICES:]
    gone = [each.token for each in known if each.token not in spellings]
    gone += [each.token for each in in_order[:-MAX_DEVICES]]
    return [
        Claim("take", token),
        *(Claim("evict", each) for each in others),
        *(Claim("release", each) for each in gone),
    ]


def _token_id(token: str) -> str:
    return fingerprint(token)[:8].hex()
