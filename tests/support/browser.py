"""Debian's Chromium, headless, and the viewer's page in it as a user meets it."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from selenium.webdriver import ActionChains, Chrome, ChromeOptions, ChromeService
from selenium.webdriver.common.by import By
from selenium.webdriver.remote.webelement import WebElement
from selenium.webdriver.support.ui import Select

_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-sync "
    "--disable-background-networking --disable-component-update"
)
_ROW = 19  # pixels of a box
_DRAWN = """
new PerformanceObserver((marks) => arguments[0](marks.getEntries()[0].startTime))
  .observe({ type: "mark", buffered: true });
"""
_CELLS = """
return [...document.querySelectorAll(arguments[0] + " tbody tr")].map((row) =>
  [...row.cells].map((cell) => (cell.querySelector("button") ?? cell.firstChild).textContent));
"""


@contextlib.contextmanager
def chromium(width: int = 1280, height: int = 800) -> Iterator[Chrome]:
    """Given both programs, Selenium downloads nothing."""
    options = ChromeOptions()
    options.binary_location = shutil.which("chromium")
    as_root = ["--no-sandbox"] * (os.geteuid() == 0)  # without which it will not start
    for flag in (*_FLAGS.split(), *as_root):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with Chrome(options, ChromeService(shutil.which("chromedriver"))) as driver:
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        yield driver


class Page:
    def __init__(self, driver: Chrome, path: Path, view: str = "") -> None:
        self.driver, self.url = driver, path.resolve().as_uri()
        driver.get("about:blank")
        self.troubles()
        driver.get(self.url + view)
        self.drawn_ms = driver.execute_async_script(_DRAWN)

    def __getitem__(self, selector: str) -> WebElement:
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    @property
    def view(self) -> str:
        return self.driver.current_url.removeprefix(self.url)

    def troubles(self) -> list[str]:
        """What the console has shown, and what has been requested, since the last call."""
        log = self.driver.get_log
        events = (json.loads(entry["message"])["message"] for entry in log("performance"))
        sent = (event for event in events if event["method"] == "Network.requestWillBeSent")
        urls = {event["params"]["request"]["url"] for event in sent} - {self.url, "data:,"}
        return [*urls, *(entry["message"] for entry in log("browser"))]

    def cells(self, table: str) -> list[list[str]]:
        return self.driver.execute_script(_CELLS, table)

    def choose(self, menu: str, value: object) -> None:
        Select(self[menu]).select_by_value(str(value))

    def press(self, *keys: str) -> None:
        ActionChains(self.driver).send_keys(*keys).perform()

    def pointer(self, selector: str, share: float, y: float) -> ActionChains:
        """Moves to a share of the element's width, `y` pixels below its top."""
        area, actions = self[selector].rect, ActionChains(self.driver, duration=0)
        x = area["x"] + share * area["width"]
        actions.w3c_actions.pointer_action.move_to_location(x, area["y"] + y)
        return actions

    def at_box(self, row: int, share: float) -> ActionChains:
        return self.pointer("#boxes", share, (row + 0.5) * _ROW)

    def tip(self, row: int, share: float) -> list[str]:
        """The lines of the tooltip of the box that is there."""
        self.at_box(row, share).perform()
        return self["#tooltip"].text.splitlines()

    def column(self, share: float) -> list[str]:
        """The names of the boxes, from the top down."""
        names: list[str] = []
        while tip := self.tip(len(names), share):
            names.append(tip[0])
        return names

    def pixels(self, row: int, share: float) -> list[int]:
        """A patch of the flame graph that is as high as a box, as RGBA."""
        script = """
        const [canvas, share, y, height] = arguments, copy = new OffscreenCanvas(14, height);
        copy.getContext("2d").drawImage(canvas, -Math.round(share * canvas.width), -y);
        return [...copy.getContext("2d").getImageData(0, 0, 14, height).data];
        """
        return self.driver.execute_script(script, self["#boxes"], share, row * _ROW, _ROW - 1)

    def drag(self, start: float, stop: float) -> None:
        """Over the timeline, between two shares of the whole time."""
        width, held = self["#span"].rect["width"], self.pointer("#span", start, 5).click_and_hold()
        held.move_by_offset(round((stop - start) * width), 0).release().perform()
