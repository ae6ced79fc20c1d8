"""The settings file. `app.settings` loads it; `docs/settings.md` is made from it."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field
from msgspec.structs import force_setattr

from schemas.content import ChannelName
from schemas.providers import CommonSettings, Country, Url, Word
from schemas.secret import Secret
from schemas.sources import RegistrySettings, SourceSettings
from schemas.times import DAY_MS, MINUTE_MS, SECOND_MS, Duration

Positive = Annotated[int, Meta(ge=1)]
TopicName = Annotated[str, Meta(pattern=r"^[A-Za-z0-9._-]*$", max_length=100)]
Hours = Annotated[str, Meta(pattern=r"^([01]\d|2[0-3]):[0-5]\d-(([01]\d|2[0-3]):[0-5]\d|24:00)$")]
Scope = Literal["send", "users", "read", "admin"]
Repeat = Literal["ignore", "notify"]


class KafkaSettings(Struct, frozen=True):
    bootstrap: str = "127.0.0.1:9092"
    """The brokers, separated by commas. `up` and `broker` listen here."""
    group: Annotated[str, Meta(pattern=r"^[A-Za-z0-9._-]+$", max_length=100)] = "belfry"
    """The consumer group. It also prefixes the internal topics."""
    partitions: Annotated[int, Meta(ge=1, le=4096)] | None = None
    """For the topics that Belfry creates. `up` uses 4. `worker` reads it from its existing
    topics, and needs it only on the first run."""
    replication_factor: Positive | None = None
    """For the topics that Belfry creates. By default 3, or as many as the cluster has brokers."""
    min_insync_replicas: Positive | None = None
    """For the topics that Belfry creates. By default 2, with three replicas or more."""
    standby_replicas: Annotated[int, Meta(ge=0)] = 1
    """How many other workers keep a warm copy of each partition's state."""
    instance_id: str | None = None
    """A fixed name for this worker, so that a quick restart moves no partition."""
    session_timeout: Duration = Duration(6 * SECOND_MS)
    """How long a worker may be silent before its partitions move."""
    security_protocol: Literal["plaintext", "ssl", "sasl_plaintext", "sasl_ssl"] | None = None
    """By default `sasl_ssl` with a login, `ssl` with a certificate, and else `plaintext`."""
    sasl_mechanism: Literal[
        "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM"
    ] = "PLAIN"
    """How to log in."""
    username: str | None = None
    """For SASL."""
    password: Secret | None = None
    """For SASL."""
    oauth_token_url: Url | None = None
    """For `OAUTHBEARER`: where to get tokens, by the client credentials grant."""
    oauth_client_id: str | None = None
    """For `OAUTHBEARER`."""
    oauth_client_secret: Secret | None = None
    """For `OAUTHBEARER`."""
    oauth_scope: str | None = None
    """The scopes to ask for, with spaces between."""
    oauth_audience: str | None = None
    """The audience to ask for, if the server wants one."""
    oauth_extensions: dict[Word, Annotated[str, Meta(pattern=r"^[ -~]+\Z")]] = field(
        default_factory=dict
    )
    """SASL extensions to send to the broker with each token."""
    aws_region: Word | None = None
    """For `AWS_MSK_IAM`: the cluster's region."""
    ca_file: str | None = None
    """The certificates to trust. By default, the system's."""
    cert_file: str | None = None
    """This client's certificate, for mutual TLS."""
    key_file: str | None = None
    """The key of `cert_file`, with no passphrase."""


class TopicSettings(Struct, frozen=True):
    prefix: TopicName = ""
    """Goes before each default name."""
    engagement_events: TopicName = ""
    """Replaces the name `engagement-events`."""
    aggregated_notifications: TopicName = ""
    """Replaces the name `aggregated-notifications`."""
    notifications_transactional: TopicName = ""
    """Replaces the name `notifications-transactional`."""
    notifications_marketing: TopicName = ""
    """Replaces the name `notifications-marketing`."""
    user_updates: TopicName = ""
    """Replaces the name `user-updates`."""
    notification_status: TopicName = ""
    """Replaces the name `notification-status`."""
    dead_letters: TopicName = ""
    """Replaces the name `dead-letters`."""
    consent_events: TopicName = ""
    """Replaces the name `consent-events`."""


class HttpSettings(Struct, frozen=True):
    host: str = "127.0.0.1"
    """The address to listen on."""
    port: Annotated[int, Meta(ge=1, le=65535)] = 8080
    """The port to listen on."""
    advertised_url: Url | None = None
    """Where other workers reach this one. By default, its host and port."""
    public_url: Url | None = None
    """Where the internet reaches Belfry, for unsubscribe links and webhooks."""
    cors_origins: frozenset[str] = frozenset()
    """The sites whose pages may call with a user's token, as in `https://example.com`, or `*`."""
    secret: Secret | None = None
    """Signs user tokens and unsubscribe links, and has at least 16 characters. By default, Belfry
    makes one and keeps it in Kafka."""
    previous_secrets: tuple[Secret, ...] = ()
    """Sign nothing, but what they signed is accepted. `generated` stands for Belfry's own."""
    idle_timeout: Duration = Duration(75 * SECOND_MS)
    """Closes a connection that is idle, or whose headers are unfinished. Keep it above your load
    balancer's."""
    body_timeout: Duration = Duration(20 * SECOND_MS)
    """How long a request's body may take to arrive."""


