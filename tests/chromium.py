"""A page in headless Chromium, on which any script error, dialog or request to another machine is a fault."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

MARKUP = "<img src=x onerror=alert(1)></script>"
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
LOCAL = ("file:", "data:", "blob:", "http://127.0.0.1:")


@contextmanager
def open_page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        page, faults = browser.new_page(), []
        page.on("dialog", lambda dialog: faults.append(dialog))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: request.url.startswith(LOCAL) or faults.append(request.url))
        yield page
        browser.close()
    assert not faults
