"""A channel is one module. These add one to a copy of `agents/`, and change nothing else."""

import ast
import os
import shutil
import subprocess
import sys

import pytest

from agents.channels import all_channels, get_channel
from schemas.content import CHANNEL_NAMES
from tests.support.local import ROOT

PAGER = """
from agents.channels.base import Channel, Destination


class PagerChannel(Channel):
    name, letter = "pager", "%s"
    fields = ("body", "title")
    max_size, size_unit, may_shorten = 12, "characters", True

    def destinations(self, user):
        return [Destination(f"pager:{user.phone}")] if user.phone else []

    def size(self, content):
        return len(content.body)


PAGER = PagerChannel()
"""
TEMPLATE = """
category = "alerts"
priority = "transactional"
channels = ["pager", "push"]
variables = { text = "string" }
[locales.en]
pager = { title = "Ops", body = "{{ text }}" }
push.body = "{{ text }}"
"""


def page_someone():
    """Runs in the copy, which has the pager."""
    from agents.providers.base import DeadAddress
    from schemas.public import json_schemas
    from tests.support.scenes import PHONE, Scene
    from tests.support.world import Scripted

    pager = Scripted("pager")
    scene = Scene(providers={"beeper": pager, "push": Scripted("push")})
    scene.template("page", TEMPLATE)

    def page(user_id="ana"):
        sent = scene.send("page", user_id, "Disk is nearly full", channels=["pager"])
        return scene.outcome(sent)

    sent = scene.send("page", text="Disk is nearly full")
    (message,) = pager.accepted
    assert (message.content.title, message.content.body) == ("Ops", "Disk is nea…")
    assert message.address == f"pager:{PHONE}"
    assert {(e.channel, e.delivery_id, e.status) for e in scene.status(sent).per_channel} == {
        ("pager", f"{sent}-g0", "sent"),
        ("push", f"{sent}-p0", "sent"),
    }

    scene.update("ben", email="ben@example.com")
    assert page("ben") == ("suppressed", "no_address")
    scene.prefer(channels={"pager": False})
    assert page() == ("suppressed", "channel_opt_out")
    scene.prefer(channels={"pager": True})
    pager.fail(DeadAddress("gone"))
    assert page() == ("bounced", "dead_address")
    assert page() == ("suppressed", "address_suppressed")
    assert scene.user("ana").suppressions == {"pager": "bounce"}

    for topic in ("notifications-transactional", "user-updates", "notification-status"):
        assert b'"pager"' in json_schemas()[topic]


def run_with_pager(directory, letter):
    shutil.copytree(ROOT / "agents", directory / "agents")
    (directory / "agents/channels/pager.py").write_text(PAGER % letter)
    command = "from tests.agents.channels.test_new_channel import page_someone; page_someone()"
    return subprocess.run(
        [sys.executable, "-c", command],
        cwd=directory,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )


def test_a_channel_needs_only_a_module_and_a_provider(tmp_path):
    result = run_with_pager(tmp_path, "g")
    assert result.returncode == 0, result.stderr


def test_two_channels_cannot_share_a_letter(tmp_path):
    assert "a letter of its own" in run_with_pager(tmp_path, "p").stderr


def test_an_unknown_name_is_no_channel():
    assert {channel.name for channel in all_channels()} == set(CHANNEL_NAMES)
    with pytest.raises(KeyError):
        get_channel("fax")


def test_no_agent_compares_anything_with_a_channels_name():
    found = [
        f"{path.relative_to(ROOT)}:{part.lineno}"
        for path in (ROOT / "agents").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Compare | ast.MatchValue)
        for part in ast.walk(node)
        if isinstance(part, ast.Constant) and part.value in CHANNEL_NAMES
    ]
    assert found == []
