"""x86's retpolines: thunks that make an indirect jump out of a call and a return.

    thunk:  call 2f
    1:      pause; lfence; jmp 1b       only speculation comes here
    2:      mov %rax,(%rsp)             the target replaces the inner call's return address
            ret

The inner call makes no frame, though clang's tables and the code itself both say so.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from unspool.rule import Rule, at_entry

if TYPE_CHECKING:
    from unspool.analysis.starts import Starts
    from unspool.binary.image import Binary

LONGEST_RETPOLINE = 32  # bytes


def is_retpoline(binary: Binary, start: int) -> bool:
    pattern = binary.arch.abi.retpoline
    return pattern is not None and bool(
        re.match(pattern, binary.read(start, LONGEST_RETPOLINE), re.S)
    )


def rule_in_retpoline(binary: Binary, starts: Starts, address: int) -> Rule | None:
    """For a pc after the inner call. An inlined one runs in its function's frame, so gets none."""
    arch = binary.arch
    if arch.abi.retpoline is None:
        return None
    code = binary.read_before(address, LONGEST_RETPOLINE) + binary.read(address, LONGEST_RETPOLINE)
    for match in re.finditer(arch.abi.retpoline, code, re.S):
        start = address - LONGEST_RETPOLINE + match.start()
        if match.start() < LONGEST_RETPOLINE < match.end() and starts.is_entry(start):
            entry = at_entry(arch)
            return entry._replace(cfa=entry.cfa._replace(offset=entry.cfa.offset + arch.word))
    return None
