"""Where an archive lives. Names are relative to it, with slashes."""

import re
from pathlib import Path
from typing import Protocol

from app.archive.folder import Folder
from schemas.errors import BelfryError


class Destination(Protocol):
    """Every call raises `Unavailable` if the storage fails. What a call stored survives a crash."""

    def names(self, directory: str) -> list[str]:
        """The last parts of the names of the files and directories directly inside."""

    def read(self, name: str) -> bytes | None: ...

    def write(self, name: str, content: bytes) -> None:
        """A crash may leave it half written."""

    def create(self, name: str, content: bytes, draft: str) -> None:
        """Store it whole, unless the name is taken. A file may be left at `draft`."""

    def move(self, name: str, to: str) -> None:
        """It appears whole. Nothing happens if it has already gone."""

    def delete(self, name: str) -> None: ...


def open_destination(location: str, folder: str = "") -> Destination:
    if on_s3 := re.fullmatch(r"s3://([^/]+)/*(.*?)/*", location, re.IGNORECASE):
        from app.archive.bucket import Bucket

        return Bucket(on_s3[1], f"{on_s3[2]}/{folder}".strip("/"))
    if not location.strip() or re.match(r"\w{2,}:/", location):
        raise BelfryError("The destination must be a directory, or s3://BUCKET/PREFIX.")
    return Folder(Path(location).expanduser() / folder)
