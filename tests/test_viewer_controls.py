"""The page's keys, pointer, history and panes, on a large profile of two events."""

import re

import pytest
from selenium.webdriver import Keys

from tests.support.large_profiles import LONG_NAME

# Under main, from the left: sort 25%, eval 22%, filter 15%, many 7%, median 5%, memcpy 3%, down.
SORT, EVAL, DOWN = 0.1, 0.3, 0.78
# What an ellipsis has replaced still has its text and its size, but is not under the pointer.
_IS_IN_SIGHT = """
const [element] = arguments;
element.scrollIntoView({ block: "center" });
const { left, top, height } = element.getBoundingClientRect();
return document.elementFromPoint(left + 100, top + height / 2) === element;
"""


def _contrast(*colours: tuple[int, ...]) -> float:
    """As the Web Content Accessibility Guidelines define it."""

    def luminance(colour: tuple[int, ...]) -> float:
        linear = (c / 3294.6 if c < 11 else ((c / 255 + 0.055) / 1.055) ** 2.4 for c in colour)
        return sum(c * k for c, k in zip(linear, (0.2126, 0.7152, 0.0722), strict=True))

    dark, light = sorted(map(luminance, colours))
    return (light + 0.05) / (dark + 0.05)


@pytest.mark.parametrize("theme", ["dark", pytest.param("light", marks=pytest.mark.test_all)])
def test_the_cursor_is_clear_and_its_tooltip_covers_no_row(visit, busy, theme: str) -> None:
    page = visit(busy, f"#theme={theme}")
    page.press("f", Keys.DOWN * 3)
    assert page.cursor() == ("sort", "25.0% · 5,000 samples")
    styles = (page["#cursor"].value_of_css_property(p) for p in ("outline-color", "box-shadow"))
    rings = [tuple(map(int, re.findall(r"\d+", style)[:3])) for style in styles]
    for beside in (page.row_colours(1)[200], page.row_colours(3)[150], page.colour("ground")):
        assert max(_contrast(ring, beside) for ring in rings) > 4.5
    graph = page["#flame"].rect
    assert page["#tooltip"].rect["y"] >= graph["y"] + graph["height"]


def test_the_cursor_stays_through_inverting_escape_and_f(visit, busy) -> None:
    page = visit(busy)
    page.press("f", Keys.DOWN * 4)
    inner = ("sort", "20.0% · 4,000 samples")
    for keys, expected in [
        ("f", inner),
        ("i", ("sort", "20.0% · 4,000 samples")),  # its self cost
        (Keys.RIGHT + Keys.LEFT + "i", inner),
        (Keys.ENTER + Keys.ESCAPE, inner),
        ("/x" + Keys.ESCAPE + Keys.ENTER, inner),
        (Keys.UP, ("sort", "25.0% · 5,000 samples")),
    ]:
        page.press(keys)
        assert page.cursor() == expected and page["#cursor"].is_displayed()


def test_inverting_keeps_a_dominant_leaf_on_top_and_the_rest_opens(visit, busy) -> None:
    page = visit(busy, "#event=faults")
    page["#invert"].click()
    assert page.tip(1, 0.5)[::2][:2] == ["clear", "98.0% · 39,347 samples"]
    assert page.tip(1, 0.99)[::2] == ["803 more", "2.0% · 803 samples"]
    page.at_box(1, 0.99).click().perform()
    assert page.tip(1, 0.3)[0].startswith("touch") and page.tip(2, 0.3)[0] == "main"
    # With less than a pixel for each, it opens into parts.
    page.pointer("#splitter", 0, 100).click_and_hold().move_by_offset(-300, 0).release().perform()
    assert page.tip(1, 0.3)[::2] == ["67 more", "0.2% · 67 samples"]
    page.at_box(1, 0.3).click().perform()
    assert page.tip(1, 0.5)[0].startswith("touch")


def test_the_side_pane_can_be_widened_and_details_start_at_the_top(visit, busy) -> None:
    page = visit(busy, "#sort=total")
    name = f"#costs td[title^='{LONG_NAME}'] button"
    assert page.number(name, "scrollWidth") > page.number(name, "clientWidth") > 200
    assert page.driver.execute_script(_IS_IN_SIGHT, page[name])
    page.pointer("#splitter", 0, 100).click_and_hold().move_by_offset(-300, 0).release().perform()
    assert page.number(name, "scrollWidth") == page.number(name, "clientWidth")
    assert page["#boxes"].rect["width"] < page["#splitter"].rect["x"]
    width = page["#side"].rect["width"]
    page["#splitter"].send_keys(Keys.RIGHT)
    assert page["#side"].rect["width"] < width
    page.choose_function("main")
    page.scroll("#details", 80)
    assert page.number("#details", "scrollTop") > 0
    page.choose_function("sort")
    assert page.number("#details", "scrollTop") == 0
    assert page.number("#details", "scrollHeight") > page.number("#details", "clientHeight")


def test_scrolling_under_the_pointer_leaves_no_stale_tooltip(visit, busy) -> None:
    page = visit(busy)
    assert page.tip(2, DOWN)[0] == "main"
    page.scroll("#flame", 100)
    assert page["#tooltip .name"].text == "down"
    assert page.tip(0, SORT)[0] == "merge"
    page.scroll("#flame", 100)
    assert not page["#tooltip"].is_displayed()


def test_a_double_click_zooms_to_the_box_that_was_clicked(visit, busy) -> None:
    page = visit(busy)
    page.at_box(20, DOWN).click().perform()  # which scrolls the graph under the pointer
    once = page.view
    page.driver.back()
    page.at_box(20, DOWN + 0.01).double_click().perform()
    assert page.view == once
    page.driver.back()
    assert page.view == ""


def test_back_undoes_one_step_after_a_search_and_a_zoom(busy_page) -> None:
    page = busy_page
    first = page.view
    page.press("/", "ev")
    searched = page.view
    page.at_box(3, EVAL).click().perform()
    zoomed = page.view
    page["#search"].send_keys("al")
    assert len({first, searched, zoomed, page.view}) == 4
    for view in zoomed, searched, first:
        page.driver.back()
        assert page.view == view


def test_dragging_a_range_moves_nothing_at_any_width(busy_page) -> None:
    """The page stays as it is, and each width is tried on it with and without the range."""
    layouts = """
    return Array.from({ length: 61 }, (_, n) => {
      document.body.style.width = `${820 + 10 * n}px`;
      const tops = ["lanes", "flame", "legend"].map((id) => document.getElementById(id));
      const places = tops.map((e) => e.getBoundingClientRect()).map((r) => [r.top, r.height]);
      document.body.style.width = "";
      return places;
    });"""
    page = busy_page.go("#search=sort")
    before = page.driver.execute_script(layouts)
    for start, stop in (0.13, 0.57), (0.65, 0.75):  # the second holds no samples
        page.drag(start, stop)
        assert "range" in page.view and page.driver.execute_script(layouts) == before
