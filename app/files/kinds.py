"""How a file holds engagement events or user updates. See `notifications` for requests."""

from app.files.messages import MessageKind
from schemas.engagement import Engagement, EngagementDecoder, record_key
from schemas.settings import Settings
from schemas.topics import ENGAGEMENT_EVENTS, USER_UPDATES
from schemas.users import UserUpdate, decode_update
from schemas.withdrawals import with_withdrawals_of

# What mailing lists, shops and address books call these columns, best first.
_USER_COLUMNS = {
    "email": ("Email Address", "Primary Email", "E-mail 1 - Value", "Contact Email"),
    "phone": (
        "SMS Phone Number",
        "Mobile Phone Number",
        "Mobile Phone",
        "Mobile Number",
        "Cell Phone",
        "Phone Number",
        "Phone 1 - Value",
        "Mobile",
        "Telephone",
    ),
    "token": ("Device Token", "Push Token"),
}


def engagement_kind(settings: Settings) -> MessageKind[Engagement]:
    event_types = settings.aggregation.event_types
    return MessageKind(
        struct=Engagement,
        decode=EngagementDecoder(event_types).decode,
        topic=lambda event: ENGAGEMENT_EVENTS,
        key=record_key,
        keywords={"event_type": frozenset(event_types)},
    )


def user_kind() -> MessageKind[UserUpdate]:
    """Rows of user updates. One row can hold a profile, a device and preferences together."""
    return MessageKind(
        struct=UserUpdate,
        decode=decode_update,
        topic=lambda update: USER_UPDATES,
        key=lambda update: update.user_id,
        defaults={"type": "profile"},
        aliases={column: name for name, columns in _USER_COLUMNS.items() for column in columns},
        salvage=with_withdrawals_of,
    )
