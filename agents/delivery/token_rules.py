"""Decides what a refusal means when several providers could own a device's token.

Two apps, or an app's development builds, each have a provider, and each refuses the other's tokens.
So a delivery goes to one provider after another, and its token is dropped only when all refuse it.
"""

from collections.abc import Collection, Sequence
from typing import Literal

from schemas.deliveries import Rejection


def untried(providers: Collection[str], rejections: Sequence[Rejection]) -> list[str]:
    tried = {each.provider for each in rejections}
    return [name for name in providers if name not in tried]


def verdict(
    providers: Collection[str], rejections: Sequence[Rejection]
) -> Literal["try_next", "drop_token", "fail", "retry"]:
    """`providers` are all that could own the token."""
    kinds = {each.kind for each in rejections}
    if untried(providers, rejections):
        return "try_next"
    if "gone" in kinds:
        return "drop_token"
    if "message" in kinds:  # Its owner refused this message, and the token may be good.
        return "fail"
    return "retry" if "doubtful" in kinds else "drop_token"


def is_decisive(providers: Collection[str], rejections: Sequence[Rejection]) -> bool:
    """Whether the token's fate hangs on the next call alone, should that call it unknown."""
    is_open = all(each.kind in ("unknown", "doubtful") for each in rejections)
    return is_open and len(untried(providers, rejections)) <= 1
