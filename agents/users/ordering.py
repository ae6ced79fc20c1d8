"""Which of two changes to one thing stands, so that the order of their arrival does not matter."""

from typing import NamedTuple


class ChangeTime(NamedTuple):
    at_ms: int
    is_stated: bool = False
    """Whether the update gave it as `updatedAt`. Otherwise it is the time of arrival."""

    def overrules(self, stamp_ms: int, *, undoes_opt_out: bool = False) -> bool:
        """Whether a change made now replaces one made at `stamp_ms`.

        At equal times the later arrival stands. But two stated times say nothing of their order,
        and many clocks count whole seconds, so then an opt-out does.
        """
        if self.at_ms == stamp_ms:
            return not (self.is_stated and undoes_opt_out)
        return self.at_ms > stamp_ms


def note_removal(stamps: dict[str, int], prefix: str, name: str, at_ms: int, keep: int) -> None:
    """Stamp it as removed, and keep only the latest `keep` stamps with this prefix."""
    stamps[prefix + name] = max(at_ms, stamps.pop(prefix + name, 0))
    forget_oldest(stamps, named(stamps, prefix), keep)


def forget_oldest(stamps: dict[str, int], names: list[str], keep: int) -> None:
    """Bound the stamps of things that were removed, which keep late updates from restoring them."""
    for name in sorted(names, key=stamps.__getitem__)[: max(0, len(names) - keep)]:
        del stamps[name]


def named(stamps: dict[str, int], prefix: str) -> list[str]:
    return [name for name in stamps if name.startswith(prefix)]
