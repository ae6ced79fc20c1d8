"""Kafka's errors, classed by what their caller should do."""

import asyncio
from collections.abc import Awaitable, Callable

from aiokafka import errors

from agents.runtime.topic_holds import Access

BROKER_ERRORS = (errors.KafkaError, OSError)  # OSError includes timeouts.

UNKNOWN_TOPIC, LEADER_NOT_AVAILABLE, REQUEST_TIMED_OUT = 3, 5, 7
COORDINATOR_NOT_AVAILABLE, NOT_COORDINATOR, TOPIC_DENIED = 15, 16, 29
TOPIC_EXISTS, INVALID_REPLICATION_FACTOR, NOT_CONTROLLER = 36, 38, 41

# The broker is healthy and asks for a moment: COORDINATOR_LOAD_IN_PROGRESS,
# CONCURRENT_TRANSACTIONS and UNSTABLE_OFFSET_COMMIT.
_NOT_YET = frozenset({14, 51, 88})
# A topic will go on refusing until someone changes it: INVALID_TOPIC, NOT_ENOUGH_REPLICAS,
# TOPIC_AUTHORIZATION_FAILED, INVALID_TIMESTAMP, POLICY_VIOLATION and INVALID_RECORD.
_LASTING = frozenset({17, 19, 29, 32, 44, 87})
# MESSAGE_TOO_LARGE and RECORD_LIST_TOO_LARGE.
TOO_LARGE = frozenset({10, 18})
# The group has moved on without us: ILLEGAL_GENERATION and UNKNOWN_MEMBER_ID.
FENCED = frozenset({22, 25})
# What a topic may answer just after it is created. The last is NOT_LEADER_OR_FOLLOWER.
NEW_TOPIC = (UNKNOWN_TOPIC, LEADER_NOT_AVAILABLE, 6)

OtherProtocol = errors.InconsistentGroupProtocolError


class Refused(errors.KafkaError):  # type: ignore[misc]
    """A broker answered with an error code."""

    def __init__(self, code: int, subject: object) -> None:
        super().__init__(f"{name_of(code)} (code {code}) for {subject}")
        self.code = code


class TopicRefused(Refused):
    """A lasting refusal by one topic. Any other broker error is passing, and is retried."""

    def __init__(self, code: int, topic: str, access: Access) -> None:
        super().__init__(code, topic)
        self.topic, self.access = topic, access
        self.cause = f"Kafka refuses to let Belfry {access} a topic: {self.args[0]}"


class BatchTooLarge(Refused):
    def __init__(self, code: int, topic: str, size: int, records: int) -> None:
        super().__init__(code, topic)
        self.topic, self.size, self.records = topic, size, records


class TopicsChanged(errors.KafkaError):  # type: ignore[misc]
    """A new session must look at the topics afresh."""


def name_of(code: int) -> str:
    return str(errors.for_code(code).__name__)


def check(code: int, subject: str, access: Access | None = None) -> None:
    """Raise for an error code. With `access`, the subject is the topic that was read or written."""
    if access and code in _LASTING:
        raise TopicRefused(code, subject, access)
    if code:
        raise Refused(code, subject)


async def retry_until_ready[V](call: Callable[[], Awaitable[V]], *also_on: int) -> V:
    """Repeat a call while the broker says that it is not ready, or gives a code in `also_on`."""
    delay = 0.001
    while True:
        try:
            return await call()
        except Refused as refusal:
            if refusal.code not in _NOT_YET and refusal.code not in also_on:
                raise
        await asyncio.sleep(delay)
        delay = min(delay * 1.5, 0.1)
