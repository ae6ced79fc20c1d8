"""Marks a file's choices as such, for the record of consent."""

from dataclasses import replace

from agents.mapping.kinds import MessageKind
from agents.mapping.rows import Document
from schemas.users import UserUpdate


def from_file(kind: MessageKind[UserUpdate]) -> MessageKind[UserUpdate]:
    return replace(
        kind,
        complete=lambda row, *_: _marked(row),
        salvage=lambda error, row: kind.salvage(error, _marked(row)),
    )


def _marked(row: Document) -> Document:
    return row | {"via": "file"} if "categories" in row or "channels" in row else row
