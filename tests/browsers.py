"""A fixture for the tests of HTML pages."""

import shutil

import pytest


@pytest.fixture(scope="module")
def browser():
    """Chromium, which can reach nothing but loopback."""
    if not (program := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    hosts = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=["--disable-background-networking", "--disable-quic", hosts]
        )
