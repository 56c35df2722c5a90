"""The callgrind format, read by callgrind_annotate and by unspool."""

import base64
import json
import re
import zlib
from collections import Counter

import pytest

from unspool.frames import Frame, Kind, Method
from unspool.modules.locate import Locator
from unspool.profile.summed import Sums
from unspool.sources.opening import open_recording
from unspool.sources.unwinding import Unwinding

from .support.command import DEMO, refusal, unspool
from .support.exports import (
    ROWS,
    Row,
    as_callgrind,
    costs_of,
    export,
    reported,
    summed,
    timed_recording,
)
from .support.tools import output, require
from .support.viewers import callgrind_annotate, callgrind_calls, callgrind_costs, callgrind_rows

EXACT = [
    Row("main@m.c:2", 1, "calls"),
    Row("main@m.c:3", 10, "instructions"),
    Row("main@m.c:4 fib@m.c:18", 2, "calls"),
    Row("main@m.c:4 fib@m.c:19", 20, "instructions"),
    Row("main@m.c:4 fib@m.c:20 fib@m.c:18", 4, "calls"),
    Row("main@m.c:4 fib@m.c:21 fib@m.c:18", 3, "calls"),
    Row("main@m.c:4 fib@m.c:20 fib@m.c:19", 70, "instructions"),
    Row("main@m.c:5 sort@m.c:50 swap/i@s.h:1", 6, "calls"),  # it begins with inlined code
    Row("main@m.c:5 sort@m.c:50 swap/i@s.h:2 compare@m.c:60", 5000, "calls"),
    Row("main@m.c:5 sort@m.c:50 swap/i@s.h:3 compare@m.c:61", 15000, "instructions"),
    Row("main@m.c:6 idle@m.c:70", 9, "calls"),
]


def contents(profile):
    return Counter(
        {
            (sample.task, sample.time_ns, sample.cpu, frames, end): sample.period
            for batch in profile.batches()
            for sample in batch
            for end in [profile.stacks.end(sample.stack)]
            for frames in [tuple(map(profile.frames_of, profile.stacks.steps(sample.stack)))]
        }
    )


def test_a_real_recording_has_the_reported_costs(tmp_path):
    file = export(tmp_path, "callgrind.out.412", *DEMO)
    assert callgrind_costs(file, "instructions") == reported(*DEMO) | {"sensors": (0, 932)}
    assert reported(file) == reported(*DEMO)


@pytest.mark.parametrize("event", ["cycles", "page-faults:u"])
def test_every_shape_of_stack_has_its_costs(tmp_path, event):
    file, column = as_callgrind(summed(ROWS), tmp_path), re.sub(r"\W", "_", event)
    assert callgrind_costs(file, column) == costs_of(ROWS, event, commands=True)


def test_events_and_periods_of_a_recording(tmp_path):
    file = export(tmp_path, "x.callgrind", *timed_recording(tmp_path), "--weight", "period")
    assert callgrind_costs(file, "cpu_clock") == {
        **dict.fromkeys(("app", r"w\xfe\x0a<b>"), (0, 5_000_000)),
        **dict.fromkeys(("first", r"bad\xff"), (5_000_000, 5_000_000)),
        "entry": (0, 10_000_000),
    }
    assert callgrind_costs(file, "page_faults")["fault"] == (10000, 10000)
    one = export(tmp_path, "one.callgrind", file, "--event", "page-faults")
    assert "Events recorded:  page_faults\n" in callgrind_annotate(one)


def test_lines_are_annotated_from_the_folder_of_the_source(tmp_path):
    source = tmp_path / "m.c"
    source.write_text("".join(f"line {n}\n" for n in range(1, 6)))
    rows = [
        Row(f"main@{source}:1 f@{source}:2 g@{source}:4 f@{source}:3 h@{source}:5", 8),
        Row(f"main@{source}:1 f@{source}:3", 3),
    ]
    file = as_callgrind(summed(rows), tmp_path)
    assert callgrind_costs(file, "cycles", tmp_path) == costs_of(rows, commands=True)
    listing = callgrind_annotate(file, cwd=tmp_path)
    assert re.findall(r"(\d+) +line (\d)", listing) == [("3", "3"), ("8", "5")]


