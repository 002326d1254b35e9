"""Headless Chromium, watched for errors and for requests to other hosts."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support.requirements import require

TIMEOUT_MILLISECONDS = 90_000


@contextmanager
def chromium():
    program = require(shutil.which("chromium"), "Chromium is not installed")
    expect.set_options(timeout=TIMEOUT_MILLISECONDS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@contextmanager
def visit(browser, url, refusals=(), **options):
    """Gives a page, and afterwards checks that it logged no error and contacted no other host.

    `refusals` are the error statuses that the test expects, since Chromium logs those as errors.
    """
    addresses = []
    errors = []

    def record_error(message):
        if message.type == "error":
            errors.append(message.text)

    with browser.new_context(base_url=url, **options) as context:
        context.set_default_timeout(TIMEOUT_MILLISECONDS)
        page = context.new_page()
        page.on("request", lambda request: addresses.append(request.url))
        page.on("console", record_error)
        page.on("pageerror", lambda error: errors.append(str(error)))
        yield page
    assert len(errors) == len(refusals), errors
    for error, status in zip(errors, refusals, strict=True):
        assert f"status of {status}" in error
    assert addresses
    local = (f"{url}/", "data:", "blob:")
    assert [address for address in addresses if not address.startswith(local)] == []
