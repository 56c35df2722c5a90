"""The page of `report -o profile.html`, used as a person would in Chromium."""

import zlib
from base64 import b64decode
from collections import Counter
from pathlib import Path

import pytest
from selenium.webdriver import ActionChains, Keys

from tests.support import DEMO, Event, PerfData, script, unspool
from tests.support.chain import chain, frames
from tests.support.perfdata import DWARF, ID
from tests.support.profiles import profile_of
from tests.support.viewing import page_of

# In the order of time. From left to right the boxes under main are eval, 50%, and parse, 40%.
PATHS = {"main parse": 4, "main eval apply eval": 3, "main eval operator(": 2, "idle": 1}
COSTS = [
    ["40.0%", "40.0%", "parse"],
    ["30.0%", "50.0%", "eval"],
    ["20.0%", "20.0%", "operator("],
    ["10.0%", "10.0%", "idle"],
    ["0.0%", "90.0%", "main"],
    ["0.0%", "30.0%", "apply"],
]


@pytest.fixture(scope="module")
def small(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("small")
    return page_of(folder, *profile_of(folder, PATHS))


def _names(page) -> list[str]:
    return [row[-1] for row in page.cells("#costs")]


def test_a_click_zooms_and_back_undoes_it(visit, small: Path) -> None:
    page = visit(small)
    assert page.column(0.29) == ["all", "app", "main", "eval", "apply", "eval"]
    assert page.tip(4, 0.31)[::2][:2] == ["operator(", "20.0% · 2 samples"]
    assert (page.tip(3, 0.51)[0], page.tip(2, 0.91)[0]) == ("parse", "idle")
    page.at_box(3, 0.1).click().perform()
    assert (page.tip(4, 0.59)[0], page.tip(4, 0.99)[0]) == ("apply", "operator(")
    page.driver.back()
    assert page.tip(3, 0.59)[0] == "parse"
    page.driver.forward()
    page["#reset"].click()
    assert page.tip(3, 0.59)[0] == "parse"


def test_search_counts_a_sample_once_and_dims_the_rest(visit, small: Path) -> None:
    page = visit(small)
    for text, share, names in [
        ("^(PARSE|idle)$", "50.0% matched", ["parse", "idle"]),
        ("operator(", "20.0% matched", ["operator("]),
        ("nothing", "No match", []),
        ("eval", "50.0% matched", ["eval"]),
    ]:
        page.press(Keys.ESCAPE, "/", text)
        assert (page["#matched"].text, _names(page)) == (share, names)
        page.press(Keys.ENTER)
    assert page.row_colours(3)[300:601:300] == [page.colour("match"), page.colour("line")]


def test_inversion_starts_from_the_running_function(visit, small: Path) -> None:
    page = visit(small)
    page["#invert"].click()
    assert page.column(0.39) == ["all", "parse", "main", "app"]
    assert page.column(0.69) == ["all", "eval", "apply", "eval", "main", "app"]


def test_the_table_sorts_and_gives_callers_and_callees(visit, small: Path) -> None:
    page = visit(small)
    assert page.cells("#costs") == COSTS
    page["#sort-name"].click()
    assert _names(page) == sorted(row[2] for row in COSTS)
    page["#sort-name"].click()
    assert _names(page) == sorted((row[2] for row in COSTS), reverse=True)
    page["#sort-total"].click()
    assert _names(page) == ["main", "eval", "parse", "apply", "operator(", "idle"]
    page["#costs tr:nth-child(2) button"].click()
    assert page.cells("#callers") == [["50.0%", "main"], ["30.0%", "apply"]]
    assert page.cells("#callees") == [["30.0%", "apply"], ["20.0%", "operator("]]
    assert page["#lines"].text.startswith("No source lines")
    page["#callers button"].click()
    assert page["#cost"].text == "Self 0.0% (0 samples) · total 90.0% (9 samples)"


def test_a_drag_chooses_a_time(visit, small: Path) -> None:
    page = visit(small)
    page.drag(7.5 / 9, 3.5 / 9)  # the samples are evenly spaced: this holds the fifth to eighth
    assert page["#summary"].text.startswith("4 samples of cpu-clock")
    assert page.cells("#costs")[:2] == [
        ["75.0%", "100.0%", "eval"],
        ["25.0%", "25.0%", "operator("],
    ]
    page.drag(0.2 / 9, 0.8 / 9)
    assert page["#why"].text == "No samples match this choice."
    page["#everything"].click()
    assert page.cells("#costs") == COSTS


def test_the_url_keeps_the_view_even_in_a_page_written_anew(visit, small, tmp_path: Path) -> None:
    page = visit(small)
    page.drag(3.5 / 9, 1.005)
    page.press("i")
    page.at_box(2, 0.1).click().perform()
    page.press("/", "ev")

    def seen(page) -> tuple:
        return page.column(0.9), page["#matched"].text, page["#details"].text.splitlines()[1]

    assert seen(page) == (["all", "eval", "apply", "eval", "main", "app"], "83.3% matched", "apply")
    view, expected = page.view, seen(page)
    assert seen(visit(small, view)) == expected
    other = page_of(tmp_path, *profile_of(tmp_path, {"a b c": 4} | dict([*PATHS.items()][1:])))
    assert seen(visit(other, view)) == expected
    nonsense = "#zoom=x.y&range=9,z&sort=up&event=none&function=__proto__&colour=7&toString=1"
    assert visit(small, nonsense).cells("#costs") == COSTS


def test_the_keyboard_alone(visit, small: Path) -> None:
    page = visit(small)
    page.press("f", Keys.DOWN * 3, Keys.RIGHT)
    assert page["#tooltip .name"].text == "parse"
    page.press(Keys.LEFT, Keys.ENTER)
    assert page.cells("#callees")[0] == ["30.0%", "apply"] and page["#reset"].is_enabled()
    page.press(Keys.BACKSPACE)
    assert page["#tooltip .name"].text == "main"
    page.press(Keys.ESCAPE, Keys.TAB * 8, Keys.DOWN * 2, Keys.ENTER)
    assert page["#details h2"].text.endswith("operator(") and not page["#reset"].is_enabled()
    page["#lanes"].send_keys("")
    shifted = ActionChains(page.driver).key_down(Keys.SHIFT)
    shifted.send_keys(Keys.LEFT * 13).key_up(Keys.SHIFT).perform()  # of twenty steps
    assert _names(page) == ["parse", "main"]
    page.press(Keys.RIGHT * 8)
    assert _names(page)[0] == "eval" and "parse" not in _names(page)
    page.press("?")
    assert page["#help"].is_displayed()


def test_light_and_dark_follow_the_system_or_the_button(visit, small: Path) -> None:
    page = visit(small)

    def brightness() -> int:
        return int(page["body"].value_of_css_property("background-color")[5:].split(",")[0])

    for scheme in ("dark", "light"):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        page.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        page = visit(small)
        assert (brightness() > 128) == (scheme == "light")
    page["#theme"].click()
    assert brightness() < 128


def test_a_choice_of_event_process_and_thread(visit, tmp_path: Path) -> None:
    program = chain("x86_64", tmp_path)
    recording = PerfData.of(program, Event(fields=DWARF | ID), Event("faults", DWARF | ID, 2))
    recording.run(program, pid=200)
    recording.fork(100, 101)
    for pid, tid, event, count in [
        (100, 100, 0, 4),
        (100, 101, 0, 2),
        (200, 200, 0, 1),
        (200, 200, 1, 8),
    ]:
        for _ in range(count):
            stack = frames(program, "middle", "root")
            recording.sample(program["leaf_return"], stack, pid=pid, tid=tid, event=event)
    arguments = recording.write(tmp_path), "--sysroot", program.sysroot
    page = visit(page_of(tmp_path, *arguments))
    assert page["#summary"].text.startswith("7 samples of cpu-clock")
    page.pointer("#activity", 0.02, 50).click().perform()  # the third thread's name
    assert page["#summary"].text.startswith("1 sample of cpu-clock")
    for menu, value, count in [("#process", 100, 6), ("#thread", 101, 2), ("#event", "faults", 0)]:
        page.choose(menu, value)
        assert page["#summary"].text.startswith(f"{count} samples")
    page["#everything"].click()
    assert page["#summary"].text.startswith("8 samples of faults")
    page = visit(page_of(tmp_path, *arguments, "--event=faults", "--weight=period"))
    assert page["#summary"].text.startswith("8,000 events of faults")


def test_costs_and_lines_are_those_of_the_samples_of_a_real_recording(visit, tmp_path) -> None:
    stacks = [stack["frames"] for stack in script(*DEMO)]
    own = Counter(stack[0]["function"] for stack in stacks)
    total = Counter(name for stack in stacks for name in {frame["function"] for frame in stack})
    page = visit(page_of(tmp_path, *DEMO))

    def share(count: int) -> str:
        return f"{100 * count / len(stacks):.1f}%"

    rows = {name: figures for *figures, name in page.cells("#costs")}
    for name in filter(None, total):
        assert rows[name] == [share(own[name]), share(total[name])]
    ((hottest, _),) = own.most_common(1)
    running = (stack[0] for stack in stacks if stack[0]["function"] == hottest)
    lines = Counter(f"{Path(frame['file']).name}:{frame['line']}" for frame in running)
    page["#costs button[value]"].click()
    ((line, count),) = lines.most_common(1)
    assert page.cells("#lines")[0][::2] == [share(count), line]


def test_hostile_names_stay_text(visit, tmp_path: Path) -> None:
    names = ["</script><script>alert(1)</script>", "<img/src=x/onerror=alert(1)>", "\"'&amp;$style"]
    (folder := tmp_path / "<img src=x>$script").mkdir()
    arguments = profile_of(folder, {" ".join([*names, "\x1b[31m", "BAD"]): 2}, comm="<!--\n<b>")
    (folder / "kallsyms").write_bytes((folder / "kallsyms").read_bytes().replace(b"BAD", b"a\xff"))
    page = visit(page_of(tmp_path, *arguments))
    shown = [*names, "\\x1b[31m", "a\\xff"]
    assert page.column(0.5) == ["all", "<!--\\x0a<b>", *shown]
    assert sorted(_names(page)) == sorted(shown)
    page.at_box(3, 0.5).click().perform()
    assert page.cells("#callers") == [["100.0%", names[0]]]
    assert page["h1"].text == str(arguments[0]) and page.driver.title.startswith(str(folder))
    assert page.driver.execute_script("return [document.scripts.length, document.images]") == [
        4,
        [],
    ]


def test_the_end_of_a_very_deep_stack_can_be_reached(visit, tmp_path: Path) -> None:
    page = visit(page_of(tmp_path, *profile_of(tmp_path, {"f " * 3000 + "g": 1})))
    page.press("f", Keys.END)
    assert page["#tooltip .name"].text == "g"
    page.press(Keys.HOME)
    assert page["#tooltip .name"].text == "all"


def test_boxes_too_narrow_to_see_do_not_pose_as_their_callers_own_time(visit, tmp_path) -> None:
    lines = ["main 2000", *(f"main;f{n} 1" for n in range(2000))]
    (folded := tmp_path / "wide.folded").write_text("\n".join(lines) + "\n")
    page = visit(page_of(tmp_path, folded))
    assert any(page.pixels(2, 0.45)) and not any(page.pixels(2, 0.55))


def test_what_a_filter_leaves_out_is_not_in_the_page(visit, tmp_path: Path) -> None:
    page = visit(page_of(tmp_path, *profile_of(tmp_path, PATHS), "--focus=parse"))
    assert page.cells("#costs")[0] == ["100.0%", "100.0%", "parse"]
    held = zlib.decompress(b64decode(page["#profile"].get_attribute("textContent")))
    assert b"parse" in held and b"idle" not in held


def test_folded_stacks_have_no_times_commands_or_methods(visit, tmp_path: Path) -> None:
    (folded := tmp_path / "saved.folded").write_text("main;work 7000000000\nmain 3000000000\n")
    page = visit(page_of(tmp_path, folded))
    assert page.column(0.69) == ["all", "main", "work"]
    assert page.tip(2, 0.5) == ["work", "70.0% · 7,000,000,000 samples"]
    assert not any(page[part].is_displayed() for part in ("#timeline", "#badge", "#colour"))


def test_a_page_that_was_cut_short_says_so(driver, small: Path, tmp_path: Path) -> None:
    (cut := tmp_path / "cut.html").write_bytes(small.read_bytes()[:-200])
    driver.get(cut.as_uri())
    driver.implicitly_wait(10)
    assert driver.find_element("xpath", "//p[contains(., 'damaged')]").is_displayed()
    driver.implicitly_wait(0)


def test_the_page_is_the_same_each_time(small: Path) -> None:
    arguments = small.with_name("perf.data"), "--kallsyms", small.with_name("kallsyms")
    assert unspool("report", *arguments, "--format=html").out == small.read_text("utf-8")
