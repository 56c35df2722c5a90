"""The page of `stack --group -o crashes.html`, used as a person would in Chromium."""

import os
import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path
from typing import NamedTuple

import pytest
from selenium.webdriver import Keys

from tests.support import Program, faults, unspool
from tests.support.browser import Chrome, Page
from unspool.frames import End, Frame, Kind, Method
from unspool.outputs.crash_page import crash_page
from unspool.outputs.threads import frame_lines
from unspool.profile.crashes import Build, Group
from unspool.stacks import CauseKind, Stack

_NOON = datetime(2024, 3, 1, 12, tzinfo=UTC)
_HOSTILE = "\"'></td></table></style><img src=x onerror=alert(1)><!--&lt;$title\x1b\u202e\udcff"
_AS_SHOWN = _HOSTILE[:-3] + r"\x1b\x202e\xff"


class CrashPage(Page):
    """It has no script, and so nothing to wait for."""

    def __init__(self, driver: Chrome, path: Path) -> None:
        self.driver, self.url = driver, path.as_uri()
        driver.get("about:blank")
        self.troubles()
        driver.get(self.url)

    def each(self, selector: str, expression: str = "it.textContent") -> list:
        script = f"return [...document.querySelectorAll(arguments[0])].map((it) => {expression})"
        return self.driver.execute_script(script, selector)

    def rows(self, table: str) -> list[list[str]]:
        return self.each(f"{table} tr", "[...it.cells].map((cell) => cell.textContent)")

    def in_sight(self, selector: str) -> list[str]:
        texts = self.each(selector, "it.checkVisibility() && it.textContent")
        return [text for text in texts if text]


@pytest.fixture
def show(driver: Chrome, tmp_path: Path) -> Iterator[Callable[[str], CrashPage]]:
    """Fails a test in which the page errs, breaks its own policy or asks for anything."""
    pages: list[CrashPage] = []

    def opened(html: str) -> CrashPage:
        assert not pages or pages.pop().troubles() == []
        (tmp_path / "crashes.html").write_bytes(html.encode())
        pages.append(CrashPage(driver, tmp_path / "crashes.html"))
        return pages[0]

    yield opened
    assert [trouble for page in pages for trouble in page.troubles()] == []


def _frame(function: str, kind: Kind = Kind.CALL, method: Method = Method.CFI) -> Frame:
    return Frame(0x1000, kind, method, function, module="/bin/app")


def _group(signature: str, count: int = 1, frames=None, end=End.OUTERMOST, **fields) -> Group:
    frames = tuple(frames or [_frame("main")])
    thread = Stack(pid=7, tid=7, comm="app", source="core", end=end, frames=frames)
    builds = (Build("/bin/app", "ab" * 20, "arm", count),)
    plain = Group(signature, count, None, None, None, None, builds, ("core",), thread)
    return plain._replace(**fields)


class Fleet(NamedTuple):
    dumps: Path
    builds: list[Program]

    def page(self, *options: object) -> str:
        output = self.dumps.parent / "crashes.html"
        unspool("stack", self.dumps, "--group", "-o", output, *options, status=1)
        return output.read_text()


@pytest.fixture(scope="module")
def fleet(tmp_path_factory: pytest.TempPathFactory) -> Fleet:
    """Three crashes alike in two builds, a day apart; one in a handler; and a damaged dump."""
    top = tmp_path_factory.mktemp("fleet")
    old, new = faults.native(top / "old", "-O1 -g"), faults.native(top / "new")
    (dumps := top / "dumps").mkdir()
    for day, (program, mode) in enumerate([(new, "nested"), (old, ""), (new, ""), (new, "")]):
        core = faults.kernel_core(program, mode, dumps / f"core.{day}").core
        os.utime(core, ((_NOON + timedelta(day)).timestamp(),) * 2)
    (dumps / "core.cut").write_bytes(core.read_bytes()[:20])
    return Fleet(dumps, [new, old])


