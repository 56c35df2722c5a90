"""A retpoline is an indirect jump: its inner call makes no frame."""

from pathlib import Path

import pytest

from benchmarks import referee
from benchmarks.referee.inputs.levels import degrade
from tests.support import PerfData
from tests.support.chain import chain, frames


@pytest.mark.parametrize(("row", "prefix"), [("x86_64", "r"), ("i386", "e")])
def test_the_instructions_after_the_inner_call(row: str, prefix: str, tmp_path: Path) -> None:
    more = f"""
        framed dispatches, thunk
        func thunk; .cfi_startproc; call replaces
        inner: pause; lfence; jmp inner; .balign 16
        replaces: mov %{prefix}ax, (%{prefix}sp)
        leaves: ret; .cfi_endproc; endfunc thunk
    """
    program = chain(row, tmp_path, more)
    recording, whole = PerfData.of(program), program.file.read_bytes()
    recording.build_ids.clear()
    for pc, top in ("replaces", "inner"), ("leaves", "mark"):
        pushed = recording.arch.words(program[top], program["dispatches_return"])
        recording.sample(program[pc], pushed + frames(program, "root"))
    for level in referee.LEVELS:
        program.file.write_bytes(degrade(whole, level).data)
        for stack in recording.unwind("--sysroot", program.sysroot):
            assert stack.addresses[1:3] == [program["dispatches_return"], program["root_return"]]
