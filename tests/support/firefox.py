"""Debian's Firefox, headless, for Selenium.

Debian has no geckodriver. All that it would do here is to rename WebDriver's commands and pass them
to Marionette, the server inside Firefox.
"""

import contextlib
import json
import os
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path

from selenium.common import WebDriverException
from selenium.webdriver import FirefoxOptions, Remote
from selenium.webdriver.remote.command import Command

from .browser import Page

_PREFERENCES = {
    "marionette.port": 0,  # any that is free, which it then prints
    # Marionette turns updates and telemetry off. These are for all else that would go out.
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "dom.push.connection.enabled": False,
    # Fewer processes start sooner.
    "dom.ipc.processPrelaunch.enabled": False,
    "browser.newtab.preload": False,
    "fission.autostart": False,
}
_COMMANDS = {
    Command.NEW_SESSION: "NewSession",
    Command.GET: "Navigate",
    Command.GO_BACK: "Back",
    Command.GET_CURRENT_URL: "GetCurrentURL",
    Command.W3C_EXECUTE_SCRIPT: "ExecuteScript",
    Command.W3C_EXECUTE_SCRIPT_ASYNC: "ExecuteAsyncScript",
    Command.W3C_ACTIONS: "PerformActions",
    Command.FIND_ELEMENT: "FindElement",
    Command.CLICK_ELEMENT: "ElementClick",
    Command.GET_ELEMENT_TEXT: "GetElementText",
    Command.GET_ELEMENT_RECT: "GetElementRect",
    Command.SCREENSHOT: "TakeScreenshot",
}


class _Marionette:
    """Each message is its length in bytes, a colon, and JSON."""

    def __init__(self, connection: socket.socket) -> None:
        self._stream = connection.makefile("rwb")
        self._receive()  # its greeting

    def _receive(self) -> list:
        length = b"".join(iter(lambda: self._stream.read(1) or b":", b":"))
        return json.loads(self._stream.read(int(length)))

    def execute(self, command: str, parameters: dict) -> dict:
        message = json.dumps([0, 1, f"WebDriver:{_COMMANDS[command]}", parameters])
        self._stream.write(f"{len(message)}:{message}".encode())
        self._stream.flush()
        _kind, _number, error, result = self._receive()
        if error:
            raise WebDriverException(error["message"])
        return result if "value" in result else {"value": result}


def _port_of(process: subprocess.Popen[str]) -> int:
    said = []
    for line in process.stdout:
        if "Listening on port" in line:
            return int(line.split()[-1])
        said.append(line)
    raise WebDriverException(f"Firefox did not start: {''.join(said)}")


@contextlib.contextmanager
def firefox(folder: Path) -> Iterator[Remote]:
    """`folder` is an empty one, for its profile."""
    lines = (f"user_pref({json.dumps(k)}, {json.dumps(v)});\n" for k, v in _PREFERENCES.items())
    (folder / "user.js").write_text("".join(lines))
    command = "firefox-esr", "--headless", "--marionette", "--no-remote", "--profile", folder
    size = {"MOZ_HEADLESS_WIDTH": "1400", "MOZ_HEADLESS_HEIGHT": "1000"}
    with subprocess.Popen(
        command,
        env=os.environ | size | {"HOME": str(folder)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            with socket.create_connection(("127.0.0.1", _port_of(process)), 120) as connection:
                yield Remote(_Marionette(connection), options=FirefoxOptions())
        finally:
            process.kill()


class FirefoxPage(Page):
    """Marionette has no log, so errors are collected in the page, once it has opened."""

    def _open(self, url: str) -> None:
        self.driver.get("about:blank")
        self.driver.get(url)
        self.driver.execute_script(
            "const errors = window.errors = [];"
            "window.addEventListener('error', ({ message }) => errors.push(message));"
        )

    def troubles(self) -> list[str]:
        return self.driver.execute_script("return window.errors.splice(0)")
