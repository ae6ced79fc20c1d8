"""The agents that a worker runs, and how they depend on each other.

    A like    engagement-events → Aggregate → aggregated-notifications → Social
              → an inbox row, and push-social → Sender
    A code    notifications-transactional, or POST /v1/notifications → Router
              → Sender, in the same commit, or in a burst by way of sms-transactional
    Then      Sender → a provider → delivery-receipts → Receipts, which ends it or sets a retry
    Audience  Router or Aggregate → fan-out, on every partition → Audiences → each member's own
    A user    user-updates → Users → address-changes → Addresses → address-news → AddressUpdates
              Users → erasures → ErasureSweeper
    A source  another team's topic → Source → Aggregate, Router or Users

Each step of a message is reported on notification-status. What fails goes to dead-letters, by way
of HeldLetters if Kafka refuses it, and comes back through Replays.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import TYPE_CHECKING, Any, get_args

from agents.aggregation.agent import Aggregate
from agents.audiences.agent import Audiences
from agents.channels import channels_with_senders, provider_channels
from agents.controls import Controls
from agents.delivery.calls import CallRunner
from agents.delivery.dispatcher import ProviderDispatcher
from agents.delivery.held_letters import HeldLetters
from agents.delivery.provider_router import ProviderRouter
from agents.delivery.receipts import Receipts
from agents.delivery.replay import Replays
from agents.delivery.sender import Sender
from agents.guards import Guards
from agents.inbox.marks import InboxMarks
from agents.providers.base import Provider
from agents.routing.agent import Router
from agents.routing.quotas import Quotas
from agents.routing.social import Social
from agents.routing.steps import note_read
from agents.runtime.agent import Agent
from agents.runtime.faults import Faults
from agents.runtime.group_view import GroupView
from agents.runtime.open_files import files_for_providers
from agents.sources.agent import sources_of
from agents.status.metrics import Metrics
from agents.unit_of_work import Dependencies
from agents.users.addresses import Addresses
from agents.users.agent import AddressUpdates, Users
from agents.users.erasure_sweeper import ErasureSweeper
from schemas.content import Priority
from schemas.providers import CommonSettings
from schemas.settings import Settings
from schemas.topics import ADDRESS_CHANGES, ADDRESS_NEWS, USER_UPDATES, repartition_topic_of

if TYPE_CHECKING:  # Commands that run no worker need not load Faust.
    from faust import App, ChannelT, StreamT

    from agents.runtime.scheduler import Slice
    from agents.tracing import Tracer

# The topics that an opt-out passes through, in order. Bulk work waits until they have been read.
_CONSENT_TOPICS = (USER_UPDATES, repartition_topic_of(USER_UPDATES), ADDRESS_CHANGES, ADDRESS_NEWS)


class Topology:
    def __init__(
        self,
        settings: Settings,
        providers: Mapping[str, Provider],
        runner: CallRunner,
        public_url: str,
        on_erased: Sequence[Callable[[str], None]] = (),
        tracer: Tracer | None = None,
    ) -> None:
        """Each of `on_erased` drops what it holds in memory of a user who has been erased."""
        faults = Faults()
        self.controls = controls = Controls(settings.http, faults)
        watched = _CONSENT_TOPICS if settings.delivery.enabled else ()
        self.group = group = GroupView(controls, faults, watched)
        self.metrics = Metrics()
        dispatchers = (
            ProviderDispatcher(
                name,
                provider,
                settings.providers.get(name, CommonSettings()),
                runner,
                group,
                controls.pauses_provider,
                max(1, files_for_providers() // len(providers)),
            )
            for name, provider in providers.items()
        )
        self.provider_router = ProviderRouter(dispatchers, settings.channels, runner)
        self.dependencies = dependencies = Dependencies(
            settings,
            controls,
            group,
            self.provider_router,
            Quotas(settings.callers),
            Guards(settings),
            self.metrics,
            public_url,
            tracer=tracer,
        )

        self.aggregate = Aggregate(
            settings.aggregation,
            controls,
            self.metrics,
            settings.delivery.deadline,
            has_audiences=settings.delivery.enabled,
        )
        self.users = Users(dependencies)
        self.addresses = Addresses()
        self.receipts = Receipts(dependencies)
        # After a takeover or a lag, bulk work must see each outcome and opt-out before it acts.
        bulk_waits_for = (self.receipts,)
        self.route = Router(dependencies, "transactional")
        self.marketing_route = Router(dependencies, "marketing", bulk_waits_for)
        self.inbox_marks = InboxMarks(dependencies, on_read=[note_read])
        routers: dict[Priority | None, Router] = {
            "transactional": self.route,
            "marketing": self.marketing_route,
        }
        configured = {*settings.channels, *(each.channel for each in providers.values())}
        configured |= {each.channel for each in settings.providers.values()}
        senders: list[Sender] = []
        self.unconfigured: list[Sender] = []
        """These run only if their topics exist, to end what was queued under earlier settings."""
        for channel, each in product(provider_channels(), get_args(Priority)):
            waits_for = () if each == "transactional" else bulk_waits_for
            sender = Sender(dependencies, channel, each, waits_for)
            if channel in channels_with_senders(configured):
                senders.append(sender)
            elif settings.delivery.enabled:
                self.unconfigured.append(sender)

        agents: list[Agent[Any]] = [self.aggregate, HeldLetters()]
        if settings.delivery.enabled:
            agents += [
                self.users,
                AddressUpdates(dependencies),
                self.receipts,
                self.addresses,
                self.route,
                self.marketing_route,
                Social(dependencies, bulk_waits_for),
                Audiences(dependencies, routers, self.aggregate, bulk_waits_for),
                *senders,
                ErasureSweeper(dependencies, self.aggregate, on_erased),
            ]
        self.replays = Replays(dependencies, agents)
        self.sources = sources_of(settings, [*agents, self.replays], controls, self.metrics, faults)
        group.watched_external = [each.topic_name for each in self.sources if "users" in each.feeds]
        self.agents = [*agents, self.replays, *self.sources]

    def declare(self, app: App, input_of: Callable[[Agent[Any]], ChannelT[Slice]]) -> None:
        """Make each agent a Faust agent, named after the topic that it reads."""
        for agent in (*self.agents, *self.unconfigured):

            @app.agent(input_of(agent), name=agent.source.name)
            async def consume(stream: StreamT[Slice]) -> None:
                async for piece in stream:
                    piece.process()
