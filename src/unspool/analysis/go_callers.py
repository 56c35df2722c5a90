"""Who can have called a function of a Go program, going by its code alone.

Go's frames have fixed sizes, and a function whose address is never taken is entered only by direct
calls. So if the depth of a goroutine's stack is known, often just one chain of calls can have it.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache, cached_property
from typing import TYPE_CHECKING, NamedTuple

from unspool.analysis.formulas import substituted
from unspool.arch.instruction import Expression, Flow, direct, loaded_from
from unspool.binary.go import GoFunction, GoTable
from unspool.memo import Memo

if TYPE_CHECKING:
    from unspool.analysis.decoder import Decoder
    from unspool.binary.image import Binary
    from unspool.native.address_map import AddressMap

# A function, a method or a closure: `net/http.Get`, `main.(*T).Run`, `main.T.Run.func1`. Wrappers
# (`main.T.Run-fm`) and instances of generics are reached in ways that are not looked for here.
# A package's path may hold dots before its last slash.
_PLAIN_NAME = re.compile(r"([^\[]*/)?[^./]+(\.\(\*\w+\))?(\.\w+)+")
_MADE_BY_CODE = re.compile(r"\.(func|gowrap|deferwrap)?\d+$")  # as the value of a closure is
_CLOSURE = re.compile(r"\.func\d+$")
_SPARE_WORDS = 4  # that the runtime leaves at the top of a new goroutine's stack
_MOST_INSTRUCTIONS = 20_000  # of one function
_MOST_FRAMES = 512  # that are looked at for one stack
_LOOK_AHEAD = 64  # frames, to rule out a call


class GoCall(NamedTuple):
    caller: GoFunction
    returns_to: int
    target: int | None  # of a direct call
    pointers: frozenset[int]  # loaded since the call before it, as for its arguments


class Callers(NamedTuple):
    returns: tuple[int, ...] = ()  # innermost first
    is_whole: bool = False  # the last is the goroutine's root
    has_gap: bool = False  # a frame was left out, or stands at its function's entry


class _Frame(NamedTuple):
    call: GoCall
    depth: int  # of its stack pointer


class GoCallers:
    def __init__(self, binary: Binary, table: GoTable, decoder: Decoder) -> None:
        self._binary, self._arch, self._table = binary, binary.arch, table
        self._decoder = decoder
        self._calls_in = Memo[GoFunction, list[GoCall]](lambda each: list(self._read_calls(each)))
        self.calls_of, self.frame_bytes = cache(self._calls_of), cache(self._frame_bytes)
        self._fits = cache(self._can_fit)
        self._has_unseen_callers = Memo(self._may_be_entered_otherwise)
        self._top = _SPARE_WORDS * self._arch.word + self._arch.abi.go.injected

    def calls(self, caller: GoFunction, callee: GoFunction) -> list[GoCall]:
        return [call for call in self._calls_in[caller] if call.target == callee.start]

    def calls_with_closure(self, callee: GoFunction, closure: GoFunction) -> list[GoCall]:
        """The calls that pass a closure, from the function in whose source it is written."""
        outer = self._table.named(_CLOSURE.sub("", closure.name))
        calls = (call for caller in outer for call in self.calls(caller, callee))
        return [call for call in calls if closure.start in call.pointers]

    def _calls_of(self, callee: GoFunction) -> list[GoCall]:
        """Every direct one, and the runtime's of `main.main`."""
        sources = self._sources.values_at(callee.start)
        callers = dict.fromkeys(filter(None, map(self._table.at, sources)))
        calls = [call for caller in callers for call in self.calls(caller, callee)]
        if callee.name == "main.main":
            for start in self._table.named("runtime.main"):
                indirect = (call for call in self._calls_in[start] if call.target is None)
                calls += [call for call in indirect if callee.start in call.pointers]
        return calls

    def at_depth(self, calls: list[GoCall], depth: int) -> Callers:
        """The frames that the stack has, whichever of these calls was made and by whatever way.

        `depth` runs from the stack's top to the stack pointer of the function that calls.
        If `main` calls `one` or `other`, and either calls `shared`, they are `shared` and `main`.
        """
        returns: list[int] = []
        sure = Callers()  # up to the first gap: all that a stack with no root gets
        possible, has_gap, reaches_root = self._fitting(calls, depth), False, False
        for _ in range(_MOST_FRAMES):
            if not possible:
                break
            innermost = max(frame.depth for frame in possible)
            frames = {frame for frame in possible if frame.depth == innermost}
            first = next(iter(frames)).call
            has_gap |= len(possible) > 1 or reaches_root
            if len({(f.call.caller, f.depth) for f in possible}) == 1 and not reaches_root:
                # Of several calls in one function, only the function is known.
                entry = self._table.first_return(first.caller)
                returns.append(first.returns_to if len(frames) == 1 else entry)
            sure = sure if has_gap else Callers(tuple(returns))
            possible -= frames
            for call, depth in frames:
                above = depth - self.frame_bytes(call.caller, call.returns_to - 1)
                if above == self._top:
                    reaches_root = True
                elif self._has_unseen_callers[call.caller]:
                    return sure
                else:
                    possible |= self._fitting(self.calls_of(call.caller), above)
        if possible or not reaches_root or not (roots := self._table.named("runtime.goexit")):
            return sure
        return Callers((*returns, self._table.first_return(roots[0])), True, has_gap)

    def _fitting(self, calls: list[GoCall], depth: int) -> set[_Frame]:
        return {_Frame(call, depth) for call in calls if self._fits(call, depth)}

    def _frame_bytes(self, function: GoFunction, address: int) -> int:
        """With the return address, where a call pushes it."""
        pushed = self._arch.word if self._arch.link is None else 0
        return (self._table.frame_size(function, address) or 0) + pushed

    def _can_fit(self, call: GoCall, depth: int) -> bool:
        """False only if no chain of calls that ends in this one has that depth."""
        pending, seen = [(call, depth)], set[tuple[GoFunction, int]]()
        while pending and len(seen) < _LOOK_AHEAD:
            call, depth = pending.pop()
            depth -= self.frame_bytes(call.caller, call.returns_to - 1)
            if depth < self._top or (call.caller, depth) in seen:
                continue
            if self._has_unseen_callers[call.caller]:  # as a goroutine's first function has
                return True
            seen.add((call.caller, depth))
            pending += ((each, depth) for each in self.calls_of(call.caller))
        return bool(pending)

    def _may_be_entered_otherwise(self, function: GoFunction) -> bool:
        """Than by one of `calls_of` it: through a pointer, or by a wrapper's jump."""
        if function.name == "main.main":
            return False
        if not _PLAIN_NAME.fullmatch(function.name) or function.name.startswith("runtime."):
            return True
        jumps = self._jump_sources.values_at(function.start)
        if any(not function.start <= source < function.end for source in jumps):
            return True
        if function.start in self._relocated or self._is_in_data(function.start, self._arch.word):
            return True
        if _MADE_BY_CODE.search(function.name):
            return not self._is_called_in_place(function)
        # The linker lists a method with its type only if an interface or reflection may call it.
        is_method = function.name.rpartition("/")[2].count(".") > 1
        return is_method and self._is_in_data(self._table.text_offset(function), 4)

    def _is_called_in_place(self, closure: GoFunction) -> bool:
        """As `func() {...}()` is, which cgo writes around each call that passes a pointer."""
        callers = {call.caller for call in self.calls_of(closure)}
        loads = (call.pointers for caller in callers for call in self._calls_in[caller])
        return bool(callers) and not any(closure.start in pointers for pointers in loads)

    def _is_in_data(self, number: int, size: int) -> bool:
        """Outside the table of functions, which has them all."""
        pattern = re.compile(re.escape(number.to_bytes(size, self._arch.order)))
        found = (at + m.start() for at, data in self._data.items() for m in pattern.finditer(data))
        return any(at % size == 0 and at not in self._table.addresses for at in found)

    @cached_property
    def _data(self) -> dict[int, bytes]:
        """Each segment, by its address."""
        elf = self._binary.elf
        return {s.address: elf.read(s.offset, s.file_size) for s in elf.loads}

    @cached_property
    def _relocated(self) -> set[int | None]:
        return self._binary.relocations.addends()

    @cached_property
    def _sources(self) -> AddressMap:
        return self._branches_by_target(calls=True)

    @cached_property
    def _jump_sources(self) -> AddressMap:
        return self._branches_by_target(calls=False)

    def _branches_by_target(self, calls: bool) -> AddressMap:
        binary = self._binary
        chunks = ((s.address, binary.read(s.address, s.file_size)) for s in binary.code_segments)
        return self._arch.isa.branches(self._arch).sources(chunks, calls)

    def _read_calls(self, function: GoFunction) -> Iterator[GoCall]:
        decoder, at = self._decoder, function.start
        values: dict[int, Expression | None] = {}
        pointers = set[int]()
        for _ in range(_MOST_INSTRUCTIONS):
            if at >= function.end or not (each := decoder.at(at)):
                return
            at += each.size
            if each.flow is Flow.CALL:
                yield GoCall(function, at, direct(each.target), frozenset(pointers))
                values, pointers = {}, set()
                continue
            written = {slot: substituted(value, values) for slot, value in each.writes}
            values |= written
            for value in filter(None, written.values()):
                if address := direct(loaded_from(value) or value):
                    pointers |= {address, self._binary.read_pointer(address) or address}
