"""Attached files, in pieces that each fit in a Kafka record.

A key is the user's key, the file's digest and the piece's number. So a user's files can be erased
together, and a file that they are sent twice is held once.
"""

from schemas.attachments import ATTACHMENT_LIFE_MS, StoredFile
from schemas.stored import Stored
from tables.table import Table

PIECE_BYTES = 256 * 1024


class Piece(Stored):
    name: str
    """The file's, when it was last attached."""
    content: bytes


# Most files are compressed already.
ATTACHMENTS = Table("attachments", Piece, ATTACHMENT_LIFE_MS, compressed=False)


def piece_keys(user_key: bytes, file: StoredFile) -> dict[bytes, int]:
    """The key of each piece, in order, and where in the file it starts."""
    starts = range(0, file.size, PIECE_BYTES)
    return {user_key + file.digest + number.to_bytes(1): at for number, at in enumerate(starts)}