def test_a_folder_of_dumps_becomes_a_list_of_its_bugs(show, fleet: Fleet) -> None:
    page = show(fleet.page())
    assert page.each("header > *")[1:] == [
        str(fleet.dumps),
        "4 crashes in 2 groups",
        "2024-03-01 12:00 to 2024-03-04 12:00 UTC",
        "1 dump could not be read",
    ]
    assert (page.each(".count"), page.each(".share")) == (["3", "1"], ["75.0%", "25.0%"])
    text = unspool("stack", fleet.dumps, "--group", status=1).out
    assert page.each("h2") == re.findall(r"^\d+ x (.*)", text, re.M)
    assert page.each(".why") == ["null pointer a write to 0x18"] * 2

    first = ".group:first-of-type"
    rows = page.rows(f"{first} .stack")
    assert [row[1].partition("+")[0] for row in rows[:9]] == faults.CHAINS[""]
    assert rows[0][2].endswith(f"faults.c:{faults.FAULT_LINE}") and rows[0][3] == "faults"
    assert page.each(f"{first} .stack b") == faults.CHAINS[""]  # and none of the C library's
    assert page.rows(f"{first} .builds") == [
        [count, f"{program.file}{program.build_id.hex()}", "x86_64"]
        for count, program in zip("21", fleet.builds, strict=True)
    ]
    assert page.each(f"{first} dd") == ["2024-03-02 12:00:00 UTC", "2024-03-04 12:00:00 UTC"]
    assert page.each(f"{first} li") == [str(fleet.dumps / f"core.{n}") for n in (1, 2, 3)]
    assert page.in_sight(".group:last-of-type mark.signal") == ["signal"] * 2
    assert page.each("script") == []


def test_the_same_dumps_give_the_same_bytes_anywhere(fleet: Fleet, monkeypatch) -> None:
    here = fleet.page("--jobs", 1)
    monkeypatch.setenv("TZ", "EAST-9")
    assert fleet.page("--jobs", 2) == here
    east = _NOON.astimezone(timezone(timedelta(hours=9)))
    pages = {crash_page([_group("a", first_time=t, last_time=t)]) for t in (_NOON, east)}
    assert len(pages) == 1


def test_frames_that_are_not_plain_calls_are_marked(show) -> None:
    frames = [
        _frame("inlined", Kind.INLINE, Method.SCAN),
        _frame("scanned", method=Method.SCAN),
        _frame("jumped", Kind.TAIL_CALL),
        _frame("restore", Kind.SIGNAL),
        _frame("handle", Kind.PYTHON, Method.SCAN)._replace(file="app.py", line=3),
        _frame("chained", method=Method.FRAME_POINTER)._replace(function_offset=16),
    ]
    groups = [_group("a", frames=frames, end=End.MISSING_BINARY)]
    page = show(crash_page(groups))
    *rows, last = page.rows(".stack")
    assert rows == [
        ["#0", "inlined inline", "", "app"],
        ["#1", "scanned by scan", "", "app"],
        ["#2", "jumped tail-call", "", "app"],
        ["#3", "restore signal", "", "app"],
        ["#4", "handle python", "app.py:3", ""],
        ["#5", "chained+0x10 by frame-pointer", "", "app"],
    ]
    assert last[1].startswith("missing-binary: ") and "missing-binary" in page[".why"].text
    assert show(crash_page(groups, caller_first=True)).rows(".stack") == [last, *rows[::-1]]


@pytest.mark.parametrize("end", sorted(set(End) - {End.OUTERMOST}))
def test_every_end_is_put_in_words(end: End) -> None:
    assert re.search(rf"<b>{end}</b>: \w+ \w+", crash_page([_group("a", end=end)]))


@pytest.mark.parametrize("middle", [["even", "odd"] * 500, [f"f{n}" for n in range(700)]])
def test_a_deep_stack_is_folded_as_in_text(show, middle: list[str]) -> None:
    frames = list(map(_frame, ["leaf", *middle, "main"]))
    lines = frame_lines(frames, End.OUTERMOST, False, "--json without --group")
    wanted = [line[6:] if "..." in line else line.split()[0] for line in lines]
    rows = show(crash_page([_group("a", frames=frames)])).rows(".stack")
    assert [number or text.removeprefix("… ") for number, text, *_ in rows] == wanted
    assert len(rows) < len(frames)


