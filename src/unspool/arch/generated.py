"""How the code that JIT compilers generate builds its frames."""

import re
from collections.abc import Mapping
from typing import NamedTuple


class Trampoline(NamedTuple):
    """CPython's copy for each Python function: two words of stack, the upper a return address."""

    framed: range  # the offsets at which they are on the stack
    saves_pointer: bool  # the lower is the caller's frame pointer


class Habits(NamedTuple):
    # Patterns whose group 1 spans the pcs at which the frame pointer is the caller's.
    prologue: re.Pattern[bytes] | None = None  # from the function's start
    epilogue: re.Pattern[bytes] | None = None
    opening: int = 1  # how far into unseen code a frame that is not yet built shows on the stack
    trampolines: Mapping[int, Trampoline] = {}  # by size, which tells the variants apart


def _pattern(text: bytes) -> re.Pattern[bytes]:
    return re.compile(text, re.DOTALL)


HABITS = {
    "x86_64": Habits(
        # push rbp; mov rbp, rsp
        _pattern(rb"(.{0,48}?\x55\x48(?=\x89\xe5|\x8b\xec).)"),
        # [mov rsp, rbp;] pop rbp, or leave; then as far as a ret
        _pattern(rb"(?:\x48\x8b\xe5\x5d|\x48\x89\xec\x5d|[\x5d\xc9](?=\xc3))(.{0,16}?[\xc2\xc3])"),
        opening=24,
        trampolines={  # sub rsp, 8 or else push rbp; each also after an endbr64
            11: Trampoline(range(4, 10), saves_pointer=False),
            15: Trampoline(range(8, 14), saves_pointer=False),
            8: Trampoline(range(1, 7), saves_pointer=True),
            12: Trampoline(range(5, 11), saves_pointer=True),
        },
    ),
    "i386": Habits(
        _pattern(rb"(.{0,48}?\x55(?=\x89\xe5|\x8b\xec).)"),
        _pattern(rb"(?:\x8b\xe5\x5d|\x89\xec\x5d|[\x5d\xc9](?=\xc3))(.{0,16}?[\xc2\xc3])"),
        opening=16,
    ),
    "aarch64": Habits(
        # mov x29, sp
        _pattern(rb"((?:....){0,16}?\xfd)\x03\x00\x91"),
        # ldp x29, x30, [sp], #n; then as far as a ret
        _pattern(rb"\xfd[\x7b\xfb][\xc0-\xdf]\xa8((?:....){0,12}?\xc0)\x03\x5f\xd6"),
        trampolines={  # plain, after a bti, and between paciasp and autiasp
            20: Trampoline(range(4, 16), saves_pointer=True),
            24: Trampoline(range(8, 20), saves_pointer=True),
            28: Trampoline(range(8, 20), saves_pointer=True),
        },
    ),
}
