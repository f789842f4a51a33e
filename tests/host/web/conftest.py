import os

import pytest

from support.skips import program

SCREENS = {
    "desktop": {"viewport": {"width": 1366, "height": 800}},
    "phone": {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True},
}
WAIT_MS = 60_000


@pytest.fixture(scope="module")
def chromium():
    from playwright.sync_api import sync_playwright

    path = os.environ.get("K210_CHROMIUM") or program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path) as browser:
        yield browser


@pytest.fixture
def expect():
    from playwright.sync_api import expect

    expect.set_options(timeout=WAIT_MS)
    return expect


@pytest.fixture
def open_page(chromium):
    """Opens a link in a fresh browser profile. An error in the page's scripts fails the test."""
    errors, profiles = [], []

    def open_(link, screen="desktop", **options):
        profiles.append(chromium.new_context(**SCREENS[screen], **options))
        page = profiles[-1].new_page()
        page.set_default_timeout(WAIT_MS)
        page.on("pageerror", errors.append)
        page.goto(link)
        return page

    yield open_
    for profile in profiles:
        profile.close()
    assert not errors