def test_functions_of_one_name_stay_apart(tmp_path):
    sums = Sums()
    frames = [Frame(0, Kind.CALL, Method.CFI, "copy", module=m) for m in ("/lib/a.so", "/lib/b.so")]
    steps = [sums.step[frame,] for frame in frames]
    sums.add(steps, "cycles", 5, comm="copy")
    sums.add(steps[1:], "cycles", 2, comm=" ")
    rows = callgrind_rows(as_callgrind(sums.profile("made up"), tmp_path), "--inclusive=yes")
    named = {name: cost for (_, name), cost in rows.items()}
    assert named == {"copy": 5, "copy (b.so)": 7, "copy ([command])": 5, r"\x20": 2}


def test_an_exact_profile_has_instructions_and_calls(tmp_path):
    file = as_callgrind(summed(EXACT, exact=True), tmp_path)
    again = export(tmp_path, "again.callgrind", file, "--event", "instructions")
    for written in (file, again):
        assert "Events recorded:  Ir\n" in callgrind_annotate(written)
        assert callgrind_costs(written, "Ir") == costs_of(EXACT, "instructions", commands=True)
        assert callgrind_calls(written) == {
            ("app", "main"): 1,
            ("main", "fib"): 2,
            ("fib", "fib"): 7,
            ("main", "sort"): 6,
            ("sort", "swap"): 1,
            ("swap", "compare"): 5000,
            ("main", "idle"): 9,
        }


@pytest.mark.parametrize(("rows", "exact"), [(ROWS, False), (EXACT, True)])
def test_whole_stacks_are_read_back(tmp_path, rows, exact):
    file = as_callgrind(summed(rows, exact), tmp_path)
    with open_recording(file, Unwinding(Locator())) as recording:
        assert (recording.profile.summed, recording.profile.exact) == (True, exact)
        assert contents(recording.profile) == contents(summed(rows, exact))


def test_waits_are_read_back_as_time(tmp_path):
    profile = summed([Row("main run", 700, "cpu-clock"), Row("main sleep", 9000, "off-cpu")])
    profile.has_waits = True
    assert "off-cpu: 9,000 ns" in unspool("report", as_callgrind(profile, tmp_path)).out


def test_deep_recursion(tmp_path):
    rows = [Row(["main", *["f", "g"] * 8000], 3)]
    file = export(tmp_path, "again.callgrind", as_callgrind(summed(rows), tmp_path))
    assert callgrind_costs(file, "cycles") == costs_of(rows, commands=True)


def test_an_empty_profile(tmp_path):
    file = export(tmp_path, "x.callgrind", as_callgrind(summed([]), tmp_path))
    assert callgrind_costs(file, "cycles") == {}
    assert "0 samples" in unspool("report", file).out


def stored(version=1, **changes):
    """After docs/exports.md."""
    document = {
        "exact": True,
        "waits": False,
        "events": ["instructions"],
        "ends": ["no-rule", "outermost"],
        "fields": ["function", "address", "kind", "method", "added later"],
        "steps": [[["main", 0, "call", "cfi", 1]], [["f", 0, "call", "cfi", 2]]],
        "back": [0, 1, 1],
        "values": [1, 0, 1],
        "sums": [
            {"event": "instructions", "pid": None, "tid": None, "comm": "app"}
            | {"nodes": [2, 1], "weights": [7, 2]}
        ],
    }
    text = base64.b64encode(zlib.compress(json.dumps(document | changes).encode())).decode()
    return f"# callgrind format\n# unspool stacks, version {version}\n# {text[:9]}\n# {text[9:]}\n"


def test_version_1_is_read_as_documented():
    folded = unspool("report", "-", "--format", "folded", stdin=stored().encode()).out
    assert folded == "app;main 2\napp;main;f 7\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (stored(2), "a later unspool"),
        (stored()[:-30], "damaged"),
        (stored(back=[0, 2, 1]), "damaged"),
        (stored(steps=[[[5, 0, "call", "cfi", 1]]] * 2), "damaged"),
        (stored(steps=[[], []]), "damaged"),
        (stored(events=[]), "damaged"),
        ("# callgrind format\nversion: 1\ncreator: unspool 0.1.0\n", "ends before its stacks"),
    ],
    ids=range(7),
)
def test_a_bad_file_is_refused(tmp_path, text, cause):
    (tmp_path / "bad").write_text(text)
    assert cause in refusal("report", tmp_path / "bad")


def test_valgrinds_own_file_is_refused(tmp_path):
    require("callgrind_annotate")
    output("valgrind", "--tool=callgrind", f"--callgrind-out-file={tmp_path}/theirs", "true")
    assert "another tool's callgrind file" in refusal("report", tmp_path / "theirs")
