"""Starts and stops a single Kafka node that keeps its data in one directory."""

import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NoReturn, Self

from app.broker import jars, log
from app.broker.address import controller_address, loopback_address
from app.broker.java import STOP_GRACE_S, Java
from app.broker.locks import locked
from app.broker.properties import DATA, controller_only, node_properties, render
from schemas.errors import BelfryError

PROPERTIES = "server.properties"
SERVE = ("kafka.Kafka", PROPERTIES)
JAVA_LOCK = "java.lock"
# Long enough for the guard of a killed Belfry to end its JVM.
ORPHAN_TIMEOUT_S = STOP_GRACE_S + 5


def new_cluster_id() -> str:
    # Sixteen bytes in base64, and no leading dash that could pass for an option.
    return "B" + secrets.token_urlsafe(16)[1:]


class EmbeddedBroker:
    """`overrides` are Kafka broker properties, which win over Belfry's."""

    def __init__(
        self, directory: Path, bootstrap: str, overrides: Mapping[str, str] | None = None
    ) -> None:
        self.directory = directory.absolute()
        self._address = loopback_address(bootstrap)
        self.bootstrap = str(self._address)
        self._overrides = dict(overrides or {})
        self._java: Java | None = None
        self._held = ExitStack()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    @property
    def pid(self) -> int:
        """The JVM's process id."""
        return self._started().pid

    @property
    def running(self) -> bool:
        return self._java is not None and self._java.running

    def start(self) -> None:
        """Return once clients can use the broker. It may be started again after it has ended."""
        if self.running:
            return
        self.stop()
        with ExitStack() as held:
            self._lock = self._claim_directory(held)
            controller = controller_address(self._address)
            self._classpath = jars.fetch(jars.pinned_jars(), jars.cache_directory())
            properties = node_properties(self._address, controller) | self._overrides
            if not (self.directory / DATA).exists():
                self._format(properties)
            elif not (self.directory / DATA / ".kafka_cleanshutdown").exists():
                self._fence_dead_broker(controller_only(properties, controller))
            java = held.enter_context(self._run(properties, [*log.HIDE_PARTITIONS, *SERVE]))
            java.wait_until(log.started)
            self._java, self._held = java, held.pop_all()

    def stop(self) -> None:
        """Shut down cleanly, or kill the JVM if that takes too long."""
        self._held.close()

    def wait(self) -> NoReturn:
        """Block while the broker runs, then raise a `BelfryError` that says why it ended."""
        raise self._started().failure()

    def _started(self) -> Java:
        if self._java is None:
            raise RuntimeError("The broker has not been started")
        return self._java

    def _claim_directory(self, held: ExitStack) -> int:
        """The lock that every JVM in this directory holds while it lives."""
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
            held.enter_context(locked(self.directory / "owner.lock", timeout_s=0))
        except OSError as error:
            busy = isinstance(error, BlockingIOError)
            cause = "another broker is using it" if busy else error.strerror
            raise BelfryError(
                f"The embedded Kafka cannot keep its data in {self.directory}: {cause}. "
                "Choose another directory with data_dir (BELFRY_DATA_DIR)."
            ) from None
        lock = self.directory / JAVA_LOCK
        try:
            return held.enter_context(locked(lock, ORPHAN_TIMEOUT_S))
        except BlockingIOError:
            raise BelfryError(
                f"A Kafka left by an earlier run is still using {self.directory}. "
                f"End process {lock.read_text('ascii')} and try again."
            ) from None

    def _format(self, properties: Mapping[str, str]) -> None:
        # Made aside and renamed, so that `data` is never half formatted.
        aside = self.directory / "formatting"
        shutil.rmtree(aside, ignore_errors=True)
        command = ["kafka.tools.StorageTool", "format", "--config", PROPERTIES]
        command += self._format_options()
        with self._run({**properties, "log.dirs": aside.name}, command) as java:
            java.wait_for_success()
        aside.rename(self.directory / DATA)

    def _format_options(self) -> list[str]:
        return ["--cluster-id", new_cluster_id()]

    def _fence_dead_broker(self, properties: Mapping[str, str]) -> None:
        """Have the controller alone record that the last broker is gone.

        Otherwise the new broker coordinates transactions on the dead one's metadata, skips their
        markers, and leaves them open for good, which blocks every read_committed reader.
        """
        with self._run(properties, [*log.SHOW_COMMITS, *SERVE]) as java:
            java.wait_until(log.broker_fenced)

    @contextmanager
    def _run(self, properties: Mapping[str, str], command: list[str]) -> Iterator[Java]:
        (self.directory / PROPERTIES).write_text(render(properties), "ascii")
        classpath = os.pathsep.join(map(str, self._classpath))
        java = Java(["-cp", classpath, *command], self.directory, self._lock)
        try:
            (self.directory / JAVA_LOCK).write_text(str(java.pid), "ascii")
            yield java
        finally:
            java.stop()
