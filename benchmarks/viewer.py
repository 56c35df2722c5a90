"""Measures the page of a recording of CPython in Chromium: python -m benchmarks.viewer."""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from selenium.webdriver import ActionChains, Chrome, Keys

from benchmarks import workloads
from tests.support.browser import Page, chromium
from unspool.forking import usable_cores
from unspool.modules.locate import Locator
from unspool.profile.model import Profile
from unspool.reports.formats import FORMATS
from unspool.reports.request import Request
from unspool.sources.opening import open_recording
from unspool.sources.unwinding import Unwinding

# From an input to the end of the frame that answers it, by the page's own clock.
_STOPWATCH = """
for (const type of ["click", "keydown"]) {
  addEventListener(type, ({ timeStamp }) => {
    const isBusy = () => document.querySelector("[aria-busy=true]");
    const whenDrawn = (then) => requestAnimationFrame(() =>
      isBusy() ? whenDrawn(then) : setTimeout(then));
    window.answered = new Promise((resolve) =>
      whenDrawn(() => resolve(performance.now() - timeStamp)));
  }, true);
}
"""
# Where to click, as for Page.pointer, or else which key to press.
_ACTIONS = {
    "zoom to a box": ("#boxes", 0.1, 100),
    "zoom out": ("#reset", 0.5, 9),
    "choose a function": ("#costs button[value]", 0.5, 9),
    "open its code": ("#to-code", Keys.ENTER),
    "go to the next hot line": ("#source", "*"),
    "open another's code": ("#costs tr:nth-child(2) button[value]", 0.5, 9),
    "back to the graph": ("#tab-flame", 0.5, 9),
    "choose the first again": ("#costs button[value]", 0.5, 9),
    "sort its lines": ("#lineSort-self", Keys.ENTER),
    "focus on it": ("#focus", Keys.ENTER),
    "remove the filter": (".chip", 0.5, 9),
    "hide it": ("#hide", Keys.ENTER),
    "show it again": (".chip", 0.5, 9),
    "invert": ("#invert", 0.5, 9),
    "choose a time": ("#lanes", Keys.RIGHT),
    "search": ("#search", "z"),
    "go to a match": ("#search", Keys.ENTER),
    "open the call tree": ("#tab-tree", 0.5, 9),
    "invert the tree": ("#invert", 0.5, 9),
    "close a row": ("#tree", Keys.LEFT),
    "open its hottest path": ("#tree", "*"),
    "open the trust panel": ("#tab-trust", 0.5, 9),
    "show a row of it": ("#methods button", Keys.ENTER),
}


def write_repeated(recording: Path, output: Path, times: int) -> None:
    """The page of a recording in which the same program is run so often, under as many names."""
    with open_recording(recording, Unwinding(Locator((), (), None))) as source:
        once = source.profile
        samples = [sample for batch in once.batches() for sample in batch]
        length = samples[-1].time_ns - samples[0].time_ns
        runs = (
            [s.replace(comm=f"run {n}", tid=n, time_ns=s.time_ns + n * length) for s in samples]
            for n in range(times)
        )
        source.profile = Profile(once.source, runs, once.stacks, once.frames_of)
        FORMATS["html"].write(source, Request(output, "html", None, False, 0, cores=usable_cores()))


def _busy_ms(driver: Chrome) -> float:
    metrics = driver.execute_cdp_cmd("Performance.getMetrics", {})["metrics"]
    return 1000 * next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")


def visit(driver: Chrome, path: Path) -> dict[str, tuple[float, float]]:
    """For each thing that a user does: the wait, and the CPU time of the page's thread, in ms."""
    page = Page(driver, path)
    costs = {"open and draw": (page.drawn_ms, _busy_ms(driver))}
    driver.execute_script(_STOPWATCH)
    for name, (selector, *how) in _ACTIONS.items():
        if len(how) == 1:
            page[selector].send_keys("")
            action = ActionChains(driver).send_keys(*how)
        else:
            page.pointer(selector, *how).perform()
            action = ActionChains(driver).click()
        driver.execute_async_script("requestAnimationFrame(() => setTimeout(arguments[0]))")
        before = _busy_ms(driver)
        action.perform()
        costs[name] = driver.execute_script("return answered"), _busy_ms(driver) - before
    if troubles := page.troubles():
        sys.exit("\n".join(troubles))
    return costs


def show(path: Path, runs: int) -> None:
    with chromium(1440, 900) as driver:
        driver.execute_cdp_cmd("Performance.enable", {"timeDomain": "threadTicks"})
        visits = [visit(driver, path) for _ in range(runs)]
        summary = Page(driver, path)["#summary"].text
    print(f"\n{path.stem}: {summary}, {path.stat().st_size / 1e6:.1f} MB")
    print(f"{'median of ' + str(runs):24} {'wait ms':>8} {'CPU ms':>8}")
    for name in visits[0]:
        wait, busy = map(statistics.median, zip(*(costs[name] for costs in visits), strict=True))
        print(f"{name:24} {wait:8.0f} {busy:8.0f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.viewer", description=__doc__)
    parser.add_argument("--recording", type=Path, metavar="FILE", help="as for benchmarks.speed")
    parser.add_argument("--runs", type=int, default=3, help="how many visits to each page")
    options = parser.parse_args()
    print("Targets for one run: 5 MB, 1000 ms to open and draw, 100 ms for the rest.")
    with tempfile.TemporaryDirectory() as folder:
        recording = options.recording or Path(folder, "perf.data")
        if not recording.exists():
            workloads.cpython(recording, 100_000)
        for name, times in (("one run", 1), ("ten runs", 10)):
            write_repeated(recording, page := Path(folder, f"{name}.html"), times)
            show(page, options.runs)


if __name__ == "__main__":
    main()
