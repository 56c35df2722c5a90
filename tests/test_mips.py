"""What only MIPS code does, in assembly whose stack can be written down."""

import json
import struct
from pathlib import Path

import pytest

from benchmarks import referee
from benchmarks.referee.inputs.levels import degrade
from benchmarks.referee.recording import toolchain
from benchmarks.referee.recording.recipes import Recipe
from tests.support import STACK, PerfData, Program, Stack, build, faults, require_row, unspool
from tests.support.chain import FRAME, JUNK, chain, frames, returns
from tests.support.perfdata import KERNEL_MODE

_ELSEWHERE, _DT_PLTGOT = 0x6000_0000, 3

# Each of these is called by `middle`. The tables are as GCC writes them: what the slot of a call or
# of a tail call does is stated before that instruction.
_SLOTS = """
    .set noreorder
    func tail; .cfi_startproc
        addiu $sp, -32; .cfi_def_cfa_offset 32
        nop; .cfi_def_cfa_offset 0
    tail_jump: jr $t9
    tail_slot: addiu $sp, 32
    .cfi_endproc; endfunc tail

    func wrapped; .cfi_startproc
        beqz $a0, 1f
    building: addiu $sp, -32; .cfi_def_cfa_offset 32
    not_taken: nop
    1:
    taken: jr $ra
    dropping: addiu $sp, 32
    .cfi_endproc; endfunc wrapped

    func likely; .cfi_startproc
        bnezl $a0, 1f
    annullable: addiu $sp, -32
    annulled: jr $ra; nop
    1:  .cfi_def_cfa_offset 32
    has_run: jr $ra; addiu $sp, 32
    .cfi_endproc; endfunc likely

    func saves; .cfi_startproc
        addiu $sp, -32; .cfi_def_cfa_offset 32
        sw $ra, 28($sp); .cfi_offset 31, -4; .cfi_offset 16, -8
    call: bal bare
    call_slot: sw $s0, 24($sp)
    saves_return: lw $ra, 28($sp); lw $s0, 24($sp); jr $ra; addiu $sp, 32
    .cfi_endproc; endfunc saves
    .set reorder
"""
_FRAMELESS = "building", "annullable", "annulled"
_FRAMED = "tail_jump", "tail_slot", "not_taken", "taken", "dropping", "has_run"


def _unwound(program: Program, recording: PerfData, level: str = "full") -> list[Stack]:
    recording.build_ids.clear()
    program.file.write_bytes(degrade(program.file.read_bytes(), level).data)
    return recording.unwind("--sysroot", program.sysroot)


@pytest.mark.parametrize("level", ["full", "notables"])
@pytest.mark.parametrize("row", ["mips", "mipsel"])
def test_a_delay_slot_builds_or_drops_a_frame(row: str, level: str, tmp_path: Path) -> None:
    program = chain(row, tmp_path, _SLOTS)
    recording, link = PerfData.of(program), {"link": program["middle_return"]}
    # A Rule that is a frame out would find a caller too.
    stack = frames(program, "root", "leaf", "root")
    for label in _FRAMELESS:
        recording.sample(program[label], stack, link)
    for label in _FRAMED:
        recording.sample(program[label], frames(program, "leaf") + stack, link)
    found = [each.addresses[1:3] for each in _unwound(program, recording, level)]
    assert found == [returns(program, "middle", "root")] * len(_FRAMELESS + _FRAMED)


@pytest.mark.parametrize("level", referee.LEVELS)
def test_a_stop_in_the_slot_of_a_call(level: str, tmp_path: Path) -> None:
    """The link register is written by then. A processor reports the call's pc, qemu the slot's."""
    program = chain("mips", tmp_path, f"framed calls_it, saves; {_SLOTS}")
    recording = PerfData.of(program)
    for label in "call", "call_slot":
        stack = frames(program, "calls_it", "root")
        recording.sample(program[label], stack, {"link": program["saves_return"]})
    for stack in _unwound(program, recording, level):
        assert stack.addresses[1:3] == returns(program, "calls_it", "root")


def test_a_table_that_states_a_slot_early_still_holds_at_calls(tmp_path: Path) -> None:
    program = chain("mips", tmp_path, _SLOTS)
    lines = unspool("check", program.file, "--json").out.splitlines()
    verdicts = {each["function"]: each["verdict"] for each in map(json.loads, lines)}
    expected = {"tail": "calls-only", "wrapped": "good", "likely": "good", "saves": "calls-only"}
    assert {name: verdicts[name] for name in expected} == expected


