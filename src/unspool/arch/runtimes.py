"""How the code of Go and of JIT compilers departs from an architecture's ABI."""

from collections.abc import Mapping
from typing import NamedTuple


class GoHabits(NamedTuple):
    """The rest follows from whether there is a link register."""

    goroutine: str | None = None  # the register that points at the running one
    injected: int = 0  # bytes that a signal handler pushes to make the thread call a function
    saved_pointer: int | None = None  # where a frame has its caller's frame pointer
    from_cfa: bool = False  # that counts from the CFA, not from the stack pointer


class PythonTrampoline(NamedTuple):
    """CPython's copy for each Python function: two words of stack, the upper a return address."""

    framed: range  # the offsets at which they are on the stack
    saves_pointer: bool  # the lower is the caller's frame pointer


class JitHabits(NamedTuple):
    """How generated code builds its frames."""

    # Patterns whose group 1 spans the pcs at which the frame pointer is the caller's. In them a
    # dot matches any byte.
    prologue: bytes | None = None  # from the function's start
    epilogue: bytes | None = None
    opening: int = 1  # how far into unseen code a frame that is not yet built shows on the stack
    trampolines: Mapping[int, PythonTrampoline] = {}  # by size, which tells the variants apart


def is_jit_builtin(name: str) -> bool:
    """Whether a function has a JIT's habits though it lies in a file: V8 generates its builtins."""
    return name.startswith("Builtins_")
