"""The `sources.NAME` and `schema_registry` sections of the settings."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from schemas.providers import Url
from schemas.secret import Secret

Format = Literal["json", "cloudevents", "connect", "registry"]


class SourceSettings(Struct, frozen=True):
    topic: Annotated[str, Meta(pattern=r"^[A-Za-z0-9._-]+\Z", max_length=249)]
    """The topic's whole name. Belfry never creates or changes it."""
    into: Literal["engagement", "notifications", "users"]
    """What its records become."""
    format: Format = "json"
    """`registry` is Avro, Protobuf or JSON Schema, through `schema_registry`."""
    start: Literal["latest", "earliest"] | None = None
    """Where to begin, the first time that this topic is read. By default `earliest` for `users`,
    so that no opt-out is missed, and else `latest`."""
    map: dict[str, Any] = field(default_factory=dict)
    """By field, the path of its value in a record."""
    set: dict[str, Any] = field(default_factory=dict)
    """By field, the value for every record."""
    where: dict[str, Any] = field(default_factory=dict)
    """By path, the value that a record must have, or a list of them. Others are passed over."""
    on_delete: dict[str, Any] | None = None
    """The fields to set for a deleted row. With `{}`, deletes are passed over."""
    snapshots: bool | None = None
    """Whether to take the rows of Debezium's snapshots. By default, only into `users`."""

    @property
    def starts_at_end(self) -> bool:
        return self.start == "latest" if self.start else self.into != "users"


class RegistrySettings(Struct, frozen=True):
    url: Url | None = None
    """A registry with Confluent's API."""
    username: str | None = None
    """For basic authentication."""
    password: Secret | None = None
    """For basic authentication."""
    token: Secret | None = None
    """A bearer token, in place of those."""
    ca_file: str | None = None
    """The certificates to trust. By default, the system's."""
