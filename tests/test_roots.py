"""A program's entry code has no caller, whatever its tables say and whatever lies on its stack."""

from pathlib import Path

import pytest

from benchmarks import referee
from benchmarks.referee.inputs.levels import degrade
from benchmarks.referee.recording.recipes import Recipe
from tests.support import LIBC_ROWS, ROWS, PerfData, Program, Stack
from tests.support.chain import DIALECTS, JUMPS, RETURNS, chain, frames
from tests.support.programs import assemble
from tests.support.stepping import PROGRAMS, Stepped

pytestmark = pytest.mark.pitfall("no end mark")

_ENTRIES = {
    "with no table": "func begin; nop; CALL; TRAP; endfunc begin",
    "a mere label": ".globl begin; begin: nop; CALL; TRAP",
    "with a table that has a caller": """
        func begin; .cfi_startproc; nop; CALL; TRAP; .cfi_endproc; endfunc begin""",
    "written in C, with a frame and a return": """
        func begin; .cfi_startproc; FRAME; CALL; RETURN; .cfi_endproc; endfunc begin""",
    "that jumps to a function in C": """
        func begin; JUMP in_c; endfunc begin
        func in_c; .cfi_startproc; FRAME; CALL; RETURN; .cfi_endproc; endfunc in_c""",
    "that runs on into another label, as a loader's does": """
        .globl begin; begin: nop
        .globl user; user: nop; CALL; TRAP""",
}


def _program(row: str, folder: Path, entry: str) -> Program:
    sp, column, call, prologue, trap = DIALECTS[row]
    arch = referee.ARCHES[row]
    words = {
        "CALL": f"before: nop; {call} leaf; begin_return: nop",
        "FRAME": f"{prologue}; .cfi_def_cfa {sp}, 32; .cfi_offset {column}, -{arch.word}",
        "JUMP": JUMPS[arch.family],
        "RETURN": RETURNS[arch.family],
        "TRAP": trap,
    }
    for word, text in words.items():
        entry = entry.replace(word, text)
    program = chain(row, folder, entry)
    _set_entry(program, program.pointer("begin"))
    return program


def _set_entry(program: Program, pointer: int) -> None:
    arch, data = referee.ARCHES[program.row], bytearray(program.file.read_bytes())
    data[24 : 24 + arch.word] = arch.words(pointer)
    if program.row == "ppc64":  # of ELFv2, so that the entry is no descriptor
        data[48:52] = (2).to_bytes(4, "big")
    program.file.write_bytes(data)


def _at_each_level(program: Program, recording: PerfData) -> list[list[Stack]]:
    whole, found = program.file.read_bytes(), []
    recording.build_ids.clear()
    for level in referee.LEVELS:
        program.file.write_bytes(degrade(whole, level).data)
        found.append(recording.unwind("--sysroot", program.sysroot))
    return found


@pytest.mark.rows_take_turns(2)
@pytest.mark.parametrize("entry", _ENTRIES)
@pytest.mark.parametrize("row", ROWS)
def test_a_hand_written_entry(row: str, entry: str, tmp_path: Path) -> None:
    """The loader has left return addresses where the entry's own would be."""
    program = _program(row, tmp_path, _ENTRIES[entry])
    stale, recording = program.pointer("mark"), PerfData.of(program)
    above = recording.arch.words(*[stale] * 32)
    recording.sample(program["before"], above, {"link": stale})
    recording.sample(program["leaf_return"], frames(program, "begin") + above, {"link": stale})
    expected = [program["before"]], [program["leaf_return"], program["begin_return"]]
    for stacks in _at_each_level(program, recording):
        assert [(s.addresses, s["end"]) for s in stacks] == [(e, "outermost") for e in expected]


def test_a_function_that_the_entry_jumps_to_but_others_call(tmp_path: Path) -> None:
    program = _program("aarch64", tmp_path, "func begin; b leaf; endfunc begin")
    recording = PerfData.of(program)
    recording.sample(program["leaf_return"], frames(program, "middle", "root"))
    for (stack,) in _at_each_level(program, recording):
        assert stack.addresses[:3] == [program[f"{f}_return"] for f in ("leaf", "middle", "root")]


def test_an_entry_that_calls_over_its_data(tmp_path: Path) -> None:
    """As musl's does on MIPS, to learn where those words are."""
    entry = """
        func begin; bal 1f; .word 0, 0
        1: lw $gp, 0($ra); CALL; TRAP; endfunc begin"""
    program = _program("mips", tmp_path, entry)
    stale, recording = program.pointer("mark"), PerfData.of(program)
    recording.sample(program["leaf_return"], frames(program, "begin"), {"link": stale})
    recording.sample(program["before"], [stale] * 32, {"link": stale})
    expected = [program["leaf_return"], program["begin_return"]], [program["before"]]
    for stacks in _at_each_level(program, recording):
        assert [(s.addresses, s["end"]) for s in stacks] == [(e, "outermost") for e in expected]


def test_a_library_s_entry_is_an_ordinary_function(tmp_path: Path) -> None:
    source = """
        func caller; push %rax; call *%rdi; resume: pop %rax; ret; endfunc caller
        func callback; nop; ret; endfunc callback
    """
    program = assemble("x86_64", tmp_path, source, "-shared")
    _set_entry(program, program.symbols["callback"])
    recording = PerfData.of(program)
    recording.sample(program["callback"], [program["resume"]])
    (stack,) = recording.unwind("--sysroot", program.sysroot)
    assert stack.functions[:2] == ["callback", "caller"]


@pytest.mark.rows_take_turns(2)
@pytest.mark.parametrize("row", LIBC_ROWS)
def test_from_the_loader_to_main(row: str, tmp_path: Path) -> None:
    recipe = Recipe(PROGRAMS / "early.c", "early", "-O2", "-Wl,-z,now")
    stepped = Stepped(recipe, row, tmp_path, ("first", "last"), start="early")
    walks = stepped.unwind("full")
    assert len(walks) > 500 and any("main" in walk.functions for walk in walks)
    assert [w for w in walks if w.end != "outermost" or "scan" in w.methods] == []
