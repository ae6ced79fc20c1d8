"""Opens the providers that the settings describe."""

import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from agents.channels import channels_with_senders
from agents.providers.base import Provider
from agents.providers.registry import build_provider
from agents.providers.sandbox import Sandbox, SandboxProvider
from app.urls import public_url
from schemas.errors import BelfryError, Invalid
from schemas.settings import Settings

log = logging.getLogger(__name__)


@asynccontextmanager
async def open_providers(
    settings: Settings, sandbox: Sandbox | None = None
) -> AsyncIterator[dict[str, Provider]]:
    """By name. The sandbox, if there is one, serves the channels that have no other."""
    providers: dict[str, Provider] = {}
    async with AsyncExitStack() as cleanup:
        for name, own in settings.providers.items():
            webhook_url = (
                settings.http.public_url and f"{public_url(settings.http)}/v1/webhooks/{name}"
            )
            try:
                providers[name] = build_provider(own, webhook_url)
            except Invalid as error:
                raise BelfryError(f"Setting {error.within(f'providers.{name}')}") from None
            cleanup.push_async_callback(providers[name].close)
        served = {provider.channel for provider in providers.values()}
        for channel in channels_with_senders():
            if channel.name not in served:
                if sandbox:
                    providers[f"sandbox-{channel.name}"] = SandboxProvider(channel.name, sandbox)
            elif channel.always_links_unsubscribe and not settings.http.public_url:
                log.warning(
                    "Set http.public_url: marketing %s needs it for its unsubscribe link",
                    channel.name,
                )
        yield providers
