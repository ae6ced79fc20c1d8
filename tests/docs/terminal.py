"""Types a page's commands into bash, as a reader would, with `belfry up` running."""

import os
import re
import subprocess
from pathlib import Path

from tests.docs.pages import commands
from tests.support.deployment import BELFRY, until


def run(script, up, directory, *options):
    told = {
        "BELFRY_URL": up.api.url,
        "BELFRY_HTTP__PORT": str(up.api.port),
        "BELFRY_KAFKA__BOOTSTRAP": up.bootstrap,
        "PATH": f"{Path(BELFRY).parent}{os.pathsep}{os.environ['PATH']}",
    }
    return subprocess.run(
        ["bash", *options, "-c", script],
        cwd=directory,
        env=os.environ | told,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=120,
    )


def follow(page, up, directory):
    """Every command must succeed, and print what the page shows, where `…` is any text.

    One whose output is shown must only read: it is repeated until Belfry has caught up.
    """
    typed = commands(page)
    assert any(shown for _, shown in typed)
    for command, shown in typed:
        if shown:
            _until_printed(command, shown, up, directory)
        else:
            done = run(command, up, directory, "-eo", "pipefail")
            assert done.returncode == 0, f"{command}\n{done.stdout}"


def _until_printed(command, shown, up, directory):
    pattern = re.compile(".*".join(map(re.escape, "\n".join(shown).split("…"))), re.DOTALL)

    def printed():
        return run(command, up, directory).stdout.rstrip()

    until(lambda: pattern.fullmatch(printed()), 30, lambda: f"{command}\n{printed()}")
