"""What Kafka's log says. The wording is that of the version pinned in `jars.txt`."""

import re
import signal
from collections.abc import Iterator

# Java options that make the controller log the commits that `broker_fenced` waits for.
SHOW_COMMITS = (
    "-Dorg.slf4j.simpleLogger.log.org.apache.kafka.controller.QuorumController=debug",
    "-Dorg.slf4j.simpleLogger.log.org.apache.kafka.deferred=debug",
)
# Java options that leave out ten lines for each partition that is created, loaded or deleted.
HIDE_PARTITIONS = tuple(
    f"-Dorg.slf4j.simpleLogger.log.{logger}=warn"
    for logger in (
        "kafka.cluster.Partition",
        "kafka.server.metadata.DynamicConfigPublisher",
        "org.apache.kafka.controller.ConfigurationControlManager",
        "org.apache.kafka.controller.ReplicationControlManager",
        "org.apache.kafka.storage.internals.log",
        "state.change.logger",
    )
)
# Holds a long stack trace, and leaves out errors that Kafka survived.
LAST_LINES = 100

_REGISTRATION = re.compile(r"Replayed .*Broker\w*Record.* fenced=(true|false|1|-1)\b")
_FENCING = re.compile(r"Read-write operation (maybeFenceStaleBroker\(\d+\))")
_ERROR = re.compile(r"^\S+ ERROR \S+ - ", re.MULTILINE)
_EXCEPTION = re.compile(
    r'^(?:Caused by: |Exception in thread ".*?" )?([\w.$]+(?:Exception|Error)\b.*)', re.MULTILINE
)


def started(lines: Iterator[str]) -> bool:
    return any("Kafka Server started" in line for line in lines)


def broker_fenced(lines: Iterator[str]) -> bool:
    """Read a lone controller's log until its committed metadata holds no live broker."""
    alive = False
    for line in lines:
        if registration := _REGISTRATION.search(line):
            alive = registration[1] in ("false", "-1")
        elif "Becoming the active controller" in line and not alive:
            return True
        elif fencing := _FENCING.search(line):
            # A controller that is stopped before the commit forgets the change.
            return any(f"successfully completing {fencing[1]}" in later for later in lines)
    return False


def explain_exit(status: int, log: str) -> str:
    """The end of a sentence that starts with "Kafka"."""
    if status < 0:
        return f"was killed by signal {-status}."
    if status == 128 + signal.SIGTERM:
        return "was told to stop by another program."
    lines = log.strip().splitlines()[-LAST_LINES:]
    *before, last_error = _ERROR.split("\n".join(lines))
    if exceptions := _EXCEPTION.findall(last_error):
        cause = exceptions[-1]  # A stack trace ends with its root cause.
    elif before:
        cause = last_error.partition("\n")[0]
    else:
        cause = " ".join(lines[-3:]) or "it logged nothing"
    return f"exited with status {status}: {cause}"
