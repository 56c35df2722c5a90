"""Where a call can lead by tail jumps: to restore their frames, and to judge a guessed one."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from unspool.arch.model import Call
from unspool.rule import Place, Proof

if TYPE_CHECKING:
    from unspool.analysis.analysis import Analysis
    from unspool.binary.image import Binary

_MOST_FUNCTIONS = 24  # that one call's jumps are followed through
MAIN = 1  # as what is called, this stands for its address, which is in another file
_MAIN_CALLERS = ("__libc_start_main", "__libc_start_call_main", "libc_start_main_stage2")


class Function(NamedTuple):
    code: Analysis
    start: int


class Jumps:
    """The functions that one call can reach without another, in search of the one that runs."""

    def __init__(self, code: Analysis, call: Call, running: Function) -> None:
        self.running = running
        self._edges: dict[Function, set[Function]] = {}
        self._open: set[Function] = set()  # these also jump to we know not where
        self._holders = {running}  # the running function, or those that it is a part of
        self._first = self._resolve(code, call.target, call.slot)
        self._code, self._call = code, call

    def proof(self) -> Proof:
        """That the call is the one which led to the running function."""
        if self._first is None:
            code, running = self._code, self.running
            leaves_the_file = code is running.code and _is_import(code, self._call, running)
            return Proof.NONE if leaves_the_file else Proof.POSSIBLE
        if self._holders & self.reachable:
            return Proof.CERTAIN
        return Proof.POSSIBLE if self._open else Proof.NONE

    def is_known(self) -> bool:
        """Whether `reachable` has every function that the call can lead to."""
        return bool(self.reachable) and not self._open

    def path(self) -> list[Function]:
        """The functions that were left by tail calls, outermost first, if there is one way."""
        if not self._first or len(self._first) != 1 or self.running in self._first:
            return []
        path, leading = [], self._leading_to_holder()
        (at,) = self._first
        while at not in self._holders:
            ways = self._edges.get(at, set()) & leading
            if len(ways) != 1 or at in path:
                return []
            path.append(at)
            (at,) = ways
        # An unknown jump on the way might have gone straight there, and skipped the rest.
        if path and self._open & self._closure(self._first, avoiding=path[-1]):
            return []
        return path

    def _leading_to_holder(self) -> set[Function]:
        leading = self.reachable & self._holders
        while more := {at for at, to in self._edges.items() if to & leading} - leading:
            leading |= more
        return leading

    def _closure(self, start: set[Function], avoiding: Function | None = None) -> set[Function]:
        found, pending = set(), list(start)
        while pending:
            if (at := pending.pop()) not in found and at != avoiding:
                found.add(at)
                pending += self._edges.get(at, ())
        return found

    @cached_property
    def reachable(self) -> set[Function]:
        found, pending = set[Function](), list(self._first or ())
        while pending:
            if (at := pending.pop(0)) in found:
                continue
            found.add(at)
            if len(found) > _MOST_FUNCTIONS:
                self._open.add(at)
            elif at != self.running:
                pending += self._follow(at)
        return found

    def _follow(self, function: Function) -> Iterator[Function]:
        code, edges = function.code, self._edges.setdefault(function, set())
        exits = code.exits(function.start)
        if exits is None:
            self._open.add(function)
        is_entry, mask = code.starts.is_entry, code.binary.arch.code_mask
        near = self._around_running if code is self.running.code else range(0)
        for jump in exits or ():
            target = jump.target
            if target is not None and not (jump.frameless and is_entry(target)):  # no tail call
                if target & mask in near and self._is_in_running(target & mask):
                    self._holders.add(function)
                elif jump.frameless:
                    self._open.add(function)
            elif (callees := self._resolve(code, target, jump.slot)) is None:
                self._open.add(function)
            else:
                for callee in callees:
                    if callee not in edges and callee != function:
                        edges.add(callee)
                        yield callee

    @cached_property
    def _around_running(self) -> range:
        """No address outside it is in the running function."""
        span = self.running.code.starts.stated(self.running.start)
        return range(span.start, span.end) if span else range(1 << 64)

    def _is_in_running(self, address: int) -> bool:
        """As `f.cold` is for the `jne f.cold` in `f`."""
        code, start = self.running
        return code.function_start(Place(address, interrupted=True)) == start

    def _resolve(
        self, code: Analysis, target: int | None, slot: int | None
    ) -> set[Function] | None:
        """The function that a call or jump enters: None if unknown, no function if far away."""
        plt, mask = code.plt, code.binary.arch.code_mask
        if target is not None:
            if not (entry := plt.entry_at(target & mask)):
                return {Function(code, code.starts.function_start(target) & mask)}
            if Function(code, entry.start) == self.running:
                return {self.running}
            name, target = entry.name, entry.target
        else:
            name, target = (slot and plt.through(slot)) or (None, None)
        home = self.running.code
        if not name or home.plt.section_at(self.running.start):
            return None
        if definitions := home.binary.symbols.definitions(name):
            known = len(definitions) == 1 and None not in definitions
            return {Function(home, start) for start in definitions if start} if known else None
        if target:
            return {Function(code, target & mask)}
        # On its first call, any import leads to the lazy binder.
        return None if home.binary.symbols.definitions("_dl_debug_state") or home is code else set()


def _is_import(code: Analysis, call: Call, running: Function) -> bool:
    """Whether a call enters another file, whence a tail call hardly ever comes back."""
    plt = code.plt
    if call.target is not None:
        entry = plt.entry_at(call.target & code.binary.arch.code_mask)
        name = entry.name if entry else None
    else:
        name, _ = plt.through(call.slot or 0) or (None, None)
    if not name or plt.section_at(running.start):
        return False
    return not code.binary.symbols.definitions(name)


def calls_main(binary: Binary, place: Place) -> bool:
    """Whether a call through a pointer here is the C library's to `main`."""
    symbols = binary.symbols
    if symbol := symbols.at(place.lookup):
        return symbol.name.partition("@")[0] in _MAIN_CALLERS
    # Stripped, it is in the function just before the exported one.
    index = bisect_right(symbols.starts, place.lookup)
    return index < len(symbols.starts) and symbols.nth(index).name == _MAIN_CALLERS[0]


def jumps_from_main(running: Function) -> Jumps | None:
    main = running.code.starts.main
    return Jumps(running.code, Call(main), running) if main else None
