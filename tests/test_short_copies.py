"""A frame that is larger than the copy of the stack, recorded by perf."""

from pathlib import Path

import pytest

from tests.support import build, output, script, unspool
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
