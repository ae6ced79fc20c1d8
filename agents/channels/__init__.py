"""The ways that a message can reach a user, one module for each.

The channel `fax` is the `Channel` called `FAX` in `fax.py`. Adding that module gives it topics,
senders, a section in templates, a preference and a place in the JSON Schemas. Code elsewhere asks
a channel what it needs to know, and never tests its name.
"""

from collections.abc import Collection
from functools import cache
from importlib import import_module

from agents.channels.base import Channel
from schemas.content import CHANNEL_NAMES, ChannelName
from schemas.deliveries import Delivery
from schemas.topics import Topic

__all__ = [
    "Channel",
    "all_channels",
    "channel_topics",
    "channels_with_senders",
    "get_channel",
    "provider_channels",
    "queue_of",
]


@cache
def all_channels() -> tuple[Channel, ...]:
    """In the order that they are shown."""
    channels = [getattr(import_module(f"{__name__}.{n}"), n.upper()) for n in CHANNEL_NAMES]
    if len({channel.letter for channel in channels}) < len(channels):
        raise ValueError("Each channel needs a letter of its own, or delivery ids would collide")
    return tuple(sorted(channels, key=lambda channel: channel.position))


def provider_channels() -> list[Channel]:
    return [channel for channel in all_channels() if channel.needs_provider]


def channels_with_senders(configured: Collection[ChannelName] = ()) -> list[Channel]:
    """Those that every deployment has topics for, and the optional ones that are `configured`."""
    return [each for each in provider_channels() if not each.is_optional or each.name in configured]


@cache
def get_channel(name: ChannelName) -> Channel:
    """Raises `KeyError` for a name that is no channel's."""
    return {channel.name: channel for channel in all_channels()}[name]


def channel_topics() -> list[Topic]:
    """Those that every deployment has. An optional channel's come with its senders."""
    return [topic for channel in channels_with_senders() for topic in channel.topics.values()]


def queue_of(delivery: Delivery) -> Topic:
    """The topic that its sender reads."""
    return get_channel(delivery.channel).topics[delivery.about.priority]
