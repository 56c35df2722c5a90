"""A call to the very next byte enters a function if one starts there; else it only reads the pc."""

from pathlib import Path

import pytest

from benchmarks import referee
from benchmarks.referee.inputs.levels import degrade
from benchmarks.referee.recording import toolchain
from benchmarks.referee.recording.recipes import Recipe
from tests.support import LIBC_ROWS, ROWS, PerfData, Program, require_row
from tests.support.chain import DIALECTS, chain, frames, just_called
from tests.support.faults import stack
from tests.support.stubs import HOST, qemu_stub

_SMASHES = """
    #include <string.h>
    #include "common.h"
    APART void victim(int n) { char room[16]; memset(room, 'A', n); ESCAPE(room); }
    int main(void) { victim(opaque(16 + 2 * sizeof(long))); return opaque(0); }
"""
_READS_PC = {
    "i386": "call 1f; 1: next: pop %ebx",
    "x86_64": "call 1f; 1: next: pop %rbx",
    "ppc32": "bl 1f; 1: next: mflr 30",
    "ppc64le": "bcl 20, 31, 1f; 1: next: mflr 11",
    "mips": "bal 1f; 1: next: addu $gp, $gp, $ra",
}


@pytest.mark.rows_take_turns(3)
@pytest.mark.parametrize("level", referee.LEVELS)
@pytest.mark.parametrize("row", ROWS)
def test_a_callee_that_lies_just_after_its_call(row: str, level: str, tmp_path: Path) -> None:
    sp, column, call, prologue, trap = DIALECTS[row]
    word = referee.ARCHES[row].word
    more = f"""
        func top; .cfi_startproc; .cfi_undefined {column}
            {call} gives_up; top_return: nop; {trap}
        .cfi_endproc; endfunc top
        func gives_up; .cfi_startproc
            {prologue}; .cfi_def_cfa {sp}, 32; .cfi_offset {column}, -{word}
            {call} dies; gives_up_return:
        .cfi_endproc; endfunc gives_up
        framed dies, bare
    """
    program = chain(row, tmp_path, more)
    recording = PerfData.of(program)
    recording.build_ids.clear()
    pushed, registers = just_called(program, "dies")
    recording.sample(program["bare"], pushed + frames(program, "gives_up", "top"), registers)
    program.file.write_bytes(degrade(program.file.read_bytes(), level).data)
    (found,) = recording.unwind("--sysroot", program.sysroot)
    assert found.addresses[1:4] == [program[f"{f}_return"] for f in ("dies", "gives_up", "top")]
    assert "scan" not in found.column("method")[:4]


@pytest.mark.parametrize("level", ["full", "bare"])
@pytest.mark.parametrize("row", _READS_PC)
def test_what_a_read_of_the_pc_leaves_is_no_return_address(
    row: str, level: str, tmp_path: Path
) -> None:
    more = f"func reads; {_READS_PC[row]}; {DIALECTS[row].trap}; endfunc reads; next_return = next"
    program = chain(row, tmp_path, more)
    recording = PerfData.of(program)
    recording.build_ids.clear()
    recording.sample(program["leaf_return"], frames(program, "next"))
    program.file.write_bytes(degrade(program.file.read_bytes(), level).data)
    (found,) = recording.unwind("--sysroot", program.sysroot)
    assert found.addresses == [program["leaf_return"]] and found["end"] != "outermost"


@pytest.mark.rows_take_turns(3)
@pytest.mark.parametrize("static", [False, True], ids=["shared", "static"])
@pytest.mark.parametrize("row", LIBC_ROWS)
def test_a_stack_protector_names_the_guilty_function(
    row: str, static: bool, tmp_path: Path
) -> None:
    require_row(row)
    (source := tmp_path / "smash.c").write_text(_SMASHES)
    recipe = Recipe(source, "smash", "-O2 -fstack-protector-all", static=static)
    program = Program(row, tmp_path / "root", toolchain.build(recipe, row, tmp_path / "root"))
    with qemu_stub(program) as port:
        arguments = "--gdb", f"{HOST}:{port}", "--continue", "--sysroot", program.sysroot
        (thread,) = stack(*arguments, "--no-inline")
    guilty = thread.functions.index("victim")
    assert thread.functions[guilty - 1].startswith("__stack_chk_fail")
    assert "scan" not in thread.column("method")[: guilty + 1]
