"""x86's retpolines: thunks that make an indirect jump out of a call and a return.

    thunk:  call 2f
    1:      pause; lfence; jmp 1b       only speculation comes here
    2:      mov %rax,(%rsp)             the target replaces the inner call's return address
            ret

The inner call makes no frame, though clang's tables and the code itself both say so.
"""

import re

from unspool.binary.image import Binary
from unspool.code.starts import Starts
from unspool.rule import Rule, at_entry

_LONGEST = 32  # bytes


def is_retpoline(binary: Binary, start: int) -> bool:
    pattern = binary.arch.decoding.retpoline
    return pattern is not None and bool(re.match(pattern, binary.read(start, _LONGEST), re.S))


def rule_in_retpoline(binary: Binary, address: int) -> Rule | None:
    """For a pc after the inner call. An inlined one runs in its function's frame, so gets none."""
    arch = binary.arch
    if arch.decoding.retpoline is None:
        return None
    code = binary.read_before(address, _LONGEST) + binary.read(address, _LONGEST)
    for match in re.finditer(arch.decoding.retpoline, code, re.S):
        start = address - _LONGEST + match.start()
        if match.start() < _LONGEST < match.end() and binary.derived(Starts).is_entry(start):
            entry = at_entry(arch)
            return entry._replace(cfa=entry.cfa._replace(offset=entry.cfa.offset + arch.word))
    return None
