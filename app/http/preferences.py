"""What a user's preferences come to, and how they got there."""

from functools import partial

from msgspec import UNSET, Struct

from agents.channels import all_channels
from agents.users import consent_log, effective, preferences, updates
from app.http.routes import Call, Routes, Services
from app.http.users import find_user
from schemas.addresses import clean_locale
from schemas.consent import ConsentEvent
from schemas.content import ChannelName
from schemas.errors import NotFound
from schemas.ids import hash_of
from schemas.preferences import Muted
from schemas.users import QuietHours

routes = Routes()


class EffectivePreferences(Struct, rename="camel"):
    categories: list[effective.EffectiveCategory]
    channels: dict[ChannelName, bool]
    """Each channel that can be sent on here. One that is off is off for every category."""
    quiet_hours: QuietHours | None
    muted: Muted
    locale: str
    """The one that the labels were chosen for."""


class ConsentRecord(Struct):
    items: list[ConsentEvent]


@routes.add(
    "GET",
    "/v1/users/{userId}/preferences/effective",
    "users",
    "read",
    reply=EffectivePreferences,
    query={"locale": str},
    errors=(404,),
    for_users=True,
)
async def read_effective_preferences(services: Services, call: Call) -> EffectivePreferences:
    """Each category with its label, and the channels that it would be sent on now.

    A user who has no profile yet gets the defaults.
    """
    agents, user_id = services.agents, call["userId"]
    find = partial(agents.users.find_or_nobody, user_id=user_id)
    if (user := services.runtime.read(agents.users, hash_of(user_id), find)).erased:
        raise NotFound("no such user", "userId")
    default, asked = services.settings.delivery.default_locale, call.request.query.get("locale")
    locale = (asked and clean_locale(asked)) or user.locale or default
    served = {each.provider.channel for each in agents.provider_router.dispatchers.values()}
    channels = [c.name for c in all_channels() if c.name in served or not c.needs_provider]
    categories = effective.categories_of(
        user,
        agents.controls.categories(),
        agents.controls.opt_in,
        updates.usage(agents.dependencies),
        channels,
        (locale, default),
    )
    own = preferences.preferences_of(user)
    return EffectivePreferences(
        categories,
        {name: user.channels.get(name, True) for name in channels},
        own.quiet_hours,
        Muted() if own.muted is UNSET else own.muted,
        locale,
    )


@routes.add(
    "GET", "/v1/users/{userId}/consent", "users", "read", reply=ConsentRecord, errors=(404,)
)
async def read_consent(services: Services, call: Call) -> ConsentRecord:
    """A user's last 50 changes of consent, newest first. The archive has all of them."""
    return ConsentRecord(consent_log.latest(call["userId"], find_user(services, call)))