class Caller(Struct, frozen=True):
    key: Secret
    """What the caller sends as `Authorization: Bearer KEY`."""
    scopes: frozenset[Scope]
    """What it may do. `admin` includes the others."""
    rate_per_second: Annotated[float, Meta(ge=1, le=1e9)] | None = None
    """How many notifications it may submit a second, over all workers."""
    previous_keys: tuple[Secret, ...] = ()
    """Accepted as well as `key`, while it is being changed."""
    templates: tuple[str, ...] | None = None
    """The templates that it may send, as patterns such as `order_*`. By default, all."""


class EventTypeSettings(Struct, frozen=True):
    """What is left out comes from the `aggregation` section, or from the built-in type."""

    window: Duration | None = None
    """Replaces `aggregation.window`."""
    thresholds: frozenset[Positive] | None = None
    """Replaces `aggregation.thresholds`."""
    alerts_per_window: Positive | None = None
    """Replaces `aggregation.alerts_per_window`."""
    template: str = "engagement_aggregated"
    """Writes this type's notifications."""
    repeat: Repeat | None = None
    """Whether someone who is already counted can alert again. By default `notify` for comments
    and mentions, and else `ignore`."""


class AggregationSettings(Struct, frozen=True):
    window: Duration = Duration(15 * MINUTE_MS)
    """How long later events are gathered into one update."""
    thresholds: frozenset[Positive] = frozenset({10, 50, 100, 500})
    """The counts of people that send an update at once."""
    alerts_per_window: Positive = 10
    """How many pushes of one type may alert a user in a window. The rest become one rollup."""
    life: Duration = Duration(7 * DAY_MS)
    """How long a group counts, from its first event."""
    types: dict[str, EventTypeSettings] = field(default_factory=dict)

    @property
    def event_types(self) -> list[str]:
        return list(BUILT_IN_TYPES | self.types)


BUILT_IN_TYPES: dict[str, Repeat] = {
    "like": "ignore",
    "share": "ignore",
    "follow": "ignore",
    "comment": "notify",
    "mention": "notify",
}


class DeliverySettings(Struct, frozen=True):
    enabled: bool = True
    """With `false`, Belfry only aggregates."""
    deadline: Duration = Duration(DAY_MS)
    """How long a message with no TTL is retried."""
    max_attempts: Positive | None = None
    """The most calls to a provider for one delivery. By default, only the deadline ends them."""
    default_locale: str = "en"
    """For users who have none."""
    default_timezone: str = "UTC"
    """For users who have none, as an IANA name."""
    digest_at: Annotated[str, Meta(pattern=r"^([01]\d|2[0-3]):[0-5]\d$")] = "08:00"
    """When daily and weekly digests go, in each user's zone. The week's goes on Monday."""
    inbox_rows: Annotated[int, Meta(ge=1, le=5000)] = 200
    """How many rows an inbox keeps."""
    sms_hours: dict[Country, Hours] = field(default_factory=dict)
    """By country, the local hours when marketing SMS may go, as in `FR = "08:00-20:00"`."""
    allow: tuple[str, ...] | None = None
    """For staging, the only recipients that providers are called for, as patterns such as
    `*@example.com`, `+1202555*` and `user:qa-*`. By default, everyone."""

    def __post_init__(self) -> None:
        force_setattr(self, "sms_hours", {c.upper(): hours for c, hours in self.sms_hours.items()})


class ChannelSettings(Struct, frozen=True):
    providers: tuple[str, ...] | None = None
    """The names of its providers, in failover order."""
    marketing_per_day: Annotated[int, Meta(ge=0, le=1000)] = 3
    """The most marketing messages that one user gets on it in a day."""
    countries: frozenset[Country] | None = None
    """For `sms`, the only countries that it may go to, as in `US`. By default, all."""


class LogSettings(Struct, frozen=True):
    level: Literal["debug", "info", "warning", "error"] = "info"
    """The least severe kind to log."""
    format: Literal["json", "text"] | None = None
    """By default, text on a terminal and JSON elsewhere."""


class Settings(Struct, frozen=True):
    data_dir: str = ".belfry"
    """Holds this worker's state, and the embedded Kafka's data."""
    kafka: KafkaSettings = KafkaSettings()
    topics: TopicSettings = TopicSettings()
    http: HttpSettings = HttpSettings()
    callers: dict[str, Caller] = field(default_factory=dict)
    aggregation: AggregationSettings = field(default_factory=AggregationSettings)
    delivery: DeliverySettings = field(default_factory=DeliverySettings)
    channels: dict[ChannelName, ChannelSettings] = field(default_factory=dict)
    providers: dict[Word, CommonSettings] = field(default_factory=dict)
    sources: dict[Word, SourceSettings] = field(default_factory=dict)
    schema_registry: RegistrySettings = RegistrySettings()
    log: LogSettings = LogSettings()
