"""Half-way through an exception's landing, or a longjmp, a stack is true or else not whole."""

from pathlib import Path

import pytest

from benchmarks.referee.recording.recipes import Recipe
from tests.support import LIBC_ROWS, STACK, PerfData
from tests.support.chain import FRAME, chain, frames
from tests.support.stepping import PROGRAMS, Stepped

_THROWS = ["thrower", "between", "catcher", "driver", "main"]
_JUMPS = ["jumper", "passed", "setter", "driver", "main"]


@pytest.mark.rows_take_turns(2)
@pytest.mark.parametrize("flags", ["-O2", "-O2 -fno-omit-frame-pointer"])
@pytest.mark.parametrize("row", LIBC_ROWS)
def test_every_instruction_of_a_leap(row: str, flags: str, tmp_path: Path) -> None:
    # From where the unwinder starts to overwrite the registers that it has saved.
    overwrites = "unwind_phase2" if row in ("arm", "thumb") else "uw_install_context_1"
    resumes = "__gnu_Unwind_Resume" if row in ("arm", "thumb") else overwrites
    stretches = (overwrites, "cleans"), (resumes, "caught"), ("jumper", "landed")
    recipe = Recipe(PROGRAMS / "leaps.cpp", "leaps", flags, static=True)
    walks = Stepped(recipe, row, tmp_path, *stretches).unwind("full")
    whole = [walk for walk in walks if walk.end == "outermost"]
    assert [walk for walk in whole if "main" not in walk.functions] == []
    assert [walk for walk in whole if not walk.is_true(_THROWS, _JUMPS)] == []
    assert [
        walk for walk in walks if "scan" not in walk.methods and not walk.is_true(_THROWS, _JUMPS)
    ] == []
    # Each leap starts and lands on a whole stack.
    assert {"between", "catcher", "jumper", "setter"} <= {walk.functions[0] for walk in whole}
    # The frames that the unwinder has not yet left are never skipped.
    throwing = [walk for walk in whole if overwrites in walk.functions]
    assert all("between" in walk.functions for walk in throwing)


def test_an_empty_hook_and_a_switch_after_an_alloca_are_no_leap(tmp_path: Path) -> None:
    """As in the loader's dl_main, which tells the debugger of each library."""
    more = """
        func loads
            addiu $sp, -32; sw $ra, 28($sp); sw $fp, 24($sp); move $fp, $sp; subu $sp, $sp, $a0
            bal hook; bal hook; bal leaf
        loads_return: beqz $v0, 1f; lw $v0, 0($v0); jr $v0
        1:  move $sp, $fp; lw $ra, 28($sp); lw $fp, 24($sp); addiu $sp, 32; jr $ra
        endfunc loads
        func hook; jr $ra; endfunc hook
    """
    program = chain("mips", tmp_path, more)
    recording = PerfData.of(program)
    stack = frames(program, "loads", "root")
    recording.sample(program["leaf_return"], stack, {"r30": STACK + FRAME})
    (found,) = recording.unwind("--sysroot", program.sysroot)
    assert (found.functions, found["end"]) == (["leaf", "loads", "root"], "outermost")
