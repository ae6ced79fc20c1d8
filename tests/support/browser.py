"""Real Chromium, from the PATH."""

import os
import shutil
from contextlib import contextmanager

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

WIDE, NARROW = {"width": 1280, "height": 900}, {"width": 375, "height": 740}
_NO_CHROMIUM = "The dashboard's browser tests need `chromium` on the PATH"
# Pages are on loopback, and the browser has no business anywhere else.
_OFFLINE = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]

# The usual 5 s is no longer than a worker may hold a request.
expect.set_options(timeout=20_000)


def find_chromium():
    """Without one, a test is skipped. In CI it fails."""
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(_NO_CHROMIUM)
    return path


@contextmanager
def chromium():
    path = find_chromium()
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=_OFFLINE)


@contextmanager
def open_page(browser, url, viewport=WIDE, **options):
    """A page with no cookies. `.requested` lists its URLs, and `.faults` its script errors and
    whatever its content security policy refused."""
    with browser.new_context(base_url=url, viewport=viewport, **options) as context:
        page = context.new_page()
        page.requested, page.faults = [], []
        page.on("request", lambda request: page.requested.append(request.url))
        page.on("pageerror", lambda error: page.faults.append(str(error)))
        page.on("console", lambda m: "Security Policy" in m.text and page.faults.append(m.text))
        yield page


def serious_faults(page):
    """What axe-core holds against the page, leaving out emails, which are their authors' work."""
    options = {"resultTypes": ["violations"], "iframes": False}
    page.evaluate(Axe().axe_script)
    violations = page.evaluate("options => axe.run(options)", options)["violations"]
    serious = (each for each in violations if each["impact"] in ("serious", "critical"))
    return [(each["id"], [node["html"] for node in each["nodes"][:3]]) for each in serious]
