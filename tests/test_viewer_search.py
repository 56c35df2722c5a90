"""The page's search, on a large profile of two events."""

from selenium.webdriver import Keys

from tests.support.large_profiles import CYCLES, WORKER, share


def test_matches_have_their_own_colour_in_merged_boxes_too(busy_page) -> None:
    page = busy_page
    match = page.colour("match")
    assert not any(match in page.row_colours(row) for row in range(6))
    page.press("/", "alloc")
    assert page["#matched"].text == f"{share(CYCLES, lambda run: 'alloc' in run.names)} matched"

    def marked(row: int) -> float:
        colours = page.row_colours(row)
        return colours.count(match) / len(colours)

    assert 0.017 < marked(4) < 0.023  # 400 of 20,000 samples, under boxes of one sample each
    assert 0.022 < marked(5) < 0.031  # an inline frame of 600, less its name
    assert marked(3) == 0 and match in page.row_colours(3, y=16)  # what leads there is underlined


def test_a_key_goes_to_the_next_match_however_narrow(visit, busy) -> None:
    page = visit(busy)
    page.press("/", "alloc", Keys.ENTER)
    assert page.cursor() == ("alloc", "3.0% · 600 samples")
    page.press("n")
    assert page.cursor() == ("alloc", "<0.1% · 1 sample") and page["#cursor"].rect["width"] > 50
    second = page.view
    page.press("n")
    assert page.view != second
    page.press("NN")
    assert page.cursor() == ("alloc", "3.0% · 600 samples")
    page.go("#search=^sort$").press("nn")  # and not to those within the first
    assert page.cursor() == ("sort", "5.0% · 1,000 samples")
    page.press("n")
    assert page.cursor() == ("sort", "25.0% · 5,000 samples")
    page.press("i", "n")
    assert page.cursor() == ("sort", "20.0% · 4,000 samples")
    assert page["#matched"].text == "30.0% matched"


def test_a_search_gives_a_match_or_the_reason(busy_page) -> None:
    page = busy_page
    for text, outcome in {
        "sort ": "30.0% matched",
        " ": "",
        "sort(": "Bad pattern: unterminated group",
        "worker": f"{share(CYCLES, lambda run: run.thread is WORKER)} matched",
        "clear": "No match in the chosen samples",  # it has only faults
        "zz": "No match",
    }.items():
        page["#search"].send_keys(Keys.ESCAPE, text)
        assert page["#matched"].text == outcome
