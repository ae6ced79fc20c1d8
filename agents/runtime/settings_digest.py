"""The settings that every worker must share, in a form that the group can compare."""

import msgspec
from xxhash import xxh3_64_hexdigest

from schemas.settings import Settings


def shared_settings(settings: Settings) -> dict[str, str]:
    """A hash of each, by name. Secrets and file paths are left out."""
    shared: dict[str, object] = {
        "topics": settings.topics,
        "aggregation": settings.aggregation,
        "delivery": settings.delivery,
        "channels": settings.channels,
        "sources": settings.sources,
        "http.public_url": settings.http.public_url,
        "http.secret": bool(settings.http.secret),
    }
    for name, caller in settings.callers.items():
        shared[f"callers.{name}"] = caller.scopes, caller.rate_per_second, caller.templates
    for name, provider in settings.providers.items():
        fields = msgspec.structs.asdict(provider).items()
        shared[f"providers.{name}"] = {k: v for k, v in fields if not k.endswith("_file")}
    # A secret's repr is the same whatever it holds.
    encode = msgspec.json.Encoder(enc_hook=repr, order="sorted").encode
    return {name: xxh3_64_hexdigest(encode(value)) for name, value in shared.items()}
