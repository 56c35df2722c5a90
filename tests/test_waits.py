"""A wait weighs its length under any filter, and a range of time holds the part that lies in it."""

import json
import re

import pytest

from tests.support import PerfData
from tests.support.chain import chain, frames
from tests.support.command import refusal, unspool
from tests.support.exports import export, reported
from tests.support.perfdata import DWARF, IDENTIFIER, Event
from tests.support.tools import output
from tests.support.viewers import pprof_costs
from tests.support.viewing import page_of
from unspool.frames import End, Frame, Kind, Method
from unspool.outputs.firefox import firefox_json, tracks_by_event
from unspool.profile.filters import Filtered, Filters
from unspool.profile.model import OFF_CPU, Profile, Sample
from unspool.profile.stacks import StackTree
from unspool.profile.times import Span

MS, START = 10**6, 5000  # the recording begins at 5 s by its clock


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return chain("x86_64", tmp_path_factory.mktemp("waits"))


def recorded(program, folder, short_wait=10, clock="cpu-clock"):
    """`leaf` waits for the first second. Then `middle` runs for 1 ms and waits, ten times over.

    The waits of `middle` end at 1.1 s, 1.2 s and so on.
    """
    events = Event(clock, DWARF | IDENTIFIER), Event("off-cpu", DWARF | IDENTIFIER, id=2)
    recording = PerfData.of(program, *events)
    leaf = program["leaf_return"], frames(program, "middle", "root")
    middle = program["middle_return"], frames(program, "root")
    recording.sample(*leaf, event=1, time=(START + 1000) * MS, period=1000 * MS)
    for end in range(START + 1100, START + 2001, 100):
        recording.round()
        recording.sample(*middle, time=(end - 95) * MS, period=MS)
        recording.sample(*middle, event=1, time=end * MS, period=short_wait * MS)
    folder.mkdir(exist_ok=True)
    return recording.write(folder), "--sysroot", program.sysroot


def own(costs):
    """In milliseconds."""
    return {name: cost / MS for name, (cost, _) in costs.items() if cost}


@pytest.mark.parametrize(
    "option",
    ["--no-kernel", "--focus=middle", "--fold-recursion", "--hide=root", "--time=0-", "--comm=*"],
)
def test_no_filter_changes_what_a_wait_weighs(option, program, tmp_path):
    costs = reported(*recorded(program, tmp_path), option)
    assert costs["[off-cpu]"] == (1100 * MS, 1100 * MS)
    assert (costs["leaf"], costs["middle"]) == ((0, 1000 * MS), (10 * MS, 1110 * MS))


@pytest.mark.parametrize(
    ("span", "waited"),
    [
        ("0.3-0.7", {"leaf": 400}),
        ("@5.3-5.7", {"leaf": 400}),
        ("-0.25", {"leaf": 250}),
        ("0.9-1.195", {"leaf": 100, "middle": 15}),
        ("1-1.1", {"middle": 10}),
        ("1.996-", {"middle": 4}),
    ],
)
def test_a_range_holds_its_part_of_each_wait(span, waited, program, tmp_path):
    costs = reported(*recorded(program, tmp_path), "--event=off-cpu", f"--time={span}")
    assert own(costs) == waited


def test_every_format_has_the_same_parts(program, tmp_path):
    arguments = *recorded(program, tmp_path), "--event=off-cpu", "--time=0.9-1.195"
    waited = {"leaf": 100, "middle": 15}
    out, err = unspool("report", *arguments)
    assert "off-cpu: 115,000,000 ns" in out
    assert "kept 115,000,000 of 1,100,000,000 ns of off-cpu (10.5%)" in err
    assert own(pprof_costs(export(tmp_path, "a.pb.gz", *arguments), "-unit=ns")) == waited
    callgrind = export(tmp_path, "a.callgrind", *arguments)
    assert own(reported(callgrind, "--event=off-cpu", "--no-kernel")) == waited
    kept = export(tmp_path, "a.data", *arguments), *arguments[1:3]
    assert own(reported(*kept, "--event=off-cpu")) == waited
    (thread,) = json.loads(export(tmp_path, "a.json", *arguments).read_text())["threads"]
    assert thread["samples"]["weight"] == [100, 10, 5]
    lines = map(json.loads, unspool("script", "--json", *arguments).out.splitlines())
    assert [(line["time_ns"] / MS - START, line["period"] / MS) for line in lines] == [
        (1000, 100),
        (1100, 10),
        (1195, 5),
    ]
    export(tmp_path, "gmon", *arguments, "--format=gmon")
    (counts,) = tmp_path.glob("gmon/*.out")
    output("objcopy", "-w", "-N", "*_return", program.file, tmp_path / "unlabelled")
    listing = output("gprof", "-b", "-p", tmp_path / "unlabelled", counts)
    assert dict(re.findall(r"^ *(\S+) .* (leaf|middle)$", listing, re.M)) == {
        "86.96": "leaf",
        "13.04": "middle",
    }


