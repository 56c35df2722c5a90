"""The shadow stack: the truth, kept from the calls and returns that really ran."""

from dataclasses import dataclass, field
from enum import Enum, auto

from ..corpus import Hop, Truth


class Kind(Enum):
    CALL = auto()
    MILLICODE = auto()  # RISC-V "jal t0": comes back with the stack pointer moved
    INTERRUPTED = auto()
    TRAMPOLINE = auto()


@dataclass
class Activation:
    kind: Kind
    resume: int  # where its caller continues
    sp: int  # the caller's stack pointer
    began: int  # step number
    entry: int  # the first address that ran in it
    calls: list[int] = field(default_factory=list)  # step numbers of the calls it made
    hop: int = -1  # its latest, in ShadowStack.hops
    jumps: set[tuple[int, int]] = field(default_factory=set)  # the hops that it has made


class ShadowStack:
    def __init__(self, main: Activation) -> None:
        self._stack = [main]
        self.undefined: list[range] = []  # steps at which there is no true stack
        self.hops: dict[Hop, int] = {}  # every trail, as a tree, numbered in order of insertion
        main.hop = self._number(Hop(None, None, main.entry))

    def _number(self, hop: Hop) -> int:
        return self.hops.setdefault(hop, len(self.hops))

    @property
    def finished(self) -> bool:
        return not self._stack

    @property
    def top(self) -> Activation:
        return self._stack[-1]

    @property
    def signal(self) -> Activation | None:
        return next((a for a in reversed(self._stack) if a.kind is Kind.INTERRUPTED), None)

    def truth(self, pc: int) -> Truth:
        callers = self._stack[:0:-1]
        return Truth(
            [pc, *(a.resume for a in callers)],
            [n for n, a in enumerate(callers, 1) if a.kind is Kind.TRAMPOLINE],
        )

    def trails(self) -> list[int]:
        """The latest hop of each true frame."""
        return [activation.hop for activation in reversed(self._stack)]

    def hopped(self, source: int, target: int, once: bool) -> None:
        """Notes a jump that may be a tail call. With once, a repeat adds nothing to the trail."""
        top = self.top
        if not once or (source, target) not in top.jumps:
            top.jumps.add((source, target))
            top.hop = self._number(Hop(top.hop, source, target))

    def push(self, activation: Activation) -> None:
        activation.hop = self._number(Hop(None, None, activation.entry))
        self.top.calls.append(activation.began)
        self._stack.append(activation)

    def moved(self, step: int, pc: int, sp: int, indirect: bool, link_register: bool) -> None:
        """Follows an instruction other than a call; indirect means it made an indirect jump."""
        top = self.top
        if top.kind is Kind.INTERRUPTED:
            if (pc, sp) == (top.resume, top.sp):
                self._stack.pop()
        elif not indirect:
            return
        elif pc == top.resume and (sp >= top.sp or top.kind is Kind.MILLICODE):
            self._stack.pop()
        elif sp > top.sp or (sp == top.sp and not link_register):
            self._jump_out(step, sp)

    def _jump_out(self, step: int, sp: int) -> None:
        """A longjmp or an exception has landed in the frame that owns sp.

        What jumped has overwritten its own saved state on the way. libgcc starts doing so in
        its last call but one (uw_install_context_1, followed by _Unwind_DebugHook).
        """
        jumper = self.top
        self.undefined.append(range(jumper.calls[-2] if jumper.calls[1:] else jumper.began, step))
        while self.top.sp <= sp:
            self._stack.pop()
