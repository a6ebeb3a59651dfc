"""Drives the Chromium and the Firefox that are on PATH, through one small interface."""

import json
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
CHROMIUM_ARGUMENTS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
]
FIREFOX_SETTINGS = {"marionette.port": 0, "network.dns.disabled": True}
TIMEOUT_SECONDS = 20


def wait_until(get_value, expected=True, timeout=TIMEOUT_SECONDS):
    """Poll `get_value()` until it equals `expected`, and fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while (actual := get_value()) != expected and time.monotonic() < deadline:
        time.sleep(0.03)
    assert actual == expected, f"got {actual!r} after {timeout} s; expected {expected!r}"


def in_chromium_only(test):
    """Run `test` once, in Chromium from the server, in place of once for each browser and URL scheme."""
    test = pytest.mark.parametrize("browser", ["chromium"], indirect=True)(test)
    return pytest.mark.parametrize("page", ["served"], indirect=True)(test)


class Page:
    """One tab. A subclass implements `navigate`, `evaluate`, `click` and `resize`."""

    root = ""

    def __init__(self):
        self.errors = []

    def open(self, path):
        """Load `path`, relative to `root`, as a new document."""
        self.navigate("about:blank")
        self.navigate(f"{self.root}/{path}")

    def reload(self):
        self.open(self.evaluate("location.href").removeprefix(f"{self.root}/"))

    def evaluate_all(self, selector, expression):
        """Return the value of `expression` for each visible element `e` that matches `selector`."""
        elements = f"[...document.querySelectorAll({json.dumps(selector)})].filter((e) => e.checkVisibility())"
        return self.evaluate(f"{elements}.map((e) => {expression})")

    def get_texts(self, selector):
        """Return the whitespace-normalized text of each visible element that matches `selector`."""
        return [" ".join(text.split()) for text in self.evaluate_all(selector, "e.innerText ?? e.textContent")]

    def get_boxes(self, selector):
        """Return the bounding box, in the viewport, of each visible element that matches `selector`."""
        return self.evaluate_all(selector, "e.getBoundingClientRect().toJSON()")

    def assert_texts(self, selector, *texts):
        """Wait until the visible elements that match `selector` have exactly `texts`."""
        wait_until(lambda: self.get_texts(selector), list(texts))

    def assert_contains_text(self, selector, substring):
        """Wait until the visible text of `selector` contains `substring`."""
        wait_until(lambda: substring if substring in (text := " ".join(self.get_texts(selector))) else text, substring)

    def set_field(self, name, value):
        """Set the form field `name` to `value`, and dispatch its input event."""
        field = f"Object.assign(document.querySelector('[name={name}]'), {{value: {json.dumps(value)}}})"
        self.evaluate(f"{field}.dispatchEvent(new Event('input', {{bubbles: true}}))")

    def follow_link(self, selector):
        """Click the link at `selector`, and wait for the new page to load."""
        self.evaluate("window.left = true")
        self.click(selector)
        wait_until(lambda: self.evaluate("!window.left && document.readyState === 'complete'"))


class ChromiumPage(Page):
    def __init__(self, browser):
        super().__init__()
        self.browser = browser
        self.tab = browser.new_page()
        self.tab.on("pageerror", self.errors.append)
        self.tab.on("request", self._record_external_request)
        self.tab.on("response", lambda response: response.status == 404 and self.errors.append(response.url))
        self.navigate = self.tab.goto
        self.evaluate = self.tab.evaluate
        self.click = self.tab.click

    def _record_external_request(self, request):
        if not request.url.startswith(("http://127.0.0.1:", "file:", "blob:")):
            self.errors.append(request.url)

    def follow_link(self, selector):
        with self.tab.expect_navigation():
            self.click(selector)

    def resize(self, width, height):
        self.tab.set_viewport_size({"width": width, "height": height})


class FirefoxPage(Page):
    """A tab driven over Marionette, because Playwright needs a patched Firefox and Selenium needs a driver."""

    def __init__(self, stream):
        super().__init__()
        self._stream = stream
        self._receive_message()
        self._send_command("NewSession")

    def _receive_message(self):
        size = b"".join(iter(lambda: self._stream.read(1) or b":", b":"))
        return json.loads(self._stream.read(int(size)))

    def _send_command(self, command, **parameters):
        message = json.dumps([0, 1, f"WebDriver:{command}", parameters]).encode()
        self._stream.write(b"%d:%s" % (len(message), message))
        self._stream.flush()
        _, _, error, reply = self._receive_message()
        assert not error, error["message"]
        return reply.get("value")

    def navigate(self, url):
        self._send_command("Navigate", url=url)

    def evaluate(self, expression):
        return self._send_command("ExecuteScript", script=f"return {expression}", args=[])

    def click(self, selector):
        self.evaluate(f"document.querySelector({json.dumps(selector)}).scrollIntoView({{block: 'center'}})")
        (element,) = self._send_command("FindElement", using="css selector", value=selector).values()
        self._send_command("ElementClick", id=element)

    def resize(self, width, height):
        """Resize the window. Firefox's minimum width is above a phone's."""
        self._send_command("SetWindowRect", width=width, height=height)


@contextmanager
def launch_chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=CHROMIUM_ARGUMENTS)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def open_chromium_page():
    with launch_chromium() as browser:
        yield ChromiumPage(browser)


@contextmanager
def open_firefox_page():
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in FIREFOX_SETTINGS.items())
        Path(profile, "user.js").write_text("".join(lines))
        command = [FIREFOX, "--headless", "--marionette", "--no-remote", "--profile", profile]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            try:
                port = Path(profile, "MarionetteActivePort")
                wait_until(lambda: port.exists() and port.stat().st_size > 0, timeout=120)
                with socket.create_connection(("127.0.0.1", int(port.read_text())), timeout=120) as connection:
                    yield FirefoxPage(connection.makefile("rwb"))
            finally:
                process.terminate()


BROWSERS = {"chromium": (CHROMIUM, open_chromium_page), "firefox": (FIREFOX, open_firefox_page)}
