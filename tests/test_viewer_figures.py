"""Every figure and piece of advice on the page is right, on large profiles of two events."""

from tests.support import large_profiles as made
from tests.support.large_profiles import APP, CYCLES, HELPER, WORKER, share, weight
from tests.support.viewing import written
from unspool.frames import End


def test_a_wait_is_drawn_along_its_length_in_its_own_colour(visit, tmp_path) -> None:
    page = visit(written(tmp_path, made.waiting()))
    running, waiting = page.colour("running"), page.colour("waiting")
    app, worker = (page.lane(n, [0.1, 0.2, 0.5, 0.75, 0.85, 0.95]) for n in (0, 1))
    assert app == [running] * 6  # near the top of the lane, so the wait has not flattened it
    assert worker == [running, waiting, waiting, waiting, running, page.colour("sunken")]
    assert waiting != running and page["#states"].text == "running waiting"
    page.choose("#event", "off-cpu")
    assert page.lane(0, [0.2, 0.75]) == [waiting, waiting]


def test_recursion_is_marked_and_the_other_callers_add_up_to_the_total(busy_page) -> None:
    page = busy_page
    page.choose_function("sort")
    assert "total 30.0% (6,000 samples)" in page["#cost"].text
    assert page.cells("#callers") == [["25.0%", "main"], ["20.0%", "sort"], ["5.0%", "median"]]
    assert page.texts("#callers .again + .dot + button") == ["sort"]
    assert page.cells("#callees") == [["20.0%", "sort"], ["10.0%", "merge"]]
    assert page.texts("#callees .again + .dot + button") == ["sort"]
    assert "already on the stack" in page["#callers + p"].text
    page.choose_function("low_pass")
    assert "↻" not in page["#details"].text


def test_hottest_lines_have_a_row_for_the_rest_and_headings_that_sort(busy_page) -> None:
    page = busy_page
    page.choose_function("filter")
    assert "total 15.0%" in page["#cost"].text
    lines = [["0.0%", "13.5%", "after its tail call"], ["1.5%", "1.5%", "app.c:40"]]
    assert page.cells("#lines") == lines
    page.choose_function("eval")
    first, *_, rest = page.cells("#lines")
    assert first == ["0.0%", "12.0%", "app.c:900"]
    assert rest == [f"{100 * 245 * 8 / weight(CYCLES):.1f}%", "", "245 more…"]
    page["#lineSort-self"].click()
    assert page.cells("#lines")[0][:2] == ["<0.1%", "<0.1%"]
    page["#lineSort-name"].click()
    assert [row[-1] for row in page.cells("#lines")[:2]] == ["app.c:100", "app.c:101"]
    page["#lineSort-name"].click()
    assert [row[-1] for row in page.cells("#lines")[:2]] == ["app.c:900", "app.c:349"]


def test_calls_go_to_the_function_and_not_to_what_is_inlined_at_its_entry(visit, tmp_path) -> None:
    path = written(tmp_path, made.exact())
    page = visit(path, "#event=calls")
    assert page.cells("#costs") == [[">99.9%", ">99.9%", "work"], ["<0.1%", "100.0%", "main"]]
    assert page.column(0.5) == ["all", "main", "work"]
    assert page.tip(2, 0.5)[2] == ">99.9% · 12,000 calls"
    # The caller of a hidden function gets its instructions, but not its calls.
    assert page.go("#hide=work&hide=check").cells("#costs") == [["100.0%", "100.0%", "1", "main"]]
    assert page.go("#hide=check").cells("#costs")[0] == ["80.0%", "80.0%", "12,000", "work"]


def test_no_false_advice_about_debug_information(busy_page) -> None:
    page = busy_page.go("#sort=total")
    page.choose_function("memcpy")
    assert "in libbare.so: they need debug information" in page["#lines"].text
    page.choose_function("forward")
    assert page.cells("#lines") == [["0.0%", "1.0%", "after its tail call"]]
    assert "debug" not in page["#details"].text
    page.choose_function("hash")  # of a module that has lines
    assert page["#lines"].text == "No source lines are known for this function."
    page.choose_function("sort")
    page.choose("#event", "faults")
    assert page["#cost"].text == "It has no samples in this choice."
    assert "debug" not in page["#details"].text


def test_the_menus_give_shares_of_the_range_and_are_never_blank(busy_page) -> None:
    def options(runs) -> list[str]:
        shares = {t: share(runs, lambda run, t=t: run.thread is t) for t in (APP, WORKER, HELPER)}
        return sorted(f"{t.comm} {t.tid} · {percent}" for t, percent in shares.items())

    page = busy_page
    assert sorted(page.texts("#thread option")[1:]) == options(CYCLES)
    page.drag(0.7, 1.005)
    late = [run for run in CYCLES if run.thread is not APP]
    assert sorted(page.texts("#thread option")[1:]) == options(late)
    assert (
        page.texts("#process option")[2] == f"helper 3 · {share(late, lambda r: r.path == 'serve')}"
    )
    page.choose("#process", WORKER.pid)
    page.choose("#thread", WORKER.tid)
    page.choose("#event", "faults")  # which that thread does not have
    assert page.texts("#thread :checked") == ["worker 2 · 0.0%"]


def test_show_in_the_trust_panel_gives_all_that_its_row_counts(busy_page) -> None:
    page = busy_page.go("#panel=trust")
    for trait, holds in {
        "end:stack-truncated": lambda run: run.end is End.STACK_TRUNCATED,
        "method:scan": lambda run: "?" in run.path,
    }.items():
        button = f"#trust [value='{trait}']"
        assert page[f"li:has([value='{trait}']) .meter"].text == share(CYCLES, holds)
        page[button].click()
        assert page["#summary"].text.startswith(f"{weight(CYCLES, holds):,} samples")
        assert {page.tip(1, 0.1)[0], page.tip(1, 0.9)[0]} == {"app", "worker"}
        page[".chip"].click()
    assert page["#summary"].text.startswith("20,000 samples")