def test_a_range_between_the_samples_says_how_long_the_recording_is(program, tmp_path):
    assert "span 2.000 seconds, from @5.000" in refusal(
        "report", *recorded(program, tmp_path), "--time=3-"
    )


def partly_timed():
    """As from perf, which sums the short waits and gives the sum no time."""
    stacks, frame = StackTree(), Frame(0, Kind.CALL, Method.CFI, "sleep")
    stack = stacks.add([0], End.OUTERMOST)
    waits = {None: 7, 5010 * MS: 10, 5040 * MS: 20}
    samples = [Sample(1, 1, "app", end, None, OFF_CPU, n * MS, stack) for end, n in waits.items()]
    profile = Profile("made", [samples], stacks, lambda step: (frame,))
    profile.has_waits = True
    return profile


def test_waits_with_no_time_lie_in_no_range_and_come_last_in_firefox():
    chosen = Filtered(partly_timed(), Filters(time=Span(5 * MS, 25 * MS)), list, strict=True)
    assert [sample.period for batch in chosen.batches() for sample in batch] == [5 * MS, 5 * MS]
    assert "--time left out 1 sample with no time" in chosen.remarks()
    profile = partly_timed()
    (thread,) = json.loads(firefox_json(profile, tracks_by_event(profile), False))["threads"]
    pairs = zip(thread["samples"]["time"], thread["samples"]["weight"], strict=True)
    assert sorted(pairs) == [(0, 10), (30, 7), (30, 20)]


def test_diff_compares_lengths(program, tmp_path):
    before, *sysroot = recorded(program, tmp_path / "before")
    after, *_ = recorded(program, tmp_path / "after", short_wait=90)
    out = unspool("diff", before, after, *sysroot, "--event=off-cpu", "--time=0.5-").out
    assert "600,000,000 ns" in out and "1,400,000,000 ns" in out


def test_a_clock_is_known_with_its_terms(program, tmp_path):
    before, *sysroot = recorded(program, tmp_path / "before", clock="cpu-clock/freq=499/u")
    assert reported(before, *sysroot)["middle"][1] == 1110 * MS
    assert "10,000,000 ns" in unspool("report", before, *sysroot, "--event=cpu-clock").out
    after, *_ = recorded(program, tmp_path / "after")
    err = unspool("diff", before, after, *sysroot).err
    assert "comparing cpu-clock only" in err


def test_the_page_clips_waits_and_draws_them_where_they_lie(visit, program, tmp_path):
    path = page_of(tmp_path, *recorded(program, tmp_path))
    assert visit(path)["#summary"].text.startswith("1.11 s of cpu-clock and off-cpu")
    page = visit(path, "#event=off-cpu&range=0.9,1.195")
    assert page["#summary"].text.startswith("115 ms of off-cpu")
    assert page.cells("#costs")[:2] == [["87.0%", "87.0%", "leaf"], ["13.0%", "100.0%", "middle"]]
    page.drag(0.15, 0.35)  # in the middle of the long wait
    start, end = map(float, re.findall(r"range=([\d.]+)%2C([\d.]+)", page.view)[0])
    assert (start, end) == pytest.approx((0.3, 0.7), abs=0.01)
    waited, unit, *_ = page["#summary"].text.split()
    assert (float(waited), unit) == (pytest.approx((end - start) * 1000, abs=0.1), "ms")
    top_of_lane = """const canvas = document.getElementById("activity");
        const row = canvas.getContext("2d").getImageData(170, 4, canvas.width - 170, 1);
        const pixels = new Uint32Array(row.data.buffer);
        return arguments[0].map((share) => pixels[Math.floor(share * row.width)]);"""
    early, late, after = page.driver.execute_script(top_of_lane, [0.05, 0.45, 0.72])
    assert early == late != after


def test_waits_that_a_filter_leaves_alone_are_still_marked(program, tmp_path):
    costs = reported(*recorded(program, tmp_path), "--time=0.3-0.7")
    assert own(costs) == {"[off-cpu]": 400}
