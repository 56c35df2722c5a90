"""The code after a clone system call is a root, though its function has a caller in the parent."""

from pathlib import Path

import pytest

from benchmarks.referee.inputs.levels import degrade
from benchmarks.referee.recording.toolchain import TARGETS
from tests.support import LIBC_ROWS, PerfData, build, output, require_row

_SOURCE = Path(__file__).parent / "programs/clone.c"


@pytest.mark.parametrize("level", ["notables", "bare"])  # on ARM it lies outside clone's symbol
@pytest.mark.parametrize("row", [row for row in LIBC_ROWS if row != "arm"])  # its libc is thumb's
@pytest.mark.pitfall("no end mark")
def test_a_thread_s_start_is_outermost(row: str, level: str, tmp_path: Path) -> None:
    require_row(row)
    program = build(row, tmp_path, _SOURCE.read_text(), "-O2 -static -Wl,--build-id=none")
    resume = int(output(TARGETS[row].qemu, program.file), 16)
    program.file.write_bytes(degrade(program.file.read_bytes(), level).data)
    recording = PerfData.of(program)
    recording.sample(program["child"], [resume] * 64, {"link": resume})
    (stack,) = recording.unwind("--sysroot", program.sysroot)
    assert stack.addresses == [program["child"], resume & recording.arch.code_mask]
    assert stack["end"] == "outermost"