def _hostile(name: str) -> str:
    frames = tuple(
        Frame(1, kind, Method.CFI, name, 4, name, 1, name, function_suffix=name) for kind in Kind
    )
    thread = Stack(
        pid=1, tid=1, comm=name, source=name, end=End.NO_RULE, python_end=name, frames=frames
    )
    builds = (Build(name, name, name, 1),) * 8
    return crash_page(
        [Group(name, 8, CauseKind.ABORT, name, _NOON, _NOON, builds, (name,), thread)], name
    )


def test_names_stay_text(show) -> None:
    shape = "[it.tagName, ...it.getAttributeNames()].join()"
    harmless = show(_hostile("x")).each(":not(wbr)", shape)
    page = show(_hostile(_HOSTILE))
    assert page.each(":not(wbr)", shape) == harmless
    for selector in "h1", "h2", "pre", "li", ".builds code", ".stack tr:first-child b":
        assert set(page.each(selector)) == {_AS_SHOWN}, selector
    assert page.driver.title == f"{_AS_SHOWN} · unspool"
    assert page.each("td[title]", "it.title")[0] == f"0x1 in {_AS_SHOWN}"
    assert show(_hostile("half \ud800")).each("h2") == [r"half \ud800"]


def test_a_group_opens_and_a_cause_can_be_chosen(show) -> None:
    causes = CauseKind.ABORT, CauseKind.NULL_POINTER, None, CauseKind.NULL_POINTER
    builds = tuple(Build("/bin/app", f"{n:02x}", "arm", 1) for n in range(9))
    groups = [_group(f"g{n}", 10 + n, cause=c, builds=builds) for n, c in enumerate(causes)]
    page = show(crash_page(groups))
    assert page.in_sight("h2") == ["g3", "g2", "g1", "g0"] and not page.in_sight(".stack")
    page["summary"].click()
    assert len(page.in_sight(".stack")) == 1 and page.in_sight("aside p") == ["and 12 more"]
    assert page.in_sight("aside summary") == ["3 more builds"]
    page["aside summary"].click()
    assert page.in_sight("code") == [build.build_id for build in builds]

    assert page.each("label") == ["all 46", "null pointer 24", "unknown 12", "abort 10"]
    page["label:nth-child(2)"].click()
    assert page.in_sight("h2") == ["g3", "g1"]
    page.press(Keys.ARROW_RIGHT)
    assert page.in_sight("h2") == ["g2"]


def test_bars_show_a_groups_share_and_its_part_of_the_period(show) -> None:
    days = [_NOON + timedelta(n) for n in range(11)]
    old = _group("old", 3, first_time=days[0], last_time=days[4])
    new = _group("new", 1, first_time=days[9], last_time=days[10])
    page = show(crash_page([old, new]))

    def values(selector: str, variable: str) -> list[str]:
        return page.each(selector, f"getComputedStyle(it).getPropertyValue('{variable}')")

    assert values(".share", "--share") == ["75%", "25%"]
    assert (values(".seen", "--before"), values(".seen", "--after")) == (
        ["0%", "90%"],
        ["60%", "0%"],
    )


def test_from_no_group_to_thousands(show) -> None:
    assert show(crash_page([]))["main"].text.endswith("No crashes.")
    groups = [_group("common", 10**7), *(_group(f"rare {n}") for n in range(4999))]
    page = show(crash_page(groups))
    assert page["#totals"].text == "10,004,999 crashes in 5,000 groups"
    assert page.each(".share")[:2] == [">99.9%", "<0.1%"]
    assert page.each("h2") == [group.signature for group in groups]


def test_a_phone_in_the_dark(show, driver: Chrome) -> None:
    page, before = show(_hostile("long_name" * 40)), driver.execute_script("return innerWidth")
    colours = "getComputedStyle(it).backgroundColor"
    assert page.each("body", colours) == ["rgb(255, 255, 255)"]

    def emulate(width: int, scheme: str) -> None:
        size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})

    try:
        emulate(360, "dark")
        assert page.each("body", colours) == ["rgb(21, 24, 30)"]
        edges = page.each("h1, h2, pre, td, li, code", "it.getBoundingClientRect().right")
        assert 300 < max(edges) <= 360
    finally:
        emulate(before, "")