def test_a_sample_of_a_system_call_has_no_frame_pointer(tmp_path: Path) -> None:
    """The kernel does not store s8 for one. What an interrupt has left there leads astray."""
    more = """
        func asks; .cfi_startproc
            addiu $sp, -32; sw $ra, 28($sp); sw $fp, 24($sp); move $fp, $sp
            .cfi_def_cfa 30, 32; .cfi_offset 31, -4; .cfi_offset 30, -8
            li $v0, 4020; syscall
        asks_return: move $sp, $fp; lw $ra, 28($sp); lw $fp, 24($sp); addiu $sp, 32; jr $ra
        .cfi_endproc; endfunc asks
        framed calls_it, asks
    """
    program = chain("mips", tmp_path, more)
    recording = PerfData.of(program)
    stack = frames(program, "calls_it", "root", "middle", "root")
    recording.sample(program["asks_return"], stack, {"r30": STACK + 2 * FRAME}, mode=KERNEL_MODE)
    (found,) = _unwound(program, recording)
    assert found.addresses[-3:] == returns(program, "asks", "calls_it", "root")


def test_a_stub_keeps_its_return_address_in_a_register_that_a_guess_has_lost(
    tmp_path: Path,
) -> None:
    """MIPS16 calls through such a stub for a floating-point result. The library has saved s2."""
    more = """
        func stub; move $s2, $ra; jalr $t9
        stub_return: mfc1 $v0, $f0; jr $s2; endfunc stub
        framed calls_it, stub
        func top; .cfi_startproc; .cfi_undefined 31
            bal calls_it
        top_return: break; .cfi_endproc; endfunc top
    """
    program = chain("mips", tmp_path, more)
    recording = PerfData.of(program)
    recording.mmap("/lib/absent.so", _ELSEWHERE, 0x1000)
    in_library = recording.arch.words(JUNK, JUNK, *returns(program, "calls_it", "stub"))
    recording.sample(_ELSEWHERE + 16, in_library + frames(program, "top"), {"r18": JUNK})
    (found,) = _unwound(program, recording)
    assert found.addresses[1:] == returns(program, "stub", "calls_it", "top")


def test_a_mips16_function_behind_a_stub_has_its_name(tmp_path: Path) -> None:
    """Other files call a stub that moves the arguments, so the linker gives that the name."""
    source = "double twice(double x) { return x * 2; }"
    program = build("mips16", tmp_path, source, "-O2 -shared -fPIC")
    recording = PerfData.of(program)
    recording.sample(program.pointer(".mips16.twice"))
    assert _unwound(program, recording)[0].functions[0] == "twice"


_PROFILED = """
    #include <stdlib.h>
    #include "common.h"
    APART void fails(int n) { char room[24]; ESCAPE(room); abort(); }
    APART int middle(int n) { if (n) fails(n); return opaque(n) + 1; }
    APART int outer(int n) { return opaque(middle(n)) + 1; }
    int main(void) { return opaque(outer(opaque(1))) + 1; }
"""


@pytest.mark.parametrize("static", [False, True])
def test_the_profiler_s_call_pops_two_words(static: bool, tmp_path: Path) -> None:
    """In a function that never returns, no epilogue shows that."""
    require_row("mips")
    (source := tmp_path / "profiled.c").write_text(_PROFILED)
    recipe, root = Recipe(source, "profiled", "-O2 -pg", "-pg", static=static), tmp_path / "root"
    program = Program("mips", root, toolchain.build(recipe, "mips", root))
    core = faults.qemu_core(program, "", tmp_path / "a.core").core
    (thread,) = faults.stack(core, "--exe", program.file, "--sysroot", root)
    first = thread.functions.index("fails")
    assert thread.functions[first : first + 4] == ["fails", "middle", "outer", "main"]
    assert thread["end"] == "outermost"


def test_a_got_at_the_end_of_all_addresses(tmp_path: Path) -> None:
    program = build("mips64el", tmp_path, "int f(int n) { return n + 1; }", "-O2 -shared -fPIC")
    start = program.elf.get_section_by_name(".got")["sh_addr"]
    entry, data = struct.pack("<QQ", _DT_PLTGOT, start), program.file.read_bytes()
    assert entry in data
    program.file.write_bytes(data.replace(entry, entry[:8] + b"\xff" * 8))
    assert "return=ra" in unspool("check", program.file, "--at", "f").out
