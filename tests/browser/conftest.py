"""Fixtures for tests in Chromium. MYRMEX names the program, and CHROMIUM the browser."""

import os
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

ROOT = Path(__file__).parents[2]

expect.set_options(timeout=30_000)


@pytest.fixture(scope="session")
def myrmex():
    return Path(os.environ.get("MYRMEX", ROOT / "target/debug/myrmex")).resolve()


@pytest.fixture(scope="session")
def demo(myrmex, tmp_path_factory):
    """The output directory of `myrmex demo`: passes under sites/, fixes under fleets/, and a result for each stage."""
    directory = tmp_path_factory.mktemp("demo") / "out"
    subprocess.run([myrmex, "demo", "--out", directory], check=True, capture_output=True)
    return directory


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=os.environ.get("CHROMIUM", "/usr/bin/chromium"))


@pytest.fixture
def page(browser):
    """Fails its test on any error, dialog or request to a host other than the one that the page came from.

    `page.errors` lists them; a test that expects one removes it.
    """
    context = browser.new_context(viewport={"width": 1400, "height": 950})
    page = context.new_page()
    page.errors = []

    def record_external_request(request):
        url = urlsplit(request.url)
        is_same_origin = request.is_navigation_request() or url.netloc == urlsplit(page.url).netloc
        if url.scheme not in ("data", "blob") and not is_same_origin:
            page.errors.append(f"request: {request.url}")

    page.on("request", record_external_request)
    page.on("console", lambda message: message.type == "error" and page.errors.append(f"console: {message.text}"))
    page.on("pageerror", lambda error: page.errors.append(f"exception: {error}"))
    page.on("dialog", lambda dialog: (page.errors.append(f"dialog: {dialog.message}"), dialog.dismiss()))
    yield page
    errors = list(page.errors)
    context.close()
    assert errors == []
