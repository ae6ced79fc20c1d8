"""What `belfry publish` does, for any type of message."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import click
import msgspec

from agents.mapping.kinds import MessageKind
from app.exports import framing
from app.files.options import FileOptions
from app.files.reading import Reading, progress_on_stderr
from app.files.sending import Messages, Sender, open_sender
from app.files.source import Source, Unreadable, open_source
from app.words import counted
from schemas.errors import BelfryError
from schemas.settings import Settings

MESSAGES_PREVIEWED = 5


def publish_file[T: msgspec.Struct](
    settings: Settings,
    kind: MessageKind[T],
    file: FileOptions,
    *,
    dry_run: bool,
    dataset: framing.Dataset[Any] | None = None,
    is_partial: bool = False,
    send: Callable[[T, Messages], None] | None = None,
) -> None:
    """`dataset` is what the file holds if it is an export. `send` replaces the kind's own topic."""
    with open_source(file.name) as source:
        if dataset and _is_export(source, dataset.name, file):
            restore(settings, dataset, source, dry_run=dry_run, is_partial=is_partial)
        elif dry_run:
            _preview(source, kind, file)
        else:
            with _sending(settings) as sender, progress_on_stderr() as progress:
                source.before_wait = sender.flush
                reading = Reading(source, kind, file, progress)
                try:
                    for message, raw in reading:
                        if send:
                            send(message, sender)
                        else:
                            sender.add(kind.topic(message), kind.key(message), raw)
                except Unreadable:
                    sender.flush()  # The rows before the fault are good.
                    raise
            reading.fail_if_any_bad()


def restore(
    settings: Settings,
    dataset: framing.Dataset[Any],
    source: Source,
    *,
    dry_run: bool,
    is_partial: bool = False,
) -> None:
    with nullcontext() if dry_run else _sending(settings) as sender:
        count = framing.restore(dataset, source, sender, is_partial=is_partial)
    click.echo(f"{'Dry run: would restore' if dry_run else 'Restored'} {counted(count, 'record')}.")


def _is_export(source: Source, name: str, file: FileOptions) -> bool:
    found = framing.dataset_in(source)
    if found and found != name:
        raise Unreadable(f"This is an export of {found}. Use `belfry publish {found}`.")
    if found and (file.maps or file.sets):
        raise Unreadable("An export is restored as it is. Leave out --map and --set.")
    # An export of nothing is an empty file. For users, that is more likely a mistake.
    return bool(found) or (name != "users" and not any(source.peek()))


@contextmanager
def _sending(settings: Settings) -> Iterator[Sender]:
    """At its end it says how much Kafka has taken, also after a fault."""
    with open_sender(settings) as sender:
        try:
            yield sender
            sender.flush()
        except BelfryError as error:
            if done := sum(sender.acknowledged.values()):
                so_far = f"Kafka had acknowledged {counted(done, 'message')} by then."
                raise BelfryError(f"{error}\n{so_far}") from None
            raise
    for topic, count in sender.acknowledged.items():
        to = f" to {topic.name_in(settings)}" if topic.public else ""
        click.echo(f"Published {counted(count, 'message')}{to}.")
    if not sender.acknowledged:
        click.echo("Published 0 messages.")


def _preview[T: msgspec.Struct](source: Source, kind: MessageKind[T], file: FileOptions) -> None:
    with progress_on_stderr() as progress:
        reading = Reading(source, kind, file, progress)
        first = [raw for _, raw in reading if reading.good <= MESSAGES_PREVIEWED]
    for raw in first:
        click.echo(raw)
    click.echo(f"Dry run: {counted(reading.good, 'message')} would be published.")
    reading.fail_if_any_bad()
