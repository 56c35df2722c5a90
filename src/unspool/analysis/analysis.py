"""The questions that the other layers ask of a binary's machine code."""

import re
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from unspool.analysis.callees import Callees
from unspool.analysis.cfi_exits import exits_by_cfi
from unspool.analysis.decoder import FileDecoder
from unspool.analysis.modes import Modes
from unspool.analysis.retpolines import is_retpoline
from unspool.analysis.starts import Evidence, Span, Starts
from unspool.arch.model import Call
from unspool.binary.call_frames import CallFrames
from unspool.binary.image import Binary
from unspool.binary.plt import Plt
from unspool.frames import Method
from unspool.rule import Place, Rule, at_entry
from unspool.table.cfi import Cfi
from unspool.table.form import Certainty, Exit, Reading, Row, Table
from unspool.table.lookup import best_rule
from unspool.table.store import Store

if TYPE_CHECKING:
    from unspool.analysis.sweep import Sweep, Sweeper

_DOUBTFUL_STARTS = 4  # how many false calls we look past for a function's true start
_FORWARD_REACH = 1 << 12  # bytes on either side of a pc that no sweep has reached
CLONE_REACH = 128  # bytes, from a clone system call to the last that the new thread runs there


class Found(NamedTuple):
    """What the code says of one place."""

    table: Table
    reading: Reading  # the table's
    row: Row
    function: int  # where it starts

    def instructions(self) -> Iterator[int]:
        """Those of its function."""
        table = self.table
        return (at for at in table.instructions() if table.function_at(at) == self.function)

    def calls(self) -> Iterator[tuple[int, Row]]:
        """Its function's return addresses, each with the Row that holds during the call."""
        calls, function_calling = self.reading.calls.items(), self.table.function_calling
        return ((at, row) for at, row in calls if function_calling(at) == self.function)


