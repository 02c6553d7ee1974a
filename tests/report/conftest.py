"""The report's page, opened in Chromium."""

import shutil
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def report(cli, browser):
    """Write the page and open one of its views. It must raise no error and ask for nothing else."""
    page, errors, requests = browser.new_page(offline=True), [], []
    page.set_default_timeout(10_000)
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: requests.append(request.url))
    address = Path("page.html").absolute().as_uri()

    def opened(*arguments, view=""):
        cli("report", *arguments, "--html", "page.html")
        page.goto(f"{address}#{view}")
        return page

    yield opened
    page.close()
    assert not errors
    assert all(url.startswith((address, "data:")) for url in requests)
