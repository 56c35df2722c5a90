"""The code that a program runs from its entry point with no caller, whatever its tables say.

    _start:     xor  %ebp,%ebp          all of it,
                jmp  start_in_c         and of any function that only such a jump leads to
    _start:     call _dl_start
    _dl_start_user:                     and of what it runs on into, as a loader's does

Where a return address should be, it has argc, or one that the loader has left behind.
"""

from functools import cached_property

from unspool.analysis.callees import Callees
from unspool.analysis.decoder import Decoder
from unspool.analysis.starts import Starts
from unspool.arch.instruction import Flow, direct, loaded_from, registers_in
from unspool.binary.image import Binary
from unspool.binary.plt import Plt
from unspool.rule import Place
from unspool.table.store import Store

_MOST_INSTRUCTIONS = 300
_MOST_DATA = 64  # bytes that a call jumps over


class EntryCode:
    def __init__(
        self,
        binary: Binary,
        plt: Plt,
        starts: Starts,
        decoder: Decoder,
        callees: Callees,
        store: Store,
    ) -> None:
        self._binary, self._mask = binary, binary.arch.code_mask
        self._plt, self._starts, self._decoder, self._callees = plt, starts, decoder, callees
        self._store = store

    def holds(self, place: Place) -> bool:
        return any(start <= place.lookup < end for start, end in self.ranges)

    @cached_property
    def ranges(self) -> list[tuple[int, int]]:
        """The start and end of each stretch of it."""
        if not self._binary.can_be_started:
            return []
        return self._store.get("entry", self._search)

    def _search(self) -> list[tuple[int, int]]:
        decoder, callees = self._decoder, self._callees
        pending, seen = [self._binary.entry_point or 0], set[int]()
        ranges = set[tuple[int, int]]()
        while pending and len(seen) < _MOST_INSTRUCTIONS:
            if (pointer := pending.pop()) in seen or not (instruction := decoder.at(pointer)):
                continue
            seen.add(pointer)
            address, after = pointer & self._mask, pointer + instruction.size
            span = self._starts.stated(address)
            ranges.add((span.start, span.end) if span else (address, address + instruction.size))
            flow, target = instruction.flow, direct(instruction.target)
            if flow is Flow.JUMP and target is not None and not self._has_callers(target):
                pending.append(target)
            goes_on = flow is Flow.NEXT or instruction.conditional or instruction.predicate
            if flow is Flow.CALL and target is not None and self._passes_data(after, target):
                pending.append(target)
            elif flow is Flow.CALL and not callees.runs_off_end(after):
                goes_on = target is None or callees.returns(target)
            if goes_on and not self._begins_function(after):
                pending.append(after)
        return sorted(ranges)

    def _passes_data(self, resume: int, target: int) -> bool:
        """Whether a call only gets the address of the words that it jumps over, as musl's does.

            bal  1f
            .word _gp, _start_c
        1:  lw   gp, 0(ra)
        """
        first = 0 < target - resume <= _MOST_DATA and self._decoder.at(target)
        read = (registers_in(loaded_from(write.value)) for write in (first.writes if first else ()))
        return any(slot == self._binary.arch.link for slots in read for slot in slots)

    def _has_callers(self, pointer: int) -> bool:
        address = pointer & self._mask
        if self._plt.entry_at(address):
            return True
        span = self._starts.stated(address)
        may_be_entry = not span or span.start == self._starts.function_start(pointer) & self._mask
        return may_be_entry and self._starts.is_called(self._starts.function_start(pointer))

    def _begins_function(self, pointer: int) -> bool:
        address = pointer & self._mask
        span = self._starts.stated(address)
        return span.start == address if span else self._starts.is_called(pointer)
