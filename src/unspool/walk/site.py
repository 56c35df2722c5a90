"""All that can be said of one place in a module, with every special case.

The walk asks here only about the few sites that walk/stretches.pyx cannot settle.
"""

import re
from collections.abc import Iterator
from enum import IntFlag, auto
from typing import NamedTuple

from unspool.analysis.tail_calls import MAIN, calls_main
from unspool.arch import Arch
from unspool.arch.model import Call, KernelHelper
from unspool.frames import End, Kind, Method
from unspool.modules.locate import VDSO
from unspool.modules.module import Module, is_file
from unspool.rule import Location, Place, Proof, Rule, at_entry, outermost
from unspool.rules.candidates import Methods, guesses
from unspool.rules.go import may_lose_caller, planted_in
from unspool.rules.helpers import helper_at, helper_rules
from unspool.rules.jit import jit_rules, rules_from_memory
from unspool.rules.signal import (
    sigreturn_rule,
    trampoline_rule,
    unseen_sigreturn_rules,
    unseen_trampoline_rules,
)

_MADE_BY_KERNEL = (VDSO, "[sigpage]")
_LOADER = re.compile(r"/ld(64|-linux[^/]*|-2\.\d+)?\.so[.\d]*$")  # glibc's, which binds lazily
_FIRST_PAGES = 1 << 16  # where nothing is mapped


class Trait(IntFlag):
    """What a guess needs to know of a site."""

    GENERATED = auto()  # by a JIT compiler
    HAS_BOUNDS = auto()  # the JIT has said where its function starts, so a prologue is known
    UNMAPPED = auto()  # a call or a return has gone astray
    IN_LOADER = auto()
    IN_MAIN = auto()


def traits_by_path(module: Module | None) -> int:
    """They cannot be noted with the others, as the cache knows a file by its contents alone."""
    return Trait.IN_LOADER.value if module and _LOADER.search(module.path) else 0


