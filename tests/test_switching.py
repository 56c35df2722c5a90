"""Half-way through an exception's landing, or a longjmp, a stack is true or else not whole."""

from pathlib import Path

import pytest

from benchmarks.referee.recording.recipes import Recipe
from tests.support import LIBC_ROWS
from tests.support.stepping import PROGRAMS, Stepped

pytestmark = pytest.mark.rows_take_turns(2)

_THROWS = ["thrower", "between", "catcher", "driver", "main"]
_JUMPS = ["jumper", "passed", "setter", "driver", "main"]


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
