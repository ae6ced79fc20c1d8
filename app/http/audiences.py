"""Who is in which audience."""

from functools import partial

from msgspec import Struct

from agents.audiences.members import audiences_of
from app.http.routes import Call, Routes, Services
from app.http.users import update_user
from schemas.ids import hash_of

routes = Routes()

_MEMBER = "/v1/audiences/{audience}/members/{userId}"


class Audiences(Struct):
    audiences: list[str]


@routes.add("PUT", _MEMBER, "users", status=204, errors=(409,))
async def subscribe(services: Services, call: Call) -> None:
    """Add a user to an audience. Neither has to exist yet."""
    await update_user(services, call, "subscribe", {"audience": call["audience"]})


@routes.add("DELETE", _MEMBER, "users", status=204, errors=(409,))
async def unsubscribe(services: Services, call: Call) -> None:
    """Take a user out of an audience."""
    await update_user(services, call, "unsubscribe", {"audience": call["audience"]})


@routes.add("GET", "/v1/users/{userId}/audiences", "users", "read", reply=Audiences)
async def read_audiences(services: Services, call: Call) -> Audiences:
    """The audiences that a user is in, besides `everyone`."""
    user_id = call["userId"]
    read = partial(audiences_of, user_id=user_id)
    return Audiences(services.runtime.read(services.agents.users, hash_of(user_id), read))