class Site:
    """A pc or return address, as an offset in a module's file. No module: nothing is mapped."""

    __slots__ = (
        "arch",
        "binary",
        "call",
        "interrupted",
        "is_mapped",
        "methods",
        "module",
        "offset",
        "place",
        "planted",
        "sigreturn",
        "thumb",
        "trampoline",
    )

    def __init__(
        self,
        methods: Methods,
        arch: Arch,
        module: Module | None,
        offset: int,
        interrupted: bool,
        thumb: bool | None,
    ) -> None:
        self.methods, self.arch, self.module, self.interrupted = methods, arch, module, interrupted
        self.binary = binary = module.binary if module else None
        self.is_mapped, self.offset, self.thumb = module is not None, offset, thumb
        self.place: Place | None = None
        self.trampoline: Rule | None = None
        self.sigreturn: Rule | None = None  # of a trampoline that ends here
        self.call: Call | None = None  # the one that returns here
        self.planted = False  # as a fiber's first return address, by the library that made it
        if binary and (address := binary.code_address(offset - (not interrupted))) is not None:
            self.place = Place(address + (not interrupted), interrupted, thumb)
            self.trampoline = trampoline_rule(binary.arch, binary.read, self.place)
            self.sigreturn = sigreturn_rule(binary.arch, binary.read, self.place)
            if not (interrupted or self.trampoline):
                self.call = binary.analysis.call_before(self.place.address | bool(thumb))
                if planted_in(binary.go, self.place.address) == self.place.address:
                    self.place, self.call = self.place._replace(interrupted=True), None
                elif not self.call and binary.roots.is_planted(self.place.address | bool(thumb)):
                    self.place, self.planted = self.place._replace(interrupted=True), True
        elif module and module.memory:
            self.is_mapped = bool(module.memory(offset, 1)) or offset >= _FIRST_PAGES
            self.trampoline = trampoline_rule(arch, module.memory, Place(offset, interrupted))
            before = module.memory(offset - 8, 8).rjust(8, b"\0")
            self.call = next(arch.isa.calls_before(arch, before, offset | bool(thumb)), None)

    def address(self) -> int | None:
        """In the file."""
        return self.place and self.place.address

    def helper(self) -> KernelHelper | None:
        """The kernel's, if this is in one."""
        if not self.module or is_file(self.module.path):
            return None
        return helper_at(self.arch, self.offset)

    def can_be_returned_to(self) -> bool:
        """Whether a call or a signal could have left this return address, as far as we see."""
        if self.trampoline or self.call:
            return True
        if not self.binary:
            if self.helper():  # they call nothing
                return False
            is_aligned = self.offset % self.arch.isa.alignment == 0
            return self.module is not None and not self.module.memory and is_aligned
        if self.place and planted_in(self.binary.go, self.place.address):
            return True
        rule = self.place and self.binary.cfi.rule(self.place.lookup)
        return bool(rule and rule.signal)

    def may_be_root(self) -> bool:
        """Whether a null return address can be true here: not if the function has a caller."""
        binary, start = self.binary, self.function()
        if self.module and (symbols := self.module.symbol_file):
            listed = symbols.function_at(self.offset - (not self.interrupted))
            return not (listed and listed.name == "main")
        if not binary or not self.place or start is None:
            return True
        if may_lose_caller(binary.go, self.place.lookup):
            return True
        is_called = binary.starts.is_called
        return not (self._is_in_main() or is_called(start | bool(self.thumb)))

    def _is_in_main(self) -> bool:
        main = self.binary and self.binary.starts.main
        return bool(main and self.function() == main & self.arch.code_mask)

    def traits(self) -> int:
        """But for `traits_by_path`."""
        jit = self.module and self.module.jit
        traits = {
            Trait.GENERATED: self.is_generated() and not self.is_stray(),
            Trait.HAS_BOUNDS: jit and not self.trampoline and jit.function_at(self.offset),
            Trait.UNMAPPED: self.is_stray(),
            Trait.IN_MAIN: self._is_in_main(),
        }
        return sum(trait.value for trait, holds in traits.items() if holds)

    def is_stray(self) -> bool:
        """A gdb stub tells of no mappings, so there the sign is that the pc cannot be read."""
        if self.interrupted and self.is_generated() and self.module and self.module.memory:
            return not self.module.memory(self.offset, 1)
        return not self.is_mapped

    def lacks_file(self) -> bool:
        return bool(self.module and self.module.problem)

    def is_generated(self) -> bool:
        return self.module is not None and self.is_mapped and self.module.is_generated

    def rules(self) -> Iterator[Rule]:
        if self.sigreturn:
            yield self.sigreturn
        if self.trampoline:
            yield self.trampoline
        elif self.planted:
            yield outermost(self.arch, Method.CODE)
        elif self.binary and self.place:
            yield from self.binary.candidates.at(self.place, self.methods)
        elif (helper := self.helper()) and Method.CODE in self.methods:
            yield from helper_rules(self.arch, helper, self.offset)
        else:
            module = self.module
            tables = module.stated_tables if module and Method.CFI in self.methods else None
            if tables and (rule := tables.rule(self.offset - (not self.interrupted))):
                yield rule
            if module and module.jit:
                place = Place(self.offset, self.interrupted)
                yield from jit_rules(self.arch, module.jit, place, self.methods)
            if module and module.memory and self.is_generated():
                place = Place(self.offset, self.interrupted, self.thumb)
                yield from rules_from_memory(self.arch, module.memory, place, self.methods)
            if self.interrupted and module and module.path in _MADE_BY_KERNEL:
                yield from unseen_sigreturn_rules(self.arch)
            if self.interrupted and (not module or module.memory or self.binary):
                # A call through a bad pointer, or into a stub, which has built no frame.
                proof = Proof.NONE if self.is_stray() else Proof.UNSEEN
                yield at_entry(self.arch)._replace(guess=True, proof=proof)
            elif module and module.path in _MADE_BY_KERNEL and not self.interrupted:
                yield from unseen_trampoline_rules(self.arch)
            elif (
                self.arch.platform.libc_has_trampolines
                and not self.interrupted
                and self.lacks_file()
            ):
                # The missing file may be that library, but this is only one possibility.
                for rule in unseen_trampoline_rules(self.arch):
                    yield rule._replace(proof=Proof.CERTAIN)
            yield from guesses(self.arch, self.interrupted, self.methods)

    def dead_end(self) -> End:
        """Why the walk ends here if there is no Rule but a guess."""
        if problem := self.module and self.module.problem:
            return End.BINARY_MISMATCH if problem.mismatch else End.MISSING_BINARY
        return End.BINARY_MISMATCH if self.binary and not self.place else End.NO_RULE

    def function(self) -> int | None:
        """Where it starts, in the file."""
        if not self.binary or not self.place:
            return None
        return self.binary.analysis.function_start(self.place)

    def called(self) -> int | None:
        """What the call before this return address names: a function, a stub or a GOT slot."""
        if self.calls_main():
            return MAIN
        if not self.binary or not self.call or self.call.target is None:
            return self.call and self.call.slot
        return self.binary.starts.function_start(self.call.target) & self.arch.code_mask

    def calls_main(self) -> bool:
        binary, place = self.binary, self.place
        return bool(binary and place and self.call == Call() and calls_main(binary, place))

    def kind(self, left_as_trampoline: bool) -> Kind:
        """Of its frame. In Go, a handler only makes the interrupted code call a function."""
        if self.call and self.binary and self.place and self.binary.go.at(self.place.lookup):
            return Kind.CALL
        return Kind.SIGNAL if left_as_trampoline or self.trampoline else Kind.CALL

    def place_to_name(self, left_as_trampoline: bool) -> Place | None:
        """No call precedes a trampoline, but a pc may be just past its end."""
        if self.place and self.kind(left_as_trampoline) is Kind.SIGNAL:
            return self.place._replace(interrupted=not (left_as_trampoline and self.sigreturn))
        return self.place

    def stale_chain_entries(self) -> list[int]:
        """Which entries after this pc, in a chain from the kernel, are no return addresses.

        Not knowing the code, the kernel reports the link register whatever it holds, and on
        PowerPC the innermost frame's slot for it whether or not it has been written.
        """
        arch = self.arch
        if not (arch.platform.chain_link and self.binary and self.place and self.interrupted):
            return []
        if self.trampoline or Method.CODE not in self.methods:
            return []
        rules = list(self.binary.analysis.rules(self.place))
        homes = [rule.return_address for rule in rules if rule.return_address]
        if not homes:
            return []
        stale = [] if Location(arch.link or 0) in homes else [1]
        if arch.platform.chain_link == "beside" and rules[0].cfa != Location(arch.sp):
            return [1] if homes[0].load else [*stale, 2]
        return stale


class Step(NamedTuple):
    """A frame as the walk found it."""

    site: Site | None  # None in the kernel
    address: int
    method: Method
    interrupted: bool
    trampoline: bool  # the walk left it as a signal's
    callee: Site | None  # in the function below, if that is not the one which was called
