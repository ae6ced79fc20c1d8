"""What `belfry publish` does, for any type of message."""

import click
import msgspec

from agents.mapping.kinds import MessageKind
from app.files.options import FileOptions
from app.files.reading import Reading, progress_on_stderr
from app.files.sending import open_sender
from app.files.source import Unreadable, open_source
from app.words import counted
from schemas.errors import BelfryError
from schemas.settings import Settings

MESSAGES_PREVIEWED = 5


def publish_file[T: msgspec.Struct](
    settings: Settings, kind: MessageKind[T], file: FileOptions
) -> None:
    with open_source(file.name) as source, open_sender(settings) as sender:
        source.before_wait = sender.flush
        try:
            with progress_on_stderr() as progress:
                reading = Reading(source, kind, file, progress)
                try:
                    for message, raw in reading:
                        sender.add(kind.topic(message), kind.key(message), raw)
                except Unreadable:
                    sender.flush()  # The rows before the fault are good.
                    raise
                sender.flush()
        except BelfryError as error:
            if done := sum(sender.acknowledged.values()):
                so_far = f"Kafka had acknowledged {counted(done, 'message')} by then."
                raise BelfryError(f"{error}\n{so_far}") from None
            raise
    for topic, count in sender.acknowledged.items():
        click.echo(f"Published {counted(count, 'message')} to {topic.name_in(settings)}.")
    if not reading.good:
        click.echo("Published 0 messages.")
    reading.fail_if_any_bad()


def preview_file[T: msgspec.Struct](kind: MessageKind[T], file: FileOptions) -> None:
    with open_source(file.name) as source, progress_on_stderr() as progress:
        reading = Reading(source, kind, file, progress)
        first = [raw for _, raw in reading if reading.good <= MESSAGES_PREVIEWED]
    for raw in first:
        click.echo(raw)
    click.echo(f"Dry run: {counted(reading.good, 'message')} would be published.")
    reading.fail_if_any_bad()
