import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import closing

import pytest
from confluent_kafka import Producer
from jsonschema import Draft202012Validator

from app.broker.jars import cache_directory, pinned_jars
from app.settings import load_settings
from tests.support.deployment import Tail, until
from tests.support.local import EXAMPLES, ROOT, Up


@pytest.fixture(scope="module")
def up(tmp_path_factory):
    directory = tmp_path_factory.mktemp("examples") / "up"
    options = ("--templates", EXAMPLES / "templates")
    with Up(directory, *options) as running:
        yield running


def run(*command, **variables):
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def texts(up, user_id):
    return [message["body"] for message in up.sandbox(user_id)]


def test_the_python_producer(up):
    assert re.search(r"^sent ", run(sys.executable, EXAMPLES / "producer.py", up.bootstrap), re.M)
    assert texts(up, "ana") == ["314159 is your code for 5 minutes."]
    assert until(lambda: up.inbox("ana")) == ["Ben liked your post"]


@pytest.mark.skipif(not shutil.which("javac"), reason="No JDK is on the PATH")
def test_the_java_producer(up):
    wanted = ("kafka-clients", "slf4j-api")
    jars = [str(cache_directory() / j.filename) for j in pinned_jars() if j.artifact in wanted]
    run("java", "-cp", os.pathsep.join(jars), EXAMPLES / "Producer.java", up.bootstrap)
    assert until(lambda: texts(up, "chen")) == ["Your code is 271828."]
    assert until(lambda: up.inbox("chen")) == ["Dara liked your post"]


def test_the_curl_calls_can_be_repeated(up):
    for _ in range(2):
        run(EXAMPLES / "curl.sh", BELFRY_URL=up.api.url)
    until(
        lambda: "Lamp\nDesk\nTotal: 1.234,50\xa0€" in texts(up, "eli"), 20, lambda: texts(up, "eli")
    )
    until(lambda: len(up.inbox("eli")) == 2)
    assert (
        len(up.api.get("/v1/users/eli/notifications?idempotencyKey=receipt:A-1001")["items"]) == 1
    )


def test_an_audience_gets_one_row_each_but_for_the_author(up):
    for _ in range(2):
        run(EXAMPLES / "audience.sh", BELFRY_URL=up.api.url)
    until(lambda: up.api.ask("GET", "/v1/campaigns/reply-41").body.get("status") == "done")
    assert [up.inbox(each) for each in ("gus", "hana", "ivo")] == [
        ["Ivo replied in Sourdough"],
        ["Ivo hat in Sourdough geantwortet"],
        [],
    ]


def test_the_settings_file_needs_only_the_secrets_that_it_names():
    path = EXAMPLES / "belfry.toml"
    settings = load_settings(path, dict.fromkeys(re.findall(r"BELFRY_\w+", path.read_text()), "s"))
    assert list(settings.providers) == ["texts", "mail"]


def test_real_records_fit_the_published_schemas(up):
    run(sys.executable, EXAMPLES / "producer.py", up.bootstrap)

    def check(topic):
        schema = json.loads((ROOT / "docs" / "schemas" / f"{topic}.json").read_bytes())
        Draft202012Validator.check_schema(schema)
        validator = Draft202012Validator(schema)
        assert not validator.is_valid({})
        with closing(Tail(up.bootstrap, topic)) as tail:
            for record in until(tail.all):
                validator.validate(record)

    for topic in ("user-updates", "engagement-events", "notifications-transactional"):
        check(topic)
    producer = Producer({"bootstrap.servers": up.bootstrap})
    producer.produce("notifications-marketing", b"\xff is not JSON")
    producer.flush()
    up.api.delete("/v1/users/someone")
    for topic in ("dead-letters", "aggregated-notifications", "notification-status"):
        check(topic)
