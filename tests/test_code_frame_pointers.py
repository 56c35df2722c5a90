"""Frame pointers, for code whose bytes we lack."""

from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks import referee
from tests.support import LIBC_ROWS, STACK, PerfData, script
from tests.support.chain import JUNK, chain, marks
from tests.support.executed import Unwound, assert_exact, stepped, unwind

_KEPT = "-O2 -fno-omit-frame-pointer"
# GCC's r7 in Thumb points below the locals, as MIPS's frame pointer does, so it makes no chain.
_CHAINED = [row for row in LIBC_ROWS if not row.startswith(("thumb", "mips"))]
_LAYOUTS = [(row, False) for row in _CHAINED] + [("arm", True), ("thumb", True)]


def _assert_crossed(unwound: list[Unwound]) -> None:
    """From the C library, through the program, and into the C library again."""
    chosen = [each for each in unwound if each.true_functions[0] == "rand_r"]
    assert_exact(chosen)
    for _, stack in chosen:
        assert stack.column("method")[2:6] == ["frame-pointer"] * 4
        assert stack.column("method")[6] in ("cfi", "exidx", "code")


@pytest.mark.parametrize(("row", "clang"), _LAYOUTS)
@pytest.mark.pitfall("mixed methods")
def test_through_a_missing_file(row: str, clang: bool, tmp_path: Path) -> None:
    # Above a realigned frame, as i386's main has by default, the stack pointer is not known.
    flags = _KEPT + " -mpreferred-stack-boundary=2" * (row == "i386")
    case = stepped("chain.c", row, flags, clang=clang)
    perf_data, sysroot, samples = referee.write_inputs([case], tmp_path)
    (sysroot / case.program[1:]).unlink()
    _assert_crossed(list(map(Unwound, samples, script(perf_data, "--sysroot", sysroot))))


@pytest.mark.parametrize("row", ["x86_64", "aarch64"])
def test_through_generated_code(row: str) -> None:
    case = stepped("chain.c", row, _KEPT)
    mappings = [m._replace(path="") if m.path == case.program else m for m in case.mappings]
    _assert_crossed(unwind([replace(case, mappings=mappings)], "full"))


@pytest.mark.pitfall("ARM frame pointers")
def test_data_in_r11_makes_no_frame(tmp_path: Path) -> None:
    program, generated = chain("arm", tmp_path), 0x6000_0000
    recording = PerfData.of(program)
    recording.mmap("//anon", generated, 0x1000)
    # Numbers, code pointers that follow no call, and return addresses of calls to elsewhere.
    for word in (JUNK, program["leaf"], marks(program)[0]):
        for r11 in (7, JUNK, STACK + 16, STACK + 18):
            recording.sample(generated, [word] * 16, {"r11": r11, "r7": r11, "link": JUNK})
    stacks = recording.unwind("--sysroot", program.sysroot)
    assert [stack.addresses for stack in stacks] == [[generated]] * 12
