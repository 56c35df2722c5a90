"""What the page tells of how stacks were found, and profiles that are not plain samples."""

from itertools import combinations
from pathlib import Path

from selenium.webdriver import Keys

from tests.support import PerfData
from tests.support.chain import chain, frames
from tests.support.viewing import page_of, written
from unspool.frames import End, Frame, Kind, Method
from unspool.profile.model import CALLS, INSTRUCTIONS, OFF_CPU
from unspool.profile.summed import Sums


def _frame(name: str, kind: Kind = Kind.CALL, method: Method = Method.CFI) -> Frame:
    return Frame(0, kind, method, name, module="app")


def test_cut_stacks_hang_under_their_reason_with_what_would_mend_them(visit, tmp_path) -> None:
    program = chain("x86_64", tmp_path)
    recording = PerfData.of(program)
    recording.mmap("/lib/<gone>.so", 0x1000, 0x1000)
    for _ in range(5):
        recording.sample(program["leaf_return"], frames(program, "middle", "root"))
    for _ in range(3):
        recording.sample(program["leaf_return"], frames(program, "middle"), cut=True)
    for _ in range(2):
        recording.sample(0x1000, bytes(8))
    options = "--sysroot", program.sysroot, "--methods=cfi"
    page = visit(page_of(tmp_path, recording.write(tmp_path), *options))
    assert page.column(0.4)[2:] == ["root", "middle", "leaf"]
    assert page.column(0.7)[2:] == ["[stack-truncated]", "middle", "leaf"]
    assert page.column(0.9)[2:] == ["[missing-binary]", "[<gone>.so]"]
    assert page["#badge"].text == "50.0% whole stacks"
    page["#badge"].click()
    truncated, missing = (page[f"#ends li:nth-child({n})"].text for n in (2, 3))
    assert truncated.startswith("30.0%") and "--call-graph dwarf,32768" in truncated
    assert missing.startswith("20.0%") and "/lib/<gone>.so" in missing and "--sysroot" in missing
    page["#ends li:nth-child(3) button"].click()
    assert page.tip(2, 0.1)[0] == "[missing-binary]"


def test_a_reason_is_given_when_no_stack_is_whole(visit, tmp_path: Path) -> None:
    recording = PerfData()
    recording.mmap("/lib/gone.so", 0x1000, 0x1000)
    recording.sample(0x1000, bytes(8))
    page = visit(page_of(tmp_path, recording.write(tmp_path)))
    assert page.column(0.5)[2:] == ["[missing-binary]", "[gone.so]"]


def test_each_kind_and_method_has_a_look_of_its_own(visit, tmp_path: Path) -> None:
    """One function, and so one colour, in each of several rows."""
    looks = {
        "cfi": _frame("f"),
        "inline": _frame("f", Kind.INLINE),
        "tail-call": _frame("f", Kind.TAIL_CALL),
        "stitched": _frame("f", method=Method.STITCHED),
        "scan": _frame("f", method=Method.SCAN),
        "exidx": _frame("f", method=Method.EXIDX),
    }
    sums = Sums()
    sums.add([sums.step[(frame,)] for frame in reversed(looks.values())], "cycles", 1, comm="app")
    profile = sums.profile("made")
    profile.summed = False
    page = visit(written(tmp_path, profile))

    def patches() -> list[list[int]]:
        return [page.pixels(2 + row, 0.5) for row in range(len(looks))]

    *special, exidx = patches()
    assert all(a != b for a, b in combinations(special, 2)) and exidx == special[0]
    assert set(page["#legend"].text.split()) == {"app", "inline", "tail-call", "stitched", "scan"}
    page.choose("#colour", "method")
    assert all(a != b for a, b in combinations(patches(), 2))
    assert set(page["#legend"].text.split()) == set(looks)
    for row, word in enumerate(looks, 2):
        assert word in page.tip(row, 0.5)[3]


def test_an_exact_profile_counts_calls(visit, tmp_path: Path) -> None:
    sums = Sums()
    main, work = (sums.step[(_frame(name),)] for name in ("main", "work"))
    at_entry = sums.step[_frame("helper", Kind.INLINE), _frame("work")]
    for steps, instructions, calls in [
        ([main], 10, 1),
        ([at_entry, main], 60, 1200),
        ([work, work, main], 30, 34),
    ]:
        sums.add(steps, INSTRUCTIONS, instructions)
        sums.add(steps, CALLS, calls)
    page = visit(written(tmp_path, sums.profile("made", exact=True)))
    assert page["#summary"].text == "100 instructions"
    page["#sort-calls"].click()
    assert page.cells("#costs") == [
        ["30.0%", "90.0%", "1,234", "work"],
        ["10.0%", "100.0%", "1", "main"],
        ["60.0%", "60.0%", "0", "helper"],
    ]
    page["#costs button[value]"].click()
    assert page.cells("#callers") == [["90.0%", "1,200", "main"], ["30.0%", "34", "work"]]


def test_running_and_waiting_add_up_to_wall_time(visit, tmp_path: Path) -> None:
    sums = Sums()
    steps = [sums.step[(_frame(name),)] for name in ("read", "main")]
    sums.add(steps, "cpu-clock", 10**9, End.OUTERMOST, comm="app")
    sums.add(steps, OFF_CPU, 3 * 10**9, End.OUTERMOST, comm="app")
    profile = sums.profile("made")
    profile.summed, profile.has_waits = False, True
    page = visit(written(tmp_path, profile))
    assert page["#summary"].text == "4 s of cpu-clock and off-cpu"
    assert page.column(0.74) == ["all", "app", "main", "read", "[off-cpu]"]
    assert page.column(0.76) == ["all", "app", "main", "read"]
    page.choose("#event", OFF_CPU)
    assert page.cells("#costs")[0] == ["100.0%", "100.0%", "read"]


def test_an_empty_profile_says_so(visit, tmp_path: Path) -> None:
    page = visit(written(tmp_path, Sums().profile("made")))
    assert page["#why"].text == "This profile has no samples."
    page.press("i", "t", "m", "f", Keys.DOWN, Keys.ENTER, "/", "x")
    assert page["#matched"].text == "No match"
