"""The agents that a worker runs, and how they depend on each other."""

from collections.abc import Mapping
from typing import Any, get_args

from agents.aggregation.agent import Aggregate
from agents.channels import provider_channels
from agents.controls import Controls
from agents.delivery.dispatcher import CallRunner, ProviderDispatcher
from agents.delivery.held_letters import HeldLetters
from agents.delivery.provider_router import ProviderRouter
from agents.delivery.receipts import Receipts
from agents.delivery.replay import Replays
from agents.delivery.sender import Sender
from agents.providers.base import Provider
from agents.routing.agent import Router
from agents.routing.quotas import Quotas
from agents.routing.social import Social
from agents.runtime.agent import Agent, Lane
from agents.runtime.faults import Faults
from agents.runtime.group_view import GroupView
from agents.runtime.open_files import files_for_providers
from agents.status.metrics import Metrics
from agents.unit_of_work import Dependencies
from agents.users.addresses import Addresses
from agents.users.agent import AddressUpdates, Users
from agents.users.erasure_sweeper import ErasureSweeper
from schemas.content import Priority
from schemas.providers import CommonSettings
from schemas.settings import Settings
from schemas.topics import ADDRESS_CHANGES, ADDRESS_NEWS


class Topology:
    def __init__(
        self,
        settings: Settings,
        providers: Mapping[str, Provider],
        runner: CallRunner,
        public_url: str,
    ) -> None:
        faults = Faults()
        self.controls = controls = Controls(settings.http.secret, faults)
        self.group = group = GroupView(controls, faults)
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
            self.metrics,
            public_url,
        )

        self.aggregate = Aggregate(
            settings.aggregation, controls, self.metrics, settings.delivery.deadline
        )
        self.users = Users(dependencies)
        self.addresses = Addresses()
        self.route = Router(dependencies, "transactional")
        self.marketing_route = Router(dependencies, "marketing")
        self.receipts = Receipts(dependencies)
        self.agents: list[Agent[Any]] = [self.aggregate, HeldLetters()]
        if settings.delivery.enabled:
            self.agents += self._delivery_agents()
            group.watched = (*self.users.inputs, ADDRESS_CHANGES, ADDRESS_NEWS)
        self.replays = Replays(dependencies, self.agents)
        self.agents.append(self.replays)

    def _delivery_agents(self) -> list[Agent[Any]]:
        dependencies = self.dependencies
        informers: list[Agent[Any]] = [self.users, AddressUpdates(dependencies), self.receipts]
        bulk_routers: list[Agent[Any]] = [self.marketing_route, Social(dependencies)]
        senders = [
            Sender(dependencies, c, p) for c in provider_channels() for p in get_args(Priority)
        ]
        # After a takeover or a lag, an opt-out or an outcome must be seen before anything is done.
        for agent in (*bulk_routers, *senders):
            if agent.lane is Lane.BULK:
                agent.waits_for, agent.waits_for_group = [self.receipts], True
        self.receipts.waits_for = [self.receipts]
        agents = [*informers, self.addresses, self.route, *bulk_routers, *senders]
        return [*agents, ErasureSweeper(dependencies, self.aggregate)]
