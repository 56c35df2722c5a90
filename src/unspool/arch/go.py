"""How Go's code differs from the platform's ABI. The rest follows from the link register."""

from typing import NamedTuple


class Habits(NamedTuple):
    goroutine: str | None = None  # the register that points at the running one
    injected: int = 0  # bytes that a signal handler pushes to make the thread call a function
    saved_pointer: int | None = None  # where a frame has its caller's frame pointer
    from_cfa: bool = False  # that counts from the CFA, not from the stack pointer


HABITS = {
    "x86_64": Habits("r14", saved_pointer=-16, from_cfa=True),
    "arm": Habits("r10", 4),
    "aarch64": Habits("x28", 16, saved_pointer=-8),
    "ppc64": Habits("r30", 32),
    "ppc64le": Habits("r30", 32),
    "riscv64": Habits("x27", 8),
}
