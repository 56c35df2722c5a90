"""What the compiled loop asks Python, once for each distinct place in a module."""

from collections.abc import Iterator

from unspool.arch import Arch
from unspool.binary.locate import VDSO
from unspool.binary.module import Module
from unspool.code.calls import call_before
from unspool.frames import End
from unspool.rules.candidates import candidates
from unspool.rules.cfi import Cfi
from unspool.rules.model import Place, Rule, at_entry
from unspool.rules.signal import trampoline_rule, unseen_trampoline_rules

_MADE_BY_KERNEL = (VDSO, "[sigpage]")


class Site:
    """A pc or return address, as an offset in a module's file. No module: nothing is mapped."""

    __slots__ = ("arch", "binary", "interrupted", "module", "offset", "place", "trampoline")

    def __init__(
        self, arch: Arch, module: Module | None, offset: int, interrupted: bool, thumb: bool | None
    ) -> None:
        self.arch, self.module, self.offset, self.interrupted = arch, module, offset, interrupted
        self.binary = module.binary if module else None
        self.place: Place | None = None
        self.trampoline: Rule | None = None
        if self.binary:
            address = self.binary.code_address(offset - (not interrupted))
            if address is not None:
                self.place = Place(address + (not interrupted), interrupted, thumb)
                self.trampoline = trampoline_rule(arch, self.binary.read, self.place)

    def can_be_returned_to(self) -> bool:
        """Whether a call or a signal could have left this return address, as far as we see."""
        if not self.binary or self.trampoline:
            return self.module is not None
        if not self.place:
            return False
        if call_before(self.binary, self.place.address | bool(self.place.thumb)):
            return True
        rule = self.binary.derived(Cfi).rule(self.place.lookup)
        return rule is not None and rule.signal

    def rules(self) -> Iterator[Rule]:
        if self.trampoline:
            yield self.trampoline
        elif self.binary and self.place:
            yield from candidates(self.binary, self.place)
        elif not self.module:  # a call through a bad pointer, which has run no instruction yet
            yield at_entry(self.arch)._replace(guess=True)
        elif self.module.path in _MADE_BY_KERNEL and not self.interrupted:
            yield from unseen_trampoline_rules(self.arch)

    def dead_end(self) -> End:
        """Why the walk ends here if there is no Rule but a guess."""
        if problem := self.module and self.module.problem:
            return End.BINARY_MISMATCH if problem.mismatch else End.MISSING_BINARY
        return End.BINARY_MISMATCH if self.binary and not self.place else End.NO_RULE
