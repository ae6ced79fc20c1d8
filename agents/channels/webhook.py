"""Signed JSON, posted to each of a user's webhook endpoints."""

from agents.channels.base import EndpointChannel


class WebhookChannel(EndpointChannel):
    name, letter, position = "webhook", "w", 5
    max_size = 256 * 1024


WEBHOOK = WebhookChannel()
