"""Errors whose message is meant for a person."""

import re

_WORD = re.compile(r"[A-Za-z][A-Za-z_ -]{0,29}\d{0,2}")


def is_plain_word(text: str) -> bool:
    """Whether an error may quote this text, because it cannot be an address or a token."""
    return bool(_WORD.fullmatch(text))


class BelfryError(Exception):
    """A problem that the user can correct. The command line prints it with no traceback."""


class Invalid(BelfryError):
    """Input that cannot be accepted, however often it is retried."""

    remainder: bytes | None = None
    """A valid message with the part of the input that must take effect all the same."""

    def __init__(self, problem: str, field: str = "") -> None:
        super().__init__(f"{field}: {problem}" if field else problem)
        self.problem = problem
        self.field = field

    def within(self, parent: str) -> Invalid:
        """The same error, with `parent` put before its field's path."""
        return type(self)(self.problem, f"{parent}.{self.field}" if self.field else parent)


class Malformed(Invalid):
    """Not JSON at all."""


class TooLarge(Invalid):
    """Past a limit of size or nesting."""


class AgentFailed(Invalid):
    """Looked valid, but made its agent raise."""


class NotFound(Invalid):
    """Names something that does not exist."""


class Unavailable(BelfryError):
    """Cannot be done just now. The same request may succeed later."""


class Conflict(Invalid):
    """Disagrees with something that was accepted earlier."""


class Forbidden(BelfryError):
    """The caller is known, and may not do this."""


class OverQuota(BelfryError):
    """The caller is sending faster than it may."""

    def __init__(self, problem: str, retry_after_s: int | None = None) -> None:
        super().__init__(problem)
        self.retry_after_s = retry_after_s
