"""Headless Chromium, watched for errors and for requests to other hosts."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support.requirements import require

PATIENCE_MILLISECONDS = 90_000


@contextmanager
def chromium():
    program = require(shutil.which("chromium"), "Chromium is not installed")
    expect.set_options(timeout=PATIENCE_MILLISECONDS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@contextmanager
def visit(browser, url, refusals=(), **options):
    """A page that must end with no error but these statuses, which Chromium logs as errors."""
    addresses, errors = [], []
    with browser.new_context(base_url=url, **options) as context:
        context.set_default_timeout(PATIENCE_MILLISECONDS)
        page = context.new_page()
        page.on("request", lambda request: addresses.append(request.url))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        yield page
    assert len(errors) == len(refusals), errors
    for error, status in zip(errors, refusals, strict=True):
        assert f"status of {status}" in error
    assert addresses
    assert [a for a in addresses if not a.startswith((f"{url}/", "data:", "blob:"))] == []
