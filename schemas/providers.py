"""The `providers.NAME` sections of the settings. `docs/providers.md` describes them."""

from typing import Annotated, ClassVar, Literal

from msgspec import Meta, Struct, field
from msgspec.structs import force_setattr

from schemas.content import ChannelName
from schemas.secret import Secret
from schemas.times import SECOND_MS, Duration

Line = Annotated[str, Meta(pattern=r"^[^\r\n]+\Z")]
Word = Annotated[str, Meta(pattern=r"^[A-Za-z0-9._-]+\Z")]
Url = Annotated[str, Meta(pattern=r"^https?://[^\s?#@]+\Z")]
Host = Annotated[str, Meta(pattern=r"^([\w.-]+|[0-9A-Fa-f]*:[0-9A-Fa-f.]*:[0-9A-Fa-f:.]*)\Z")]
Country = Annotated[str, Meta(pattern=r"^[A-Za-z]{2}\Z")]
TopicArn = Annotated[str, Meta(pattern=r"^arn:[a-z-]+:sns:[a-z0-9-]+:\d+:[\w-]+\Z")]


class CommonSettings(Struct, frozen=True, kw_only=True, tag_field="kind"):
    """Each kind of provider has a subclass, whose `tag` is the kind."""

    channel: ClassVar[ChannelName]

    base_url: Url | None = None
    rate_per_second: Annotated[float, Meta(gt=0)] | None = None
    timeout: Duration = Duration(10 * SECOND_MS)
    prices: dict[Country, Annotated[float, Meta(ge=0)]] = field(default_factory=dict)
    """By ISO 3166 code, in capitals."""

    def __post_init__(self) -> None:
        # A name that comes from an environment variable arrives in lower case.
        force_setattr(self, "prices", {code.upper(): cost for code, cost in self.prices.items()})

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)


class ApnsSettings(CommonSettings, frozen=True, kw_only=True, tag="apns"):
    channel: ClassVar[ChannelName] = "push"

    team_id: Word
    key_id: Word
    key_file: Line
    bundle_id: Word


class FcmSettings(CommonSettings, frozen=True, kw_only=True, tag="fcm"):
    channel: ClassVar[ChannelName] = "push"

    service_account_file: Line | None = None
    """Without it, Google's Application Default Credentials are used."""
    project_id: Annotated[str, Meta(pattern=r"^[A-Za-z0-9.:_-]+\Z")] | None = None
    """The Firebase project, if it is not that of the credentials."""


class TwilioSettings(CommonSettings, frozen=True, kw_only=True, tag="twilio"):
    channel: ClassVar[ChannelName] = "sms"

    account_sid: Word
    sender: Line
    """A number, a short code, a name, or the SID of a Messaging Service."""
    auth_token: Secret | None = None
    """Verifies webhooks, and authenticates calls unless there is an API key."""
    api_key_sid: Word | None = None
    api_key_secret: Secret | None = None
    webhook_secret: Secret | None = None
    """For accounts whose webhooks are signed with a shared key, and not the auth token."""


class SnsSettings(CommonSettings, frozen=True, kw_only=True, tag="sns"):
    channel: ClassVar[ChannelName] = "sms"

    region: Word
    sender: Line | None = None
    """An origination number or a sender id. Without one, AWS chooses."""
    topic_arn: TopicArn | None = None
    """Where two-way SMS publishes replies."""


class SesSettings(CommonSettings, frozen=True, kw_only=True, tag="ses"):
    channel: ClassVar[ChannelName] = "email"

    region: Word
    sender: Line
    configuration_set: Word | None = None
    topic_arn: TopicArn | None = None


class SmtpSettings(CommonSettings, frozen=True, kw_only=True, tag="smtp"):
    channel: ClassVar[ChannelName] = "email"

    host: Host
    sender: Line
    port: Annotated[int, Meta(ge=1, le=65535)] | None = None
    """Left out, it follows `tls`: 587, 465 or 25."""
    tls: Literal["starttls", "implicit", "none"] = "starttls"
    ca_file: Line | None = None
    username: Line | None = None
    password: Secret | None = None
    connections: Annotated[int, Meta(ge=1)] = 10
    # Servers scan a message before they answer, and giving up then leaves it in doubt.
    timeout: Duration = Duration(60 * SECOND_MS)


class SendgridSettings(CommonSettings, frozen=True, kw_only=True, tag="sendgrid"):
    channel: ClassVar[ChannelName] = "email"

    api_key: Secret
    sender: Line
    webhook_key: Line | None = None
    """The public key that verifies its event webhook."""


class PostmarkSettings(CommonSettings, frozen=True, kw_only=True, tag="postmark"):
    channel: ClassVar[ChannelName] = "email"

    server_token: Secret
    sender: Line
    stream: Word = "outbound"
    marketing_stream: Word = "broadcast"
    webhook_secret: Secret | None = None
    """The password of its webhooks' basic authentication."""


class EndpointSettings(CommonSettings, frozen=True, kw_only=True):
    """For a provider that calls each user's own URL."""

    allow_private: bool = False
    """Whether that may lead to a private, loopback or link-local address."""


class WebhookSettings(EndpointSettings, frozen=True, kw_only=True, tag="webhook"):
    channel: ClassVar[ChannelName] = "webhook"

    timeout: Duration = Duration(15 * SECOND_MS)  # The least that Standard Webhooks advises.


class SlackSettings(EndpointSettings, frozen=True, kw_only=True, tag="slack"):
    channel: ClassVar[ChannelName] = "chat"


class TeamsSettings(EndpointSettings, frozen=True, kw_only=True, tag="teams"):
    channel: ClassVar[ChannelName] = "chat"


class WebpushSettings(EndpointSettings, frozen=True, kw_only=True, tag="webpush"):
    channel: ClassVar[ChannelName] = "push"

    subject: Annotated[str, Meta(pattern=r"^(mailto:|https://)\S+\Z")]
    """Where a push service can reach you."""
    private_key: Secret | None = None
    """The VAPID key, in base64url."""
    key_file: Line | None = None
    """In place of `private_key`, a PEM file."""
