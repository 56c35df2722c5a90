"""The table of top functions, folded stacks, and the text of `script`."""

import re
from pathlib import Path

import pytest

from tests.support import DEMO, Event, PerfData, demo_program, refusal, script, unspool
from tests.support import perfdata as perf
from tests.support.profiles import profile_of

PATHS = {"main parse": 5, "main eval apply eval": 3, "main eval": 1, "main": 1}
FOLDED = "app;main 1\napp;main;eval 1\napp;main;eval;apply;eval 3\napp;main;parse 5\n"


def _table(text: str) -> list[tuple[str, ...]]:
    return re.findall(r"^ *([\d.]+)% +([\d.]+)% +(\d+) +\S+ +(.*)$", text, re.M)


@pytest.mark.pitfall("call graphs")
def test_self_and_total_count_a_recursive_function_once(tmp_path: Path) -> None:
    assert _table(unspool("report", *profile_of(tmp_path, PATHS)).out) == [
        ("50.00", "50.00", "5", "parse"),
        ("40.00", "40.00", "4", "eval"),
        ("10.00", "100.00", "1", "main"),
        ("0.00", "30.00", "0", "apply"),
    ]


def test_top_limits_the_table(tmp_path: Path) -> None:
    out = unspool("report", *profile_of(tmp_path, PATHS), "--top", 1).out
    assert [row[-1] for row in _table(out)] == ["parse"] and "3 more" in out


def test_folded_stacks(tmp_path: Path) -> None:
    assert unspool("report", *profile_of(tmp_path, PATHS), "--format", "folded").out == FOLDED


def test_weighing_by_period(tmp_path: Path) -> None:
    out = unspool("report", *profile_of(tmp_path, PATHS), "--format=folded", "--weight=period").out
    assert [int(line.split()[-1]) for line in out.splitlines()] == [1, 2, 12, 10]


@pytest.mark.parametrize(
    ("name", "start"),
    [("a.folded", FOLDED), ("a.SVG", "<?xml"), ("a.txt", "cpu-clock: 10 samples")],
)
def test_the_name_of_the_output_gives_its_format(name: str, start: str, tmp_path: Path) -> None:
    assert unspool("report", *profile_of(tmp_path, PATHS), "-o", tmp_path / name).out == ""
    assert (tmp_path / name).read_text("utf-8").startswith(start)


def test_names_cannot_break_a_line_or_reach_the_terminal(tmp_path: Path) -> None:
    arguments = profile_of(tmp_path, {"a;b \x1b[2J": 1}, comm="x;y\nz")
    assert unspool("report", *arguments, "--format=folded").out == "x:y\\x0az;a:b;\\x1b[2J 1\n"
    assert "\x1b" not in unspool("report", *arguments).out + unspool("script", *arguments).out
    (stack,) = script(*arguments)
    assert (stack["comm"], stack.functions) == ("x;y\nz", ["\x1b[2J", "a;b"])


@pytest.mark.pitfall("short stack copy")
def test_a_stack_that_was_cut_hangs_under_its_reason() -> None:
    recording = PerfData()
    recording.mmap("/lib/absent.so", 0x1000, 0x1000)
    recording.sample(0x1000, bytes(8))
    out = unspool("report", "-", "--format=folded", stdin=recording.as_file()).out
    assert out == "[unknown];[missing-binary];[absent.so] 1\n"


def test_events_are_never_added_up(tmp_path: Path) -> None:
    fields = perf.BASIC | perf.IDENTIFIER
    recording = PerfData("x86_64", Event("cycles:u", fields), Event("faults:u", fields, id=2))
    for event in (1, 1, 0):
        recording.sample(0x1000, event=event)
    path = recording.write(tmp_path)
    headings = re.findall(r"^(\S+): (\d+) samples", unspool("report", path).out, re.M)
    assert headings == [("cycles:u", "1"), ("faults:u", "2")]
    out, err = unspool("report", path, "--format=folded")
    assert out.endswith(" 1\n") and "--event" in err
    assert unspool("report", path, "--format=folded", "--event=faults").out.endswith(" 2\n")
    assert "cycles:u, faults:u" in refusal("report", path, "--event=branches")


def test_the_text_of_a_sample() -> None:
    program = demo_program()
    recording = PerfData.of(program, Event(fields=perf.DWARF | perf.CPU))
    recording.sample(program["main"] + 4, time=12_000_034_000, tid=101, abi=0)
    out = unspool("script", "-", *DEMO[1:], "--no-inline", stdin=recording.as_file()).out
    assert [line.split() for line in out.splitlines()] == [
        ["sensors", "100/101", "[003]", "12.000034:", "1000", "cpu-clock:"],
        [f"{program['main'] + 4:x}", "main+0x4", "(/bin/sensors)"],
        ["[end:", "no-stack]"],
        [],
    ]


def test_the_demo_has_whole_stacks_of_its_own_functions() -> None:
    source = (DEMO[0].parent / "sensors.c").read_text()
    stacks = script(*DEMO)
    assert {(stack["end"], stack.functions[-1]) for stack in stacks} == {("outermost", "_start")}
    names = {name for stack in stacks for name in stack.functions}
    assert len(names) > 5 and all(re.search(rf"\b{name}\b", source) for name in names)


def _rows(text: str) -> list[str]:
    return [" ".join(line.split()) for line in text.splitlines()]


def test_the_call_tree() -> None:
    out = unspool("report", "-", "--tree", stdin=FOLDED.encode()).out
    assert out.splitlines()[2:] == [
        "100.00%    0.00%       10  app",
        "100.00%   10.00%       10  main",
        " 50.00%   50.00%        5  ├─ parse",
        " 40.00%   10.00%        4  └─ eval",
        " 30.00%    0.00%        3     apply",
        " 30.00%   30.00%        3     eval",
    ]
    out = unspool("report", "-", "--tree", "--min-share=45", stdin=FOLDED.encode()).out
    assert "parse" in out and "eval" not in out and "under 45%" in out


def test_callers_and_callees_count_a_sample_once() -> None:
    stacks = FOLDED + "app;main;eval;apply;eval;apply;eval 10\n"
    assert _rows(unspool("report", "-", "--callers=eval", stdin=stacks.encode()).out)[1:] == [
        "eval: self 70.00% (14), total 70.00% (14)",
        "",
        "of all of it samples module caller",
        "70.00% 100.00% 14 main",
        "65.00% 92.86% 13 apply",
        "",
        "of all of it samples module callee",
        "65.00% 92.86% 13 apply",
    ]
    assert "did you mean merge" in refusal("report", *DEMO, "--callers=merg")
