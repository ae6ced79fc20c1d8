"""Reads text as a file of messages."""

import io
import json
from typing import NamedTuple

from agents.mapping.kinds import engagement_kind
from app.files.messages import read_messages
from app.files.options import FileOptions
from app.files.source import BadRow, Source
from schemas.settings import Settings

HEADER = "event_id,event_type,actor_id,target_user_id,entity_type,entity_id,timestamp"


def like(number=1, **changes):
    return {
        "event_id": f"e{number}",
        "event_type": "like",
        "actor_id": f"u{number}",
        "target_user_id": "owner",
        "entity_type": "post",
        "entity_id": "7",
        "timestamp": "2024-03-14T09:30:00Z",
    } | changes


def as_row(event):
    return ",".join(map(str, event.values()))


def as_csv(*events):
    return "\n".join([",".join(events[0]), *map(as_row, events)]) + "\n"


def as_lines(*events):
    return "".join(json.dumps(event) + "\n" for event in events)


class Read(NamedTuple):
    messages: list[dict]
    bad: list[str]
    notes: list[str]


def read(content, maps=(), sets=(), day_first=None, kind=None):
    source = Source(io.BytesIO(content.encode() if isinstance(content, str) else content))
    options = FileOptions("-", tuple(maps), tuple(sets), day_first)
    found = Read([], [], [])
    kind = kind or engagement_kind(Settings())
    for result in read_messages(source, kind, options, found.notes.append):
        if isinstance(result, BadRow):
            found.bad.append(str(result))
        else:
            found.messages.append(json.loads(result[1]))
    return found
