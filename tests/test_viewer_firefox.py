"""The page in Firefox. It is one test, since the browser takes seconds to start."""

from pathlib import Path

from selenium.webdriver import Keys

from tests.support import DEMO
from tests.support.firefox import FirefoxPage, firefox
from tests.support.large_profiles import CYCLES, share
from tests.support.tools import require
from tests.support.viewing import page_of


def test_opening_zooming_and_searching(busy: Path, tmp_path: Path) -> None:
    require("firefox-esr")
    with firefox(tmp_path) as driver:
        page = FirefoxPage(driver, busy, "#theme=dark")
        assert page["#summary"].text == "20,000 samples of cycles in 10 s"
        assert page.cells("#costs")[0] == ["20.0%", "30.0%", "sort"]
        assert max(page.colour("ground")) < 128

        assert page.tip(3, 0.3)[::2][:2] == ["eval", "22.0% · 4,400 samples"]
        page.at_box(3, 0.3).click().perform()
        assert page.tip(4, 0.5)[::2][:2] == ["add", "12.0% · 2,400 samples"]
        driver.back()
        assert page.tip(3, 0.1)[0] == "sort"

        page.press("/", "alloc")
        assert page["#matched"].text == f"{share(CYCLES, lambda run: 'alloc' in run.names)} matched"
        assert page.colour("match") in page.row_colours(4)
        page.press(Keys.ENTER)
        assert page.cursor() == ("alloc", "3.0% · 600 samples")
        page.press("2", "n")
        assert page["#tree-cursor .name b"].text == "alloc"
        page.press("/", "(")
        assert page["#matched"].text == "Bad pattern: unterminated parenthetical"
        assert page.troubles() == []

        page = FirefoxPage(driver, page_of(tmp_path, *DEMO), "#tab=code")
        assert any(row[5] == "bctrl" for row in page.code_rows("#machine"))
        assert page.troubles() == []
