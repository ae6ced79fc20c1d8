"""Chooses the provider for each delivery, and says how much the senders may take."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from math import inf

from agents.channels import provider_channels
from agents.delivery import token_rules
from agents.delivery.calls import CallRunner
from agents.delivery.dispatcher import ProviderDispatcher
from schemas.content import ChannelName, Platform, Priority
from schemas.deliveries import Delivery
from schemas.errors import BelfryError
from schemas.settings import ChannelSettings

_REMEMBERED_ROUTES = 4096


class ProviderRouter:
    def __init__(
        self,
        dispatchers: Iterable[ProviderDispatcher],
        channels: Mapping[ChannelName, ChannelSettings],
        runner: CallRunner,
    ) -> None:
        self.dispatchers = {dispatcher.name: dispatcher for dispatcher in dispatchers}
        self.runner = runner
        self._by_channel = {
            name: self._in_order(name, channels.get(name, ChannelSettings()).providers)
            for name in (channel.name for channel in provider_channels())
        }
        self._routes = lru_cache(_REMEMBERED_ROUTES)(self._find_routes)

    def routes(self, delivery: Delivery) -> list[ProviderDispatcher]:
        """The providers that suit its address and its brand, best first."""
        return self._routes(
            delivery.channel,
            delivery.platform,
            delivery.country,
            delivery.address_provider,
            delivery.providers,
        )

    def route_of(self, delivery: Delivery) -> list[ProviderDispatcher]:
        """Its `routes`, less those that have refused its token."""
        routes = self.routes(delivery)
        if delivery.owner or delivery.rejections:
            # All of them again, if those that were left have gone from the settings.
            left = token_rules.untried([each.name for each in routes], delivery.rejections)
            routes = [each for each in routes if each.name in left] or routes
            routes = sorted(routes, key=lambda each: each.name != delivery.owner)
        return routes

    def route_named(self, channel: ChannelName, names: list[str]) -> list[ProviderDispatcher]:
        """A route that was stored. If the settings have lost it, any provider stands for it."""
        known = [self.dispatchers[name] for name in names if name in self.dispatchers]
        return known or self._by_channel[channel]

    def choose(
        self, route: list[ProviderDispatcher], priority: Priority, failed: str | None = None
    ) -> ProviderDispatcher | None:
        """The best provider that may be called, and not `failed` if there is another.

        It may still have no room.
        """
        second_best = None
        for dispatcher in route:
            if dispatcher.resting or dispatcher.breaker == "open":
                continue
            if dispatcher.stalled:
                # A call to it will probably end in doubt, which only a repeatable one can risk.
                second_best = second_best or (dispatcher if priority == "transactional" else None)
            elif dispatcher.name == failed:
                second_best = dispatcher
            else:
                return dispatcher
        return second_best

    def names_for(self, delivery: Delivery) -> list[str]:
        """Every provider that could own its address, even if its brand may not call it."""
        routes = self._routes(
            delivery.channel, delivery.platform, delivery.country, delivery.address_provider, ()
        )
        return [each.name for each in routes]

    def allowed(self, channel: ChannelName, names: Sequence[str]) -> tuple[str, ...]:
        """Those of a brand's providers that limit it on this channel.

        One that has gone from the settings might have been this channel's, so it stays.
        """
        known = self.dispatchers
        return tuple(n for n in names if n not in known or known[n].provider.channel == channel)

    def capacity(self, channel: ChannelName, priority: Priority, most: int) -> int:
        """How many deliveries a sender may take now.

        A provider that is briefly full keeps the rest in Kafka. One that is slow, failing or paused
        sets no limit while the channel has a healthy one: its deliveries go to the backlog.
        """
        dispatchers = self._by_channel[channel]
        awake = [each for each in dispatchers if not (each.resting or each.stalled)]
        healthy = [each for each in awake if each.breaker == "closed"]
        if healthy:
            quick = [each for each in healthy if not each.is_slow(priority)]
            busy = [each for each in quick if each.waiting[priority] or each.in_flight]
            return min([most, *(each.intake(priority) for each in busy or quick)])
        if priority == "transactional" or not dispatchers:
            return most  # So that each expires or falls back on time.
        return int(any(each.breaker == "half_open" for each in awake))

    def is_limiting(self, channel: ChannelName, priority: Priority) -> bool:
        """Whether a provider's rate or health, and not this worker, sets the pace."""
        dispatchers = self._by_channel[channel]
        is_paced = any(each.waiting[priority] and each.is_slow(priority) for each in dispatchers)
        return is_paced or not any(
            each.breaker == "closed" and not (each.resting or each.stalled) for each in dispatchers
        )

    def close(self) -> None:
        """Start no more calls, and hand back those that are waiting."""
        for dispatcher in self.dispatchers.values():
            dispatcher.closing = True
            dispatcher.start_calls()

    def _find_routes(
        self,
        channel: ChannelName,
        platform: Platform | None,
        country: str,
        only: str | None,
        allowed: tuple[str, ...],
    ) -> list[ProviderDispatcher]:
        """The cheapest first. Among equals, in the order of the brand or of the settings."""
        by_name = {each.name: each for each in self._by_channel[channel]}
        if only not in by_name:  # An endpoint may name a kind, such as `slack`.
            only = next((n for n, d in by_name.items() if d.endpoints and d.kind == only), only)
        named = (by_name[n] for n in allowed or by_name if n in by_name and only in (None, n))
        able = (each for each in named if each.provider.platform in (None, platform))
        return sorted(able, key=lambda dispatcher: dispatcher.prices.get(country, inf))

    def _in_order(
        self, channel: ChannelName, names: tuple[str, ...] | None
    ) -> list[ProviderDispatcher]:
        able = {name: o for name, o in self.dispatchers.items() if o.provider.channel == channel}
        for name in set(names or ()) - able.keys():
            known = ", ".join(able) or "there are none"
            raise BelfryError(
                f"Setting channels.{channel}.providers: {name} is not one of them ({known})"
            )
        return [able[name] for name in names or able]
