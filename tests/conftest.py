import gc
import os
from contextlib import ExitStack
from itertools import count

import pytest
from hypothesis import HealthCheck, settings

from tests.support.broker import LocalBroker
from tests.support.deployment import Deployment

gc.set_threshold(100_000)  # As in the command: imports and batches leave few cycles.

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The slowest go first, so that no process is left to run them alone at the end."""
    items.sort(key=lambda item: item.path.parent.name not in ("docs", "promises", "simulation"))


@pytest.fixture(autouse=True, scope="session")
def _no_settings_from_outside():
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("BELFRY_", "OTEL_"))]:
            patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    """One real Kafka for every test that leaves it running."""
    eager_cleaner = {"log.cleaner.backoff.ms": "1000"}
    with LocalBroker(tmp_path_factory.mktemp("kafka"), eager_cleaner) as kafka:
        yield kafka


@pytest.fixture(scope="module")
def moto():
    """The URL of a stand-in for AWS."""
    from moto.server import ThreadedMotoServer  # Slow to import, and few tests need it.

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def deploy(broker, tmp_path):
    """Makes deployments on the shared broker, and cleans up after them."""
    with ExitStack() as made:
        paths = (tmp_path / f"deployment-{number}" for number in count())
        yield lambda **options: made.enter_context(
            Deployment(broker.bootstrap, next(paths), **options)
        )
