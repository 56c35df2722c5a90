"""The functions that ARM's kernel lends to a process, as in Linux's entry-armv.S."""

from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support import PerfData
from tests.support.chain import JUNK, chain, frames, returns

_CMPXCHG64 = 0xFFFF_0F60
_CALLERS = """
    func first; .cfi_startproc; .cfi_undefined 14
        bl outer
        first_return: nop; udf #0
    .cfi_endproc; endfunc first
    framed outer, user
    framed user, jumps
    .hidden jumps; func jumps; bx r3; endfunc jumps
"""


class State(NamedTuple):
    pc: int
    name: str = "__kuser_cmpxchg64"
    pushed: tuple[str, ...] = ()
    returns_by_lr: bool = True


_STATES = [
    State(0xFFFF_0FE0, "__kuser_get_tls"),
    State(0xFFFF_0FE4, "__kuser_get_tls"),
    State(0xFFFF_0FC8, "__kuser_cmpxchg"),
    State(0xFFFF_0FA0, "__kuser_memory_barrier"),
    State(_CMPXCHG64),
    # Before ARMv6K it loads data into lr, and returns by a pop.
    *(
        State(_CMPXCHG64 + at, pushed=("r4", "r5", "r6", "lr"), returns_by_lr=at < 12)
        for at in range(4, 36, 4)
    ),
    # Since then it pops, and returns by lr.
    *(State(_CMPXCHG64 + at, pushed=("r4", "r5", "r6", "r7")) for at in range(4, 52, 4)),
    State(_CMPXCHG64 + 52),
    # With no barriers, for one processor, it returns where the other form has yet to pop.
    State(_CMPXCHG64 + 44),
]


@pytest.mark.parametrize("row", ["arm", "thumb"])
@pytest.mark.parametrize("is_listed", [False, True], ids=["a command", "a running process"])
def test_at_each_instruction(row: str, is_listed: bool, tmp_path: Path) -> None:
    """Only /proc tells of their page."""
    program = chain(row, tmp_path, _CALLERS)
    recording, link = PerfData.of(program), program.pointer("user_return")
    if is_listed:
        recording.mmap("[vectors]", 0xFFFF_0000, 0x1000)
    for state in _STATES:
        words = recording.arch.words(*(link if name == "lr" else JUNK for name in state.pushed))
        stack = words + frames(program, "outer", "first")
        recording.sample(state.pc, stack, {"link": link if state.returns_by_lr else JUNK})
    stacks = recording.unwind("--sysroot", program.sysroot)
    for state, stack in zip(_STATES, stacks, strict=True):
        assert stack.addresses == [state.pc, *returns(program, "user", "outer", "first")]
        assert (stack.functions[0], stack["end"]) == (state.name, "outermost")
