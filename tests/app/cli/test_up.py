import os
import shutil
import signal
import socket
import subprocess

import psutil
import pytest

from tests.support.broker import free_port
from tests.support.deployment import BELFRY, until
from tests.support.local import EXAMPLES, Up


@pytest.fixture(scope="module")
def templates(tmp_path_factory):
    return shutil.copytree(EXAMPLES / "templates", tmp_path_factory.mktemp("up") / "templates")


@pytest.fixture(scope="module")
def up(templates):
    with Up(templates.with_name("run"), "--templates", templates) as running:
        yield running


def code_for(user_id, **fields):
    request = {"idempotencyKey": "1", "userId": user_id, "templateId": "otp"}
    return (
        request
        | {"to": {"phone": "+12025550100"}, "variables": {"code": "42", "minutes": 1}}
        | fields
    )


def like(actor):
    event = {"event_id": actor, "event_type": "like", "actor_id": actor, "target_user_id": "kept"}
    return event | {"entity_type": "post", "entity_id": "post_1", "timestamp": 1}


def test_once_ready_it_has_its_templates_and_sends_to_the_sandbox(up):
    notification_id = up.api.post("/v1/notifications", code_for("ana"))["notificationId"]
    (message,) = until(lambda: up.sandbox("ana"))
    assert (
        message.items()
        >= {
            "notificationId": notification_id,
            "userId": "ana",
            "channel": "sms",
            "address": "+12025550100",
            "subject": None,
            "body": "42 is your code for 1 minute.",
            "html": None,
            "silent": False,
            "collapseKey": None,
        }.items()
    )
    assert up.sandbox("ben") == []
    assert f"Belfry is ready at {up.api.url}, with Kafka on {up.bootstrap}" in up.log


def test_a_saved_template_is_reloaded_unless_it_is_faulty(up, templates):
    def subject(name):
        reply = up.api.ask("GET", f"/v1/templates/{name}")
        return reply.status == 200 and reply.body["locales"]["en"]["email"]["subject"]

    file = templates / "password_reset.toml"
    good = file.read_text()
    file.write_text(good.replace("Reset your password", "{{ oops }}"))
    until(lambda: "password_reset.toml:12:" in up.log, why=lambda: up.log)
    assert subject("password_reset") == "Reset your password"

    file.write_text(good.replace("Reset your password", "Saved"))
    (templates / "added.toml").write_text(good)
    until(lambda: subject("password_reset") == "Saved" and subject("added"))


def test_it_follows_the_folder_through_renames_and_dangling_links(up, templates):
    def has(path):
        return up.api.ask("GET", f"/v1/{path}").status == 200

    def faults():
        return str(up.api.get("/v1/stats"))

    (templates / "brands").mkdir()
    (brand := templates / "brands" / "acme.toml").write_text("")
    (templates / "dangling.toml").symlink_to("nowhere")
    (templates / "old.toml").write_text('brand = "acme"\n' + (templates / "otp.toml").read_text())
    until(lambda: has("templates/old") and "dangling.toml:1: cannot be read" in faults())
    (templates / "old.toml").rename(templates / "new.toml")
    brand.unlink()
    until(lambda: has("templates/new") and not has("templates/old"))
    until(lambda: "brand acme is used by the template new" in faults(), why=faults)
    for name in ("new", "dangling"):
        (templates / f"{name}.toml").unlink()
    until(lambda: not has("brands/acme") and "document_fault" not in faults(), why=faults)


def test_with_no_keys_other_sites_cannot_call_it(up):
    def status(**headers):
        return up.api.ask("GET", "/v1/sandbox/messages", None, headers).status

    assert status(Host=f"localhost:{up.api.port}", Origin="http://localhost:3000") == 200
    assert status(Origin="https://example.com") == status(Origin="null") == 403
    assert status(Host="rebound.example.com") == status(Host="127.0.0.1.example.com") == 403


@pytest.mark.parametrize("token", ["undefined", "ZGVtbw.0", "a.b.c.d"])
def test_with_no_keys_a_malformed_user_token_still_opens_no_inbox(up, token):
    assert up.api.using(token).ask("GET", "/v1/users/ana/inbox").status == 401
    assert up.api.using(None).ask("GET", "/v1/users/ana/inbox").status == 200


def test_sigusr2_starts_no_debugger(up):
    up.process.send_signal(signal.SIGUSR2)
    up.api.post("/v1/notifications", code_for("signalled"))
    until(lambda: up.sandbox("signalled"))
    assert up.process.poll() is None and "Pdb" not in up.log


@pytest.mark.slow
def test_it_restores_a_state_directory_that_was_deleted(up):
    up.api.put("/v1/users/restored", {"locale": "de"})
    up.stop()
    up.wipe()
    up.start()
    assert up.api.get("/v1/users/restored")["locale"] == "de"
    assert "Traceback" not in up.log


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.slow
def test_it_leaves_no_process_and_keeps_its_data(up, ending):
    user, window = f"/v1/users/{ending.name}", "/v1/aggregation/window/like:post_1:kept"
    before = up.api.ask("GET", window).body.get("count", 0)
    up.api.put(user, {"locale": "fr"})
    sent = up.api.post("/v1/notifications", code_for(ending.name))
    up.api.post("/v1/events/engagement", like(f"before-{ending.name}"))

    children = psutil.Process(up.process.pid).children(recursive=True)
    assert any(child.name() == "java" for child in children)
    up.process.send_signal(ending)
    assert up.process.wait(60) == (-ending if ending == signal.SIGKILL else 0), up.log
    if ending != signal.SIGKILL:
        assert not any(child.is_running() for child in children)
    up.start()
    assert not any(c.is_running() and c.status() != psutil.STATUS_ZOMBIE for c in children)

    assert up.api.get(user)["locale"] == "fr"
    assert up.api.post("/v1/notifications", code_for(ending.name)) == sent
    up.api.post("/v1/events/engagement", like(f"after-{ending.name}"))
    until(lambda: up.api.ask("GET", window).body.get("count") == before + 2)
    assert "Traceback" not in up.log


def refusal(directory, *arguments, **settings):
    usual = {"HTTP__PORT": free_port(), "KAFKA__BOOTSTRAP": f"127.0.0.1:{free_port()}"}
    told = {f"BELFRY_{name}": str(value) for name, value in (usual | settings).items()}
    done = subprocess.run(
        [BELFRY, *arguments],
        env=os.environ | told,
        cwd=directory,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.returncode == 1 and "Traceback" not in done.stderr, done.stderr
    return done.stderr


def test_a_taken_port_names_the_setting_to_change(tmp_path):
    with socket.create_server(("127.0.0.1", port := free_port())):
        for command in ("up", "worker"):
            message = refusal(tmp_path, command, HTTP__PORT=port)
            assert f"127.0.0.1:{port}" in message and "BELFRY_HTTP__PORT" in message
        assert "kafka.bootstrap" in refusal(tmp_path, "up", KAFKA__BOOTSTRAP=f"127.0.0.1:{port}")


def test_it_will_not_listen_beyond_this_machine_with_no_keys(tmp_path):
    assert "`callers`" in refusal(tmp_path, "up", HTTP__HOST="0.0.0.0")


def test_a_faulty_template_stops_it_before_kafka_starts(tmp_path):
    (tmp_path / "bad.toml").write_text("category = ")
    assert "bad.toml:1:" in refusal(tmp_path, "up", "--templates", ".")
    assert not (tmp_path / ".belfry").exists()
