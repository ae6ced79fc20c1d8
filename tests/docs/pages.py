"""Reads the fenced blocks, commands and links of the Markdown pages."""

import re
import subprocess
from textwrap import dedent

from tests.support.local import EXAMPLES, ROOT

README = ROOT / "README.md"
TUTORIAL = ROOT / "docs/tutorial.md"
PAGES = [README, EXAMPLES / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


def name_of(page):
    return str(page.relative_to(ROOT))


def blocks(page, language):
    found = _BLOCK.findall(page.read_text("utf-8"))
    return [dedent(text) for marked, text in found if marked == language]


def commands(page):
    """Each command of its console blocks, with the lines of output that are shown after it.

    A command starts with `$ `, and goes on until bash finds it complete.
    """
    found = []
    lines = iter("".join(blocks(page, "console")).splitlines())
    for line in lines:
        if line.startswith("$ "):
            command = line[2:]
            while command.endswith("\\") or _is_unfinished(command):
                command += "\n" + next(lines)
            found.append((command, []))
        else:
            found[-1][1].append(line)
    return found


def links(page):
    prose = re.sub(r"`[^`\n]*`", "", _BLOCK.sub("", page.read_text("utf-8")))
    return re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", _BLOCK.sub("", page.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


def _is_unfinished(command):
    return bool(subprocess.run(["bash", "-nc", command], capture_output=True).stderr)
