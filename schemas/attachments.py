"""Files that a request attaches to its mail."""

import binascii
import re
from base64 import b64decode
from mimetypes import MimeTypes
from typing import Annotated

from msgspec import Meta, Struct

from schemas.errors import Invalid, TooLarge
from schemas.stored import Part
from schemas.times import DAY_MS

MAX_ATTACHMENTS = 10
MAX_ATTACHED_BYTES = 5 << 20
"""Of one request's files together. In base64, that fits in the body of an HTTP request."""
ATTACHMENT_LIFE_MS = 14 * DAY_MS
MAX_SCHEDULE_MS = 7 * DAY_MS
"""How far ahead they may be scheduled. The rest of their life is for waits, retries and replay."""

_UNSAFE_NAME = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069/\\\\]")
_CONTENT_TYPE = re.compile(
    r"[\w.+-]{1,100}/[\w.+-]{1,100}(; ?[\w-]+=([\w.+-]+|\"[\w .+-]+\")){0,4}", re.ASCII
)
_guess_type = MimeTypes().guess_file_type  # Python's own table, so that every worker agrees.


class Attachment(Struct, gc=False, omit_defaults=True, rename="camel"):
    name: Annotated[str, Meta(min_length=1, max_length=255)]
    content: str
    """In base64."""
    content_type: Annotated[str, Meta(max_length=255)] | None = None
    """By default, it follows from the name."""

    def __repr__(self) -> str:
        return "Attachment(***)"

    def decoded(self) -> bytes:
        """Many encoders break their lines. Raises `ValueError`."""
        return b64decode(self.content.encode().translate(None, b" \r\n"), validate=True)


class StoredFile(Part):
    """Stands for an attachment wherever its message goes. `tables/attachments.py` has the bytes."""

    digest: bytes
    size: int
    name: str
    content_type: str


def clean_attachments(attachments: list[Attachment]) -> None:
    """Check them, and give each its type. No error quotes a name or any content."""
    total = 0
    for index, each in enumerate(attachments):
        field = f"attachments[{index}]"
        if _UNSAFE_NAME.search(each.name) or not each.name.strip(" ."):
            raise Invalid(
                "must be a file's name, with no slash or control character", f"{field}.name"
            )
        kind = (each.content_type or _guess_type(each.name)[0] or "").strip()
        if kind and not _CONTENT_TYPE.fullmatch(kind):
            raise Invalid("must be a media type, such as application/pdf", f"{field}.contentType")
        # Readers would look for parts inside these, and may not find them in base64.
        is_opaque = not kind or kind.lower().startswith(("multipart/", "message/"))
        each.content_type = "application/octet-stream" if is_opaque else kind
        try:
            total += (size := len(each.decoded()))
        except binascii.Error:
            raise Invalid("is not base64", f"{field}.content") from None
        if not size:
            raise Invalid("is empty", f"{field}.content")
    if total > MAX_ATTACHED_BYTES:
        raise TooLarge(
            f"{total:,} bytes is over the limit of {MAX_ATTACHED_BYTES:,}", "attachments"
        )
