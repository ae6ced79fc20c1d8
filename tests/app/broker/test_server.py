"""The embedded Kafka, really run. Each start costs seconds, so tests share brokers."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest
from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from app.broker import server
from app.broker.locks import locked
from app.broker.server import EmbeddedBroker
from schemas.errors import BelfryError
from tests.support.broker import LocalBroker, free_port

WAIT_S = 60


def client(broker, **settings):
    named = {name.replace("_", "."): value for name, value in settings.items()}
    return {"bootstrap.servers": broker.bootstrap, "log_level": 0, **named}


def create(broker, topic):
    admin = AdminClient(client(broker))
    admin.create_topics([NewTopic(topic, 1, 1)])[topic].result(WAIT_S)


def write(broker, topic, value, **settings):
    producer = Producer(client(broker, **settings))
    producer.produce(topic, value)
    assert producer.flush(WAIT_S) == 0


def read_committed(broker, topic, count):
    consumer = Consumer(client(broker, group_id="reader", isolation_level="read_committed"))
    consumer.assign([TopicPartition(topic, 0, 0)])
    values = [message.value() for message in consumer.consume(count, WAIT_S)]
    consumer.close()
    return values


def listening(pid):
    connections = psutil.Process(pid).net_connections()
    return [each.laddr for each in connections if each.status == psutil.CONN_LISTEN]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    directory = tmp_path_factory.mktemp("broker") / "Zoë's данные, a\\b:c"
    # What a first run leaves when it is killed while formatting.
    (directory / "formatting").mkdir(parents=True)
    (directory / "formatting" / "meta.properties").write_text("cluster.id=")
    broker = LocalBroker(directory)
    yield broker
    broker.stop()


@pytest.fixture
def broker(shared):
    shared.start()
    return shared


@contextmanager
def belfry_broker(data_dir, bootstrap):
    """The command, once it is ready, as a terminal would run it; and its child processes."""
    with subprocess.Popen(
        [sys.executable, "-c", "from app.cli.main import main; main()", "broker"],
        env=os.environ | {"BELFRY_DATA_DIR": str(data_dir), "BELFRY_KAFKA__BOOTSTRAP": bootstrap},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
    ) as command:
        try:
            assert "Kafka is ready" in command.stdout.readline(), command.stderr.read()
            yield command, psutil.Process(command.pid).children(recursive=True)
        finally:
            command.kill()


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_it_creates_no_topic_unasked(broker):
    metadata = Producer(client(broker)).list_topics("absent", WAIT_S)
    assert list(metadata.brokers) == [1]
    assert metadata.topics["absent"].error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART


def test_it_listens_on_two_loopback_ports_and_no_others(broker):
    hosts = [address.ip.removeprefix("::ffff:") for address in listening(broker.pid)]
    assert hosts == ["127.0.0.1", "127.0.0.1"]


def test_it_takes_every_kind_of_compression(broker):
    codecs = ["gzip", "snappy", "lz4", "zstd"]
    create(broker, "packed")
    for codec in codecs:
        write(broker, "packed", codec * 100, compression_type=codec)
    assert read_committed(broker, "packed", 4) == [codec.encode() * 100 for codec in codecs]


def test_a_directory_in_use_is_refused(broker):
    with pytest.raises(BelfryError, match=r"another broker is using it.*data_dir"):
        LocalBroker(broker.directory).start()
    assert broker.running


def test_a_transaction_left_open_by_kill_9_does_not_block_readers(broker):
    create(broker, "ledger")
    producer = Producer(client(broker, transactional_id="patient"))
    producer.init_transactions(WAIT_S)
    producer.begin_transaction()
    producer.produce("ledger", b"committed")
    producer.commit_transaction(WAIT_S)
    # Short, so that this one is overdue as the broker comes back.
    producer = Producer(client(broker, transactional_id="writer", transaction_timeout_ms=3000))
    producer.init_transactions(WAIT_S)
    producer.begin_transaction()
    producer.produce("ledger", b"left open")
    producer.flush(WAIT_S)
    (controller,) = (a for a in listening(broker.pid) if f":{a.port}" not in broker.bootstrap)

    broker.kill()
    del producer
    assert not broker.running
    with socket.create_server(("127.0.0.1", controller.port)):
        broker.start()

    write(broker, "ledger", b"after")
    assert read_committed(broker, "ledger", 2) == [b"committed", b"after"]


@pytest.mark.slow
def test_the_command_takes_its_processes_with_it_however_it_ends(tmp_path):
    first = LocalBroker(tmp_path / "kafka")
    with belfry_broker(tmp_path, first.bootstrap) as (command, orphans):
        create(first, "kept")
        write(first, "kept", b"still here")
        command.kill()

    # At once, while the old JVM is still going down, and on another port.
    second = LocalBroker(tmp_path / "kafka")
    bootstrap = second.bootstrap.replace("127.0.0.1", "localhost")
    with belfry_broker(tmp_path, bootstrap) as (command, children):
        assert len(orphans) == 2 and all(map(gone, orphans))
        assert read_committed(second, "kept", 1) == [b"still here"]
        assert command.pid not in {os.getpgid(child.pid) for child in children}
        os.killpg(command.pid, signal.SIGINT)
        assert command.wait() == 0
        assert all(map(gone, children))
    assert (tmp_path / "kafka/data/.kafka_cleanshutdown").exists()

    with belfry_broker(tmp_path, bootstrap) as (command, children):
        (java,) = (child for child in children if child.name() == "java")
        java.kill()
        assert command.wait() == 1
        assert "The embedded Kafka was killed by signal 9" in command.stderr.read()
        assert all(map(gone, children))


def test_a_failed_start_gives_kafkas_reason_and_leaves_nothing_running(tmp_path):
    before = set(psutil.Process().children())
    with pytest.raises(BelfryError, match=r"Invalid value many for configuration num\.io\.threads"):
        LocalBroker(tmp_path, {"num.io.threads": "many"}).start()
    assert set(psutil.Process().children()) <= before  # Another test's child may have ended.
    assert not (tmp_path / "data").exists()


def test_a_taken_port_is_refused(tmp_path):
    port = free_port()
    with (
        socket.create_server(("127.0.0.1", port)),
        pytest.raises(BelfryError, match=rf"{port}: the port is already in use.*kafka\.bootstrap"),
    ):
        EmbeddedBroker(tmp_path, f"127.0.0.1:{port}").start()


def test_a_jvm_that_lost_its_guard_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(server, "ORPHAN_TIMEOUT_S", 0)
    (tmp_path / "java.lock").write_text("4242")
    with locked(tmp_path / "java.lock", 0), pytest.raises(BelfryError, match="End process 4242"):
        LocalBroker(tmp_path).start()


def test_a_file_in_place_of_the_directory_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(BelfryError, match=r"Not a directory.*data_dir"):
        LocalBroker(tmp_path / "file" / "kafka").start()


@pytest.mark.parametrize(
    "bootstrap",
    [
        "0.0.0.0:9092",
        "192.0.2.1:9092",
        "kafka.example:9092",
        "[::]:9092",
        "127.0.0.1",
        "127.0.0.1:0",
        "127.0.0.1:70000",
        "127.0.0.1:9092,127.0.0.1:9093",
        "",
    ],
)
def test_anything_but_one_loopback_address_is_refused(tmp_path, bootstrap):
    with pytest.raises(BelfryError, match=r"kafka\.bootstrap.*loopback"):
        EmbeddedBroker(tmp_path, bootstrap)


@pytest.mark.parametrize(
    ("given", "bound"), [(" LocalHost:1234 ", "127.0.0.1:1234"), ("[::1]:1234", "[::1]:1234")]
)
def test_loopback_has_several_spellings(tmp_path, given, bound):
    assert EmbeddedBroker(tmp_path, given).bootstrap == bound
