"""`belfry up --templates DIR`: keeps the deployment's documents the same as a folder's."""

import asyncio
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from agents.documents import KINDS, Document, Kind, deletion_records
from app.http.controls import publish_here
from app.http.documents import check_unused
from app.http.routes import Services
from app.templates.files import Folder, document_files, load_documents, read_folder
from schemas.errors import BelfryError, Conflict

_POLL_S = 0.3


class TemplateFolder:
    """Each broken file is a `document_fault` in the worker's `Faults` until it is mended."""

    def __init__(self, path: Path) -> None:
        self._path = path
        load_documents(path)  # A fault here is reported before Kafka starts.
        self._stamps: object = None
        self._pushed: dict[tuple[Kind[Any], str], Path] = {}
        self._faults: dict[Path, str] = {}

    async def push(self, services: Services) -> list[str]:
        """Publish what has changed, and delete what has gone. Says what it did."""
        stamps, controls = self._look(), services.agents.controls
        providers = services.agents.provider_router.dispatchers
        folder = await asyncio.to_thread(
            read_folder, self._path, controls.document_ids(), providers
        )
        changed: list[Document] = []
        for file, document in folder.documents.items():
            self._pushed[document.kind, document.id] = file
            if controls.documents[document.kind].current.get(document.id) != document.version:
                changed.append(document)
        if changed:
            await publish_here(services, [each for one in changed for each in one.records()])
        news = [f"Reloaded {each.label}, now version {each.version}" for each in changed]
        news += await self._delete_missing(services, folder)
        self._report(services, folder.faults)
        self._stamps = stamps
        return news

    async def watch(self, services: Services) -> None:
        seen = self._stamps
        while True:
            await asyncio.sleep(_POLL_S)
            # Only once it has stood still, since an editor may save by removing the file first.
            before, seen = seen, self._look()
            if seen == before != self._stamps:
                with suppress(BelfryError):  # Kafka is away. The next round tries again.
                    for line in await self.push(services):
                        click.echo(line)

    async def _delete_missing(self, services: Services, folder: Folder) -> list[str]:
        """A broken file still stands for its document, and an unreadable folder for them all."""
        present = {(each.kind, each.id) for each in folder.documents.values()}
        news = []
        for kind, document_id in sorted(self._pushed, key=lambda key: -KINDS.index(key[0])):
            file = self._pushed[kind, document_id]
            if (kind, document_id) in present or folder.faults.keys() & {file, *file.parents}:
                continue
            try:
                check_unused(services, kind, document_id)
            except Conflict as error:
                folder.faults[file] = f"{file}:1: has gone. {error}"
                continue
            await publish_here(services, deletion_records(kind, document_id))
            del self._pushed[kind, document_id]
            news.append(f"Deleted the {kind.name} {document_id}")
        return news

    def _report(self, services: Services, faults: dict[Path, str]) -> None:
        shown = services.agents.group.faults
        for file in self._faults.keys() - faults.keys():
            shown.clear("document_fault", str(file))
        for file, text in faults.items() - self._faults.items():
            shown.report("document_fault", str(file), f"{text}\nAny earlier version stays in use.")
        self._faults = faults

    def _look(self) -> object:
        """Something that differs whenever a file does."""
        try:
            return {
                file: _stamp(file) for kind in KINDS for file in document_files(self._path, kind)
            }
        except BelfryError as error:
            return str(error)


def _stamp(file: Path) -> tuple[int, int] | None:
    try:
        stat = file.stat()
    except OSError:  # A dangling link.
        return None
    return stat.st_ctime_ns, stat.st_size
