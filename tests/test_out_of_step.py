"""Samples whose pc is one instruction out of step with their other registers."""

from pathlib import Path
from typing import NamedTuple

import pytest

from benchmarks.referee import ARCHES
from benchmarks.referee.recording.guest import launch
from benchmarks.referee.recording.tracer import Tracer
from tests.support import STACK, PerfData, Program, build, require_row, script, unspool
from tests.support import perfdata as perf
from tests.support.captures import Capture
from tests.support.chain import JUNK, chain, frames, returns

_FRAMES = (Path(__file__).parent / "programs/frames.c").read_text()
_PRECISE = perf.USER_MODE | perf.EXACT_IP


class Ran(NamedTuple):
    true_stack: list[int]  # before the instruction, as far as main
    returned: bool


def _precise_samples(program: Program) -> tuple[PerfData, list[Ran]]:
    """A sample of each instruction, as PEBS takes it: its address, and the state that it left."""
    arch, recording = ARCHES[program.row], PerfData.of(program)
    ran, seen, before = [], set(), None
    with launch(arch, program.sysroot, program.path) as guest:
        tracer = Tracer(guest, 3000)
        for pc in tracer.run():
            if before and before[0] not in seen:
                seen.add(before[0])
                registers = dict(zip(arch.registers, tracer.registers, strict=True))
                sp, registers["pc"] = registers[arch.sp], before[0]
                stack = guest.read(sp, min(guest.stack.end - sp, 60_000))
                recording.sample(before[0], stack, registers, mode=_PRECISE)
                ran.append(Ran(before, guest.read(before[0], 1) in (b"\xc3", b"\xc2")))
            before = tracer.shadow.truth(pc).frames
            if pc == program["noreturn_calls"]:
                break
    return recording, ran


@pytest.mark.rows_take_turns(1)
@pytest.mark.parametrize("row", ["x86_64", "i386"])
@pytest.mark.parametrize("flags", ["-O2", "-O0", "-Os -fno-asynchronous-unwind-tables"])
def test_a_precise_sample_of_each_instruction(row: str, flags: str, tmp_path: Path) -> None:
    require_row(row)
    program = build(row, tmp_path, _FRAMES, f"{flags} -static")
    recording, ran = _precise_samples(program)
    stacks = recording.unwind("--sysroot", program.sysroot, "--no-inline")
    assert len(ran) > 300
    for (true_stack, returned), stack in zip(ran, stacks, strict=True):
        found = [int(f["address"], 16) for f in stack["frames"] if f["kind"] == "call"]
        if returned:
            assert (found, stack["end"]) == (true_stack[:1], "unreadable-memory")
        else:
            assert (found[: len(true_stack)], stack["end"]) == (true_stack, "outermost")


def test_the_summary_explains_a_precise_sample_of_a_return(tmp_path: Path) -> None:
    program = chain("x86_64", tmp_path, "func quick; rep ret; endfunc quick")
    recording = PerfData.of(program)
    recording.sample(program["quick"], frames(program, "middle", "root"), mode=_PRECISE)
    err = unspool("report", recording.write(tmp_path), "--sysroot", program.sysroot).err
    assert "most often in quick" in err and "cycles:p" in err and "another stack" not in err


# Its registers take as much room as a `framed` function's frame. So to be wrong about whether
# they are on the stack can be to find a true return address, but the wrong one.
_FLOATING = """
    .fpu vfp
    func floating; .cfi_startproc
        push {r4, lr}; .cfi_def_cfa_offset 8; .cfi_offset 14, -4
        pushing: vpush {d8-d11}; .cfi_def_cfa_offset 40
        bl bare
        popping: vpop {d8-d11}; .cfi_def_cfa_offset 8
        pop {r4, pc}
    .cfi_endproc; endfunc floating
    framed inner, floating
    framed outer, inner
    func top; .cfi_startproc; .cfi_undefined 14
        bl outer
        top_return: udf #0
    .cfi_endproc; endfunc top
"""


@pytest.mark.parametrize("row", ["arm", "thumb"])
@pytest.mark.parametrize("source", ["perf", "sysprof"])
@pytest.mark.parametrize("methods", ["cfi", "code"])
def test_a_sample_in_the_trap_that_turns_the_vfp_on(
    row: str, source: str, methods: str, tmp_path: Path
) -> None:
    program = chain(row, tmp_path, _FLOATING)
    words = ARCHES[row].words
    small = words(JUNK, program.pointer("inner_return")) + frames(program, "outer", "top")
    large = words(*[JUNK] * 8) + small
    push, pop = program["pushing"], program["popping"]
    # The pc in the sample, its stack, and the instruction that is next to run.
    cases = [(push + 4, small, push), (push + 4, large, push + 4)]
    cases += [(pop + 4, large, pop), (pop + 4, small, pop + 4)]
    recording, capture = PerfData.of(program), Capture(row)
    capture.map(program)
    for pc, stack, _ in cases:
        registers = {"pc": pc, "sp": STACK}
        recording.sample(0xC030_0F60, stack, registers, mode=perf.KERNEL_MODE)
        capture.sample(pc, stack)
    for at, stack in [(push, small), (pop, large)] * (row == "thumb"):  # in the middle of it
        recording.sample(0xC030_0F60, stack, {"pc": at + 2}, mode=perf.KERNEL_MODE)
        capture.sample(at + 2, stack)
    data = recording.as_file() if source == "perf" else bytes(capture)
    stacks = script(
        "-", "--sysroot", program.sysroot, "--no-kernel", "--methods", methods, stdin=data
    )
    callers = returns(program, "inner", "outer", "top")
    assert [stack.addresses[1:] for stack in stacks] == [callers] * len(stacks)
    assert [stack.addresses[0] for stack in stacks[:4]] == [
        next_to_run for *_, next_to_run in cases
    ]
