"""Stores a request's attachments once, and reads them back for each call to a provider."""

import weakref
from collections.abc import Sequence
from hashlib import blake2b

from agents.channels import get_channel
from agents.providers.base import File
from agents.routing.admission_rules import Refusal
from agents.templates import CompiledTemplate
from agents.unit_of_work import UnitOfWork
from schemas.attachments import MAX_SCHEDULE_MS, StoredFile
from schemas.deliveries import Delivery
from schemas.errors import Invalid, Unavailable
from schemas.requests import Request
from schemas.times import Duration, epoch_ms
from tables.attachments import ATTACHMENTS, PIECE_BYTES, Piece, piece_keys
from tables.notifications import PendingNotification

# A provider makes about three more copies of each while it calls.
MAX_BYTES_IN_MEMORY = 64 << 20


class _Files(list[File]):
    """Counts towards `bytes_in_memory` for as long as a message holds it."""

    bytes_in_memory = 0

    def __init__(self, size: int) -> None:
        self._count(size)
        weakref.finalize(self, self._count, -size)

    @classmethod
    def _count(cls, size: int) -> None:
        cls.bytes_in_memory += size


def refusal(uow: UnitOfWork, request: Request, template: CompiledTemplate) -> Refusal | None:
    """Why a request that has attachments cannot be admitted."""
    channels = map(get_channel, request.channels or template.channels_with_content)
    if not any(each.takes_attachments for each in channels):
        return Refusal("invalid_request", Invalid("can only go by email", "attachments"))
    if request.schedule_at and epoch_ms(request.schedule_at) > uow.now_ms + MAX_SCHEDULE_MS:
        problem = f"can be at most {Duration(MAX_SCHEDULE_MS)} away, with attachments"
        return Refusal("invalid_request", Invalid(problem, "scheduleAt"))
    if not uow.batch.has(ATTACHMENTS):
        return Refusal("attachments_waiting", Unavailable("Attachments are being restored"))
    return None


def store(uow: UnitOfWork, pending: PendingNotification, request: Request) -> None:
    """Move them from the request to their table."""
    for each in request.attachments or ():
        content = each.decoded()
        digest = blake2b(content, digest_size=16).digest()
        file = StoredFile(digest, len(content), each.name, each.content_type or "")
        for key, at in piece_keys(uow.user_key(request.user_id), file).items():
            uow.batch.put(ATTACHMENTS, key, Piece(each.name, content[at : at + PIECE_BYTES]))
        pending.attachments += (file,)
    request.attachments = None


def can_load(uow: UnitOfWork) -> bool:
    return uow.batch.has(ATTACHMENTS) and _Files.bytes_in_memory < MAX_BYTES_IN_MEMORY


def load(uow: UnitOfWork, delivery: Delivery) -> Sequence[File] | None:
    """None if one has expired."""
    files = _Files(sum(each.size for each in delivery.attachments))
    for each in delivery.attachments:
        keys = piece_keys(uow.user_key(delivery.about.user_id), each)
        if len(pieces := uow.batch.load(ATTACHMENTS, keys)) < len(keys):
            return None
        content = b"".join(pieces[key].content for key in keys)
        files.append(File(each.name, each.content_type, content))
    return files


def names_of(uow: UnitOfWork, user_id: str) -> list[str]:
    """The name of each file that is held for a user."""
    pieces = uow.batch.scan(ATTACHMENTS, uow.user_key(user_id))
    return sorted(piece.name for key, piece in pieces if key[-1] == 0)


def erase(uow: UnitOfWork, user_id: str) -> None:
    while keys := uow.batch.keys(ATTACHMENTS, uow.user_key(user_id), 64):
        for key in keys:
            uow.batch.delete(ATTACHMENTS, key)
