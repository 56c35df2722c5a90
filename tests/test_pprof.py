"""The pprof format, read by `go tool pprof`."""

import gzip
import re

import pytest

from .support.command import DEMO, script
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
from .support.viewers import pprof, pprof_costs


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pprof")
    return export(folder, "x.pprof", as_callgrind(summed(ROWS), folder))


def test_a_real_recording_has_the_reported_costs_and_its_mapping(tmp_path):
    file = export(tmp_path, "x.pb.gz", *DEMO)
    assert pprof_costs(file) == reported(*DEMO)
    raw, frames = pprof(file, "-raw"), [f for stack in script(*DEMO) for f in stack["frames"]]
    assert f"/bin/sensors {frames[0]['build_id']} [FN][FL][LN][IN]" in raw
    addresses = {frame["module_address"] for frame in frames if frame["kind"] == "call"}
    assert addresses <= set(re.findall(r": (0x\w+) M=1", raw))


def test_every_shape_of_stack_has_its_costs(shapes):
    assert pprof_costs(shapes) == costs_of(ROWS)
    assert pprof_costs(shapes, "-sample_index=page-faults:u") == costs_of(ROWS, "page-faults:u")


@pytest.mark.parametrize("choice", ["comm=worker", "tid=8"])
def test_labels_choose_a_thread(shapes, choice):
    assert pprof_costs(shapes, f"-tagfocus={choice}") == costs_of(r for r in ROWS if r.tid == 8)


def test_what_a_filter_leaves_out_is_not_in_the_file(tmp_path):
    source = as_callgrind(summed([Row("main secret leaf", 2), Row("other", 1, tid=8)]), tmp_path)
    filters = "--tid", 7, "--hide", "secret"
    file = export(tmp_path, "x.pprof", source, *filters)
    assert pprof_costs(file) == {"main": (0, 2), "leaf": (2, 2)}
    for packed in (file, export(tmp_path, "x.json.gz", source, *filters)):
        data = gzip.decompress(packed.read_bytes())
        assert re.findall(b"leaf|secret|other", data) == [b"leaf"]


def test_lines_and_inlining(shapes):
    lines = pprof_costs(shapes, "-lines")
    assert (lines["fib m.c:19"], lines["swap s.h:5"]) == ((80, 80), (13, 24))
    inlined = re.findall(r"(\w+) \(inline\)", pprof(shapes, "-top", "-nodefraction=0"))
    assert sorted(inlined) == ["load", "swap"]


def test_a_clocks_periods_are_nanoseconds(tmp_path):
    file = export(tmp_path, "x.pb.gz", *timed_recording(tmp_path), "--weight", "period")
    assert "cpu-clock/nanoseconds[dflt] page-faults/count" in pprof(file, "-raw")
    expected = {"entry": (0, 5_000_000), r"bad\xff": (5_000_000, 5_000_000)}
    assert pprof_costs(file, "-unit=ns", "-tagfocus=comm=<b>") == expected


def test_an_exact_profile_has_instructions_and_calls(tmp_path):
    rows = [Row("main f", 90, "instructions"), Row("main f", 4, "calls"), Row("main", 1, "calls")]
    file = export(tmp_path, "x.pb.gz", as_callgrind(summed(rows, exact=True), tmp_path))
    assert pprof_costs(file) == costs_of(rows, "instructions")
    assert pprof_costs(file, "-sample_index=calls") == costs_of(rows, "calls")


def test_an_empty_profile(tmp_path):
    file = export(tmp_path, "x.pb.gz", as_callgrind(summed([]), tmp_path))
    assert "of 0 total" in pprof(file, "-top")
