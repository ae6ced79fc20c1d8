import tomllib

from aiosmtpd.controller import Controller
from aiosmtpd.handlers import Mailbox

from tests.docs.pages import TUTORIAL, blocks
from tests.docs.terminal import follow
from tests.support.broker import free_port
from tests.support.local import Up


def test_the_tutorial_prints_what_it_shows(tmp_path):
    settings = tomllib.loads(blocks(TUTORIAL, "toml")[0])
    provider = settings["providers"]["mail"]
    provider["port"] = free_port()
    server = Controller(Mailbox(tmp_path / "mail"), provider["host"], provider["port"])
    server.start()
    try:
        with Up(tmp_path / "up", **settings) as up:
            follow(TUTORIAL, up, tmp_path)
    finally:
        server.stop()
