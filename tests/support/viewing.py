"""Fixtures that open the viewer's page, and fail a test in which it errs or asks for anything."""

from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from unspool.outputs.columns import Columns
from unspool.outputs.html import page as html
from unspool.profile.model import CALLS, Profile

from . import large_profiles
from .browser import Chrome, Page, chromium
from .command import unspool
from .tools import require


def page_of(folder: Path, *arguments: object) -> Path:
    unspool("report", *arguments, "-o", folder / "profile.html")
    return folder / "profile.html"


def written(folder: Path, profile: Profile) -> Path:
    """The page of a profile that no file holds."""
    columns = Columns(profile, by_period=profile.summed)
    text = html(columns, profile.source, sorted(columns.events, key=_order), False, {}, [])
    (path := folder / "made.html").write_text(text, "utf-8")
    return path


def _order(event: str) -> tuple[bool, str]:
    return event == CALLS, event


@pytest.fixture(scope="session")
def busy(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return written(tmp_path_factory.mktemp("busy"), large_profiles.busy())


@pytest.fixture(scope="session")
def driver() -> Iterator[Chrome]:
    require("chromium", "chromedriver")
    with chromium() as started:
        yield started


@pytest.fixture
def visit(driver: Chrome) -> Iterator[Callable[..., Page]]:
    latest: list[Page] = []

    def open_page(path: Path, view: str = "") -> Page:
        assert not latest or latest.pop().troubles() == []
        latest.append(Page(driver, path, view))
        return latest[0]

    yield open_page
    assert [trouble for page in latest for trouble in page.troubles()] == []


@pytest.fixture
def busy_page(driver: Chrome, busy: Path, _left_open: list[Page]) -> Iterator[Page]:
    """At its first view. Opening is most of a test's time, so the last test's page may be kept.

    It is not for tests of what the URL does not hold, such as the cursor and the panes' sizes.
    """
    if not driver.execute_script("document.activeElement?.blur(); return window.isLeftOpen"):
        _left_open[:] = [Page(driver, busy)]
        driver.execute_script("window.isLeftOpen = true")
    yield (page := _left_open[0].go(""))
    assert page.troubles() == []


@pytest.fixture(scope="session")
def _left_open() -> list[Page]:
    return []
