"""The page's call tree, and its filters."""

import pytest
from selenium.webdriver import Keys

from tests.support import DEMO, unspool
from tests.support.large_profiles import CYCLES, Run, share, weight
from tests.support.viewing import page_of

_ROWS = """
return [...document.querySelectorAll("#branches .branch")].map((row) => {
  const cells = [row.querySelector(".name b"), row.children[0], row.children[1]];
  return [Number(row.ariaLevel), ...cells.map((cell) => cell.textContent)];
});
"""


def _rows(page) -> list[list]:
    """The level, name, total and self of those in sight."""
    return page.driver.execute_script(_ROWS)


def _cursor(page) -> str:
    return page["#tree-cursor .name b"].text


def test_the_tree_opens_along_the_hottest_path_and_follows_invert(visit, busy) -> None:
    page = visit(busy)
    page["#tab-tree"].click()
    assert _rows(page)[:7] == [
        [1, "all", "100.0%", "0.0%"],
        [2, "app", "86.0%", "0.0%"],
        [3, "main", "82.0%", "0.0%"],
        [4, "sort", "25.0%", "5.0%"],
        [5, "sort", "20.0%", "10.0%"],
        [6, "merge", "10.0%", "10.0%"],
        [4, "eval", "22.0%", "10.0%"],
    ]
    page["#branches .branch:nth-child(7) .twisty"].click()
    assert _rows(page)[7] == [5, "add", "12.0%", "12.0%"]
    page.drag(0, 0.7)  # which holds all of app, and keeps the rows open
    assert _rows(page)[7] == [5, "add", "14.0%", "14.0%"]
    page.go("#tab=tree")["#invert"].click()
    assert _rows(page)[1:4] == [
        [2, "sort", "20.0%", "20.0%"],
        [3, "sort", "10.0%", ""],
        [4, "main", "10.0%", ""],
    ]


def test_the_trees_keys_and_that_only_rows_in_sight_are_made(visit, busy) -> None:
    page = visit(busy)
    for keys, name in [
        ("2", "merge"),
        (Keys.LEFT * 4 + Keys.DOWN, "eval"),
        (Keys.RIGHT * 2, "add"),
        (Keys.DOWN * 2 + "*", "alloc"),
        ("/f799" + Keys.ENTER, "f799"),
    ]:
        page.press(keys)
        assert _cursor(page) == name
    assert len(_rows(page)) < 40 and page.number("#tree", "scrollHeight") > 800 * 20
    page.press(Keys.ENTER)
    assert page.cells("#callers") == [["<0.1%", "many"]]
    page.press(Keys.END)
    assert _cursor(page) == "helper"
    page.press(Keys.HOME, Keys.DOWN * 3, "H")
    assert _cursor(page) == "main"
    assert page.view.startswith("#hide=sort") and "sort" not in [row[1] for row in _rows(page)]


@pytest.mark.parametrize(
    "focus, hide", [(["sort", "hash"], []), ([], ["sort", "low_pass"]), (["filter"], ["filter"])]
)
def test_every_figure_obeys_the_filters(busy_page, focus: list[str], hide: list[str]) -> None:
    kept = [
        Run(run.count, " ".join(name for name in run.names if name not in hide), *run[2:])
        for run in CYCLES
        if not focus or set(focus) & set(run.names)
    ]
    view = "&".join([*(f"focus={name}" for name in focus), *(f"hide={name}" for name in hide)])
    page = busy_page.go(f"#{view}&search=.&sort=total")
    assert page["#summary"].text.startswith(f"{weight(kept):,} samples")
    assert page["#kept"].text == f"{100 * weight(kept) / weight(CYCLES):.1f}% kept"
    assert page["#badge"].text.startswith(share(kept, lambda run: run.end == "outermost"))
    rows = page.cells("#costs")[:20]
    assert "main" in [row[-1] for row in rows] and not set(hide) & {row[-1] for row in rows}
    for own, total, name in rows:
        assert own == share(kept, lambda run, name=name: run.names[-1:] == [name])
        assert total == share(kept, lambda run, name=name: name in run.names)
    of_app = share(kept, lambda run: run.thread.comm == "app")
    assert page.texts("#thread option")[1] == f"app 1 · {of_app}"
    assert page.tip(1, 0.1)[2].startswith(of_app)
    has_worker = any(run.thread.comm == "worker" for run in kept)
    assert (page.lane(1, [0.9], y=17) == [page.colour("running")]) == has_worker


def test_filters_are_chips_that_a_click_or_back_removes(busy_page) -> None:
    page = busy_page
    page.choose_function("sort")
    page["#focus"].click()
    page.choose_function("merge")
    page["#hide"].click()
    assert page.texts(".chip") == ["Focus sort ✕", "Hide merge ✕"]
    assert page["#cost"].text.startswith("It is hidden")
    page.choose_function("sort")
    assert page["#cost"].text.startswith("Self 100.0% (6,000 samples)")
    assert ["33.3%", "33.3%", "app.c:12"] in page.cells("#lines")  # where merge was inlined
    page[".chip"].click()
    assert page.texts(".chip") == ["Hide merge ✕"]
    for _ in range(3):
        page.driver.back()
    assert page.texts(".chip") == ["Focus sort ✕"]
    page.choose("#event", "faults")
    page["#everything"].click()
    assert page.texts(".chip") == []


def test_the_filters_mean_what_those_of_report_do(visit, tmp_path) -> None:
    """crc_step is inlined, filter makes a tail call, and merge_sort recurs."""
    filters = "focus=crc_step", "focus=filter", "focus=merge", "hide=merge_sort", "hide=low_pass"
    folded = unspool("report", *DEMO, "--format=folded", *(f"--{each}" for each in filters)).out
    lines = (line.rpartition(" ") for line in folded.splitlines())
    runs = [Run(int(count), " ".join(path.split(";")[1:])) for path, _, count in lines]
    expected = {
        name: [
            share(runs, lambda run, name=name: run.names[-1] == name),
            share(runs, lambda run, name=name: name in run.names),
        ]
        for run in runs
        for name in run.names
    }
    page = visit(page_of(tmp_path, *DEMO), f"#{'&'.join(filters)}")
    assert {name: figures for *figures, name in page.cells("#costs")} == expected
