"""A frame that is larger than the copy of the stack."""

from pathlib import Path

import pytest

from tests.support import PID, STACK, PerfData, build, output, script, unspool
from tests.support.captures import Capture
from tests.support.chain import chain, frames
from tests.support.faults import require_native
from tests.support.tools import require_perf

_SOURCE = """
#include "common.h"
APART void spin(void) { for (int n = 0; n < 20000000; n++) sink++; }
APART void large(void) { char bytes[20480]; ESCAPE(bytes); spin(); ESCAPE(bytes); }
APART void padded(void) { char unused[1 << 18]; ESCAPE(unused); large(); ESCAPE(unused); }
int main(void) { padded(); return 0; }
"""


@pytest.mark.pitfall("short stack copy")
@pytest.mark.parametrize("touched", [False, True])
def test_the_inner_frames_are_kept_and_counted_as_truncated(touched: bool, tmp_path: Path) -> None:
    """The kernel stops copying at a page that the program has never used."""
    require_native()
    require_perf()
    flags = f"-O2 -f{'no-' * (not touched)}stack-clash-protection"
    program, path = build("x86_64", tmp_path, _SOURCE, flags), tmp_path / "perf.data"
    options = "-N", "--no-bpf-event", "-e", "cpu-clock:u", "--call-graph", "dwarf,8192"
    output("perf", "record", *options, "-o", path, program.file)
    stacks = [stack for stack in script(path, "--no-inline") if stack.functions[0] == "spin"]
    assert {(*s.functions, s["end"]) for s in stacks} == {("spin", "large", "stack-truncated")}
    out, err = unspool("report", path, "--no-inline", "--format", "folded")
    assert f"program;[stack-truncated];large;spin {len(stacks)}\n" in out
    assert "end in stack-truncated" in err and ("untouched page" in err) != touched


@pytest.mark.parametrize("source", ["perf", "sysprof"])
@pytest.mark.parametrize("short_by", [0, 16, 64])
def test_a_copy_that_stops_just_before_a_page(source: str, short_by: int, tmp_path: Path) -> None:
    """AArch64's kernel loads 64 bytes ahead of what it has stored."""
    program = chain("aarch64", tmp_path)
    recording, capture = PerfData.of(program), Capture("aarch64")
    capture.map(program)
    cut, whole = frames(program, "middle"), frames(program, "middle", "root")
    for stack, sp in (cut, STACK - short_by - len(cut)), (whole, STACK):
        recording.sample(program["leaf_return"], stack, {"sp": sp})
        capture.add_sample(PID, 1, {"pc": program["leaf_return"], "sp": sp}, stack)
    data = recording.as_file() if source == "perf" else bytes(capture)
    err = unspool("report", "-", "--sysroot", program.sysroot, stdin=data).err
    assert "end in stack-truncated (1)" in err and "1 copies stop at an untouched page" in err
    assert "another stack" not in err and "record with" not in err
