import json
import re
import shutil
import subprocess
import tomllib

import pytest

from agents.documents import KINDS
from app.settings import load_settings
from app.templates.files import load_file, read_file
from schemas.public import json_schemas
from tests.docs import settings_page
from tests.docs.pages import PAGES, README, TUTORIAL, anchors, blocks, commands, links, name_of
from tests.docs.terminal import follow, run
from tests.support.deployment import BELFRY
from tests.support.local import EXAMPLES, ROOT, Up


def pages_with(language, but=()):
    pages = [page for page in PAGES if blocks(page, language) and page not in but]
    return pytest.mark.parametrize("page", pages, ids=name_of)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    directory = tmp_path_factory.mktemp("docs") / "up"
    options = ("--demo", "--templates", EXAMPLES / "templates")
    with Up(directory, *options, aggregation={"window": "2s"}) as up:
        yield up


def test_the_readme_prints_what_it_shows(demo, tmp_path):
    follow(README, demo, tmp_path)


@pages_with("console", but=(README, TUTORIAL))
def test_every_command_succeeds(demo, page, tmp_path):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    script = ["set -o pipefail"]
    for command, _ in commands(page):
        assert not re.search(r":(8080|9092)\b", command), "Write $BELFRY_URL, not a port"
        script += [command, '[ $? = 0 ] || { echo "Failed before line $LINENO" >&2; exit 1; }']
    done = run("\n".join(script), demo, tmp_path, "-v")
    assert done.returncode == 0, done.stdout[-3000:]
    # Without --fail, curl exits with 0 whatever the status.
    refused = re.search(r'^\{"status":[45]\d\d,"title".*', done.stdout, re.MULTILINE)
    assert not refused or refused[0] in page.read_text("utf-8")


@pages_with("toml")
def test_every_toml_block_is_settings_or_a_template(page, tmp_path):
    for block in blocks(page, "toml"):
        (path := tmp_path / "block.toml").write_text(block, "utf-8")
        if kind := next((each for each in KINDS if block.startswith(f"# {each.plural}/")), None):
            assert read_file(path, kind).version
        elif "locales" in tomllib.loads(block):
            assert load_file(path).version
        else:
            secrets = re.findall(r"BELFRY_\w+(?:KEY|TOKEN|SECRET|PASSWORD)\b", block)
            assert load_settings(path, dict.fromkeys(secrets, "s" * 32))


@pages_with("json")
def test_every_json_block_parses(page):
    assert all(json.loads(block) is not None for block in blocks(page, "json"))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_link_leads_somewhere(page):
    def is_broken(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return not target.exists() or (anchor and anchor not in anchors(target))

    assert list(filter(is_broken, links(page))) == []


def test_the_settings_page_is_current():
    assert settings_page.PAGE.read_text("utf-8") == settings_page.page(), settings_page.__doc__


def test_the_json_schemas_are_current(tmp_path):
    subprocess.run([BELFRY, "schemas", tmp_path], check=True)
    made, kept = (
        {f.stem: f.read_bytes() for f in d.iterdir()} for d in (tmp_path, ROOT / "docs/schemas")
    )
    assert kept == made == json_schemas(), "Run `belfry schemas docs/schemas`"
