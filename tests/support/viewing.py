"""Fixtures that open the viewer's page, and fail a test in which it errs or asks for anything."""

from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from .browser import Chrome, Page, chromium
from .command import unspool
from .tools import require


def page_of(folder: Path, *arguments: object) -> Path:
    unspool("report", *arguments, "-o", folder / "profile.html")
    return folder / "profile.html"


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
