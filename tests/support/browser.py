"""Debian's Chromium, headless, and the viewer's page in it as a user meets it."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from selenium.webdriver import ActionChains, Chrome, ChromeOptions, ChromeService, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.remote.webelement import WebElement
from selenium.webdriver.support.ui import Select

_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-sync "
    "--disable-background-networking --disable-component-update"
)
_ROW = 19  # pixels of a box
_LANE = 20
_LANE_NAMES = 170  # pixels before the lanes
_DRAWN = """
new PerformanceObserver((marks) => arguments[0](marks.getEntries()[0].startTime))
  .observe({ type: "mark", buffered: true });
"""
_CELLS = """
return [...document.querySelectorAll(arguments[0] + " tbody tr")].map((row) =>
  [...row.cells].map((cell) =>
    (cell.querySelector("button") ?? cell.firstChild ?? cell).textContent));
"""
# The pixels of one line across a canvas.
_LINE = """
const [canvas, y] = arguments, copy = new OffscreenCanvas(canvas.width, 1).getContext("2d");
copy.drawImage(canvas, 0, -y);
return Array.from(copy.getImageData(0, 0, canvas.width, 1).data);
"""
_CODE_ROWS = """
const [pane, done] = arguments;
const read = () => document.querySelector("#code[aria-busy=true]") ? setTimeout(read, 5) : done(
  [...document.querySelectorAll(pane + " .code-row")].map((row) =>
    [...row.children].map((cell) => cell.textContent.trim())));
read();
"""
_NEXT_FRAME = "requestAnimationFrame(() => setTimeout(arguments[arguments.length - 1]));"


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
        resize(driver, width, height)
        yield driver


def resize(driver: Chrome, width: int, height: int) -> None:
    size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
    driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)


class Page:
    def __init__(self, driver: Chrome, path: Path, view: str = "") -> None:
        self.driver, self.url = driver, path.resolve().as_uri()
        self._open(self.url + view)
        self.drawn_ms = driver.execute_async_script(_DRAWN)

    def _open(self, url: str) -> None:
        self.driver.get("about:blank")
        self.troubles()
        self.driver.get(url)

    def go(self, view: str) -> "Page":
        """To another view, without opening the page again."""
        self.driver.execute_async_script(f"location.hash = arguments[0]; {_NEXT_FRAME}", view)
        return self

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

    def texts(self, selector: str) -> list[str]:
        script = "return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)"
        return self.driver.execute_script(script, selector)

    def number(self, selector: str, name: str) -> float:
        """A property of an element, such as scrollTop."""
        return self[selector].get_property(name)

    def scroll(self, selector: str, pixels: int) -> None:
        script = f"arguments[0].scrollBy(0, arguments[1]); {_NEXT_FRAME}"
        self.driver.execute_async_script(script, self[selector], pixels)

    def choose_function(self, name: str) -> None:
        """In the table, by the keyboard."""
        self[f"#costs td:is([title^='{name} in '], [title='{name}']) button"].send_keys(Keys.ENTER)

    def code_rows(self, pane: str) -> list[list[str]]:
        """The cells of the rows in sight in `#source` or `#machine`, once they have loaded."""
        return self.driver.execute_async_script(_CODE_ROWS, pane)

    def cursor(self) -> tuple[str, str]:
        """The name and the cost of the box that the keyboard is on."""
        name, _module, cost, *_ = self.texts("#tooltip.docked:not([hidden]) > *")
        return name, cost

    def colour(self, name: str) -> tuple[int, ...]:
        """One of colours.css, as red, green and blue."""
        script = "return getComputedStyle(document.body).getPropertyValue(arguments[0])"
        return tuple(bytes.fromhex(self.driver.execute_script(script, f"--{name}")[1:]))

    def _line(self, canvas: str, y: int) -> list[tuple[int, ...]]:
        data = self.driver.execute_script(_LINE, self[canvas], y)
        return [tuple(data[at : at + 3]) for at in range(0, len(data), 4)]

    def row_colours(self, row: int, y: int = 1) -> list[tuple[int, ...]]:
        """Of each pixel across the flame graph, `y` pixels below the top of a row."""
        return self._line("#boxes", row * _ROW + y)

    def lane(self, lane: int, shares: list[float], y: int = 3) -> list[tuple[int, ...]]:
        """The timeline's colours at some shares of the whole time."""
        colours = self._line("#activity", lane * _LANE + y)[_LANE_NAMES:]
        return [colours[int(share * len(colours))] for share in shares]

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