class Analysis:
    """Each answer depends on the binary alone: not on the cache, nor on earlier questions."""

    def __init__(
        self,
        binary: Binary,
        frames: CallFrames,
        cfi: Cfi,
        plt: Plt,
        starts: Starts,
        decoder: FileDecoder,
        callees: Callees,
        store: Store,
    ) -> None:
        self.binary, self.frames, self.plt, self.starts = binary, frames, plt, starts
        self.decoder, self.callees, self._arch, self._store = decoder, callees, binary.arch, store
        self.modes, self._cfi = Modes(binary, decoder), cfi
        self._tables: dict[str, Table] = {}
        self._exits: dict[int, list[Exit] | None] = {}

    def rules(self, place: Place) -> Iterator[Rule]:
        stubs_keep_link = self._arch.links and not self._arch.abi.binder_link
        if place.interrupted and stubs_keep_link and self.plt.entry_at(place.address):
            yield at_entry(self._arch)
            return
        if not 0 <= place.address < self._arch.address_mask:
            return
        if found := self.find(place):
            yield from found.row.rules
        for pointer in self.modes.pointers_to(place):
            if row := self._forward(pointer).at(pointer):
                yield from row.rules

    def sure_rules(self, place: Place) -> tuple[Rule, ...]:
        """Only those that are no guess, and so can overrule a table."""
        found = self.find(place)
        return found.row.rules if found and found.row.certainty is Certainty.EXACT else ()

    def switching_rules(self, place: Place) -> tuple[Rule, ...] | None:
        """In code that trades one stack for another, all that can be believed: maybe none."""
        found = self.find(place)
        return found.row.rules if found and found.row.switching else None

    def new_thread_rule(self, address: int) -> Rule | None:
        """For a pc that a thread reaches straight from the clone system call that made it.

        That call can lie in the function before, so it is looked for in the bytes.
        """
        before = self.binary.read_before(address, CLONE_REACH)
        for call in re.finditer(self._arch.platform.system_calls.instruction, before):
            at = address - CLONE_REACH + call.start()  # maybe in the zeros before a segment
            found = self.binary.is_code(at) and self.find(Place(at, interrupted=True))
            if found and (rule := found.reading.new_thread.get(address)):
                return rule
        return None

    def call_before(self, pointer: int) -> Call | None:
        """As `Starts.call_before`. Where most calls go by a register, the code says where to."""
        call, address = self.starts.call_before(pointer), pointer & self._arch.code_mask
        if call == Call() and self._arch.abi.implicit_got:
            found = self.find(Place(address, interrupted=False, thumb=pointer != address))
            return found.reading.callees.get(pointer, call) if found else call
        return call

    def function_start(self, place: Place) -> int | None:
        if span := self.starts.stated(place.lookup):
            return span.start
        if entry := self.plt.entry_at(place.lookup):
            return entry.start
        found = self.find(place)
        return found.function if found else None

    def exits(self, start: int) -> list[Exit] | None:
        """The jumps by which a function leaves. None if we do not know the function."""
        if start not in self._exits and is_retpoline(self.binary, start):
            self._exits[start] = [Exit(start, None, None, frameless=True)]
        if start not in self._exits:
            exits = exits_by_cfi(self.binary, self._cfi, self.starts, self.decoder, start)
            self._exits[start] = self.interpreted_exits(start) if exits is None else exits
        return self._exits[start]

    def interpreted_exits(self, start: int) -> list[Exit] | None:
        # Searching all the file for jumps into a function would add nothing to an exact table.
        described = self._arch.abi.tables_are_exact and self.frames.span(start)
        found = self.find(Place(start, interrupted=True), follow_jumps=not described)
        if not found or found.function != start:
            return None
        return [jump for jump in found.reading.exits if jump.function == start]

    def find(self, place: Place, follow_jumps: bool = True) -> Found | None:
        """None if no sweep has reached the instruction at `place`."""
        if not 0 <= place.lookup < self._arch.address_mask:
            return None
        doubtful = None
        for span in islice(self.starts.spans_before(place.lookup), _DOUBTFUL_STARTS):
            table = self.table(span, follow_jumps)
            found = self._in_table(table, place)
            if span.evidence is not Evidence.CALLED or (table.reading and table.reading.has_entry):
                return found or doubtful
            doubtful = doubtful or found
        return doubtful

    def _in_table(self, table: Table, place: Place) -> Found | None:
        modes = (0, self.modes.has_two) if place.thumb is None else (place.thumb,)
        for pointer in (place.address | mode for mode in modes):
            if table.reading and (row := table.row(place, pointer)):
                function_at = table.function_at if place.interrupted else table.function_calling
                return Found(table, table.reading, row, function_at(pointer))
        return None

    def table(self, span: Span, follow_jumps: bool = True, by_pointer: bool = False) -> Table:
        """With `follow_jumps`, a cold part can inherit the frame of a jump from another span."""
        key = f"{span.start:x}-{span.end:x}"
        key += "-alone" * (not follow_jumps) + "-by-pointer" * by_pointer
        return self._stored(key, lambda: self.swept(span, follow_jumps, by_pointer).table())

    def swept(self, span: Span, follow_jumps: bool = True, by_pointer: bool = False) -> "Sweep":
        """With `by_pointer`, Rules rest on any frame pointer, as a compiler's tables do.

        Otherwise only on one that the code itself needs. That suits the walk, which after a guess
        knows the stack pointer better.
        """
        at_jump = partial(self._rule_at_jump, by_pointer=by_pointer) if follow_jumps else None
        sweep = self._sweeper.begin(span, at_jump, by_pointer)
        sweep.run()
        return sweep

    @cached_property
    def _sweeper(self) -> "Sweeper":
        from unspool.analysis.sweep import Sweeper  # with a warm cache, nothing is interpreted

        return Sweeper(self.binary, self.plt, self.starts, self.decoder, self.callees, self.modes)

    def _rule_at_jump(self, source: int, by_pointer: bool = False) -> Rule | None:
        for span in islice(self.starts.spans_before(source & self._arch.code_mask), 1):
            return best_rule(self.table(span, follow_jumps=False, by_pointer=by_pointer), source)
        return None

    def _forward(self, pointer: int) -> Table:
        """Of one instruction. It needs no function start, as it reads on to an exit."""

        def read_on() -> Table:
            address = pointer & self._arch.code_mask
            span = Span(max(address - _FORWARD_REACH, 0), address + _FORWARD_REACH, Evidence.NONE)
            sweep = self._sweeper.begin(span, self._rule_at_jump)
            sweep.run_from(self.decoder.with_its_branch(pointer))
            row = sweep.draft.row(pointer) or Row((), Certainty.INFERRED)
            return Table(Method.CODE, pointer, pointer + 1, [pointer], [row])

        return self._stored(f"{pointer:x}-forward", read_on)

    def _stored(self, key: str, make: Callable[[], Table]) -> Table:
        if (table := self._tables.get(key)) is None:
            table = self._tables[key] = self._store.table(key, make)
        return table
