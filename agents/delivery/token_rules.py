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
    providers: Collection[str], rejections: Sequence[Rejection], allowed: Collection[str] = ()
) -> Literal["try_next", "drop_token", "fail", "retry", "other_brand"]:
    """`providers` are all that could own the token. Only those `allowed`, if any, may be tried."""
    kinds = {each.kind for each in rejections}
    if left := untried(providers, rejections):
        if not allowed or any(name in allowed for name in left):
            return "try_next"
        return "fail" if "message" in kinds else "other_brand"
    if "gone" in kinds:
        return "drop_token"
    if "message" in kinds:  # Its owner refused this message, and the token may be good.
        return "fail"
    return "retry" if "doubtful" in kinds else "drop_token"


def is_decisive(providers: Collection[str], rejections: Sequence[Rejection]) -> bool:
    """Whether the token's fate hangs on the next call alone, should that call it unknown."""
    is_open = all(each.kind in ("unknown", "doubtful") for each in rejections)
    return is_open and len(untried(providers, rejections)) <= 1
