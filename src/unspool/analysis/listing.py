"""Instructions as lines of text, each with where it leads."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import filterfalse
from operator import attrgetter

from unspool.analysis.analysis import Analysis
from unspool.analysis.decoder import Decoder
from unspool.analysis.destinations import destination
from unspool.analysis.disassembler import Line, disassembler, is_filler, own_size
from unspool.analysis.global_pointer import global_pointer
from unspool.analysis.layout import Region, joined
from unspool.arch.instruction import Flow, Instruction, direct
from unspool.arch.model import Call
from unspool.rule import Place

_ADDRESS = attrgetter("address")
_TRAILER = 128  # bytes, by which the data after a function is known
_LEAD_IN = 8  # instructions before those that are shown, for a Thumb `it` or half an address


__all__ = ["Line", "Lister", "branch_before", "listing"]


class Lister:
    """Gathers the lines of one function. `is_own` tells whether an address is in that."""

    def __init__(
        self,
        analysis: Analysis,
        name_of: Callable[[Call], str | None],
        is_own: Callable[[int], bool],
    ) -> None:
        self._arch, self._decoder = analysis.binary.arch, analysis.decoder
        self._read, self._name_of, self._is_own = analysis.binary.read, name_of, is_own
        self._analysis, self._fixed = analysis, global_pointer(analysis)
        self._joins: set[int] = set()  # the addresses that its jumps go to
        self._indirect: dict[int, Instruction] = {}  # calls and jumps, by their place in `_lines`
        self._lines: list[Line] = []

    def add(self, region: Region) -> None:
        """It must lie after those before it."""
        if region.mode is None:
            self._add_data(region.start, region.end)
        else:
            self._add_code(region.start, region.end, region.mode)

    def add_joins(self, pointers: Iterable[int | None]) -> None:
        """Places that are jumped to from code which is not listed."""
        self._joins.update(at & self._arch.code_mask for at in pointers if at)

    def lines(self) -> list[Line]:
        lines, mask = self._lines, self._arch.code_mask
        jumps = {index: line.jump for index, line in enumerate(lines) if line.jump is not None}
        self._joins.update(jumps.values())
        for index, branch in self._indirect.items():
            to = self._destination(index, branch)
            if to.target is not None and branch.flow is Flow.JUMP:
                jumps[index] = to.target & mask
                lines[index] = lines[index]._replace(jump=jumps[index])
            elif to.target is not None or to.slot:
                lines[index] = _named(lines[index], self._name_of(to))
        outside = set(filterfalse(self._is_own, set(jumps.values())))
        for index, jump in jumps.items():
            if jump in outside:
                lines[index] = _named(lines[index], self._name_of(Call(jump)))
        return lines

    def _destination(self, index: int, branch: Instruction) -> Call:
        analysis, line = self._analysis, self._lines[index]
        to = destination(analysis, branch, self._leading_to(index), self._fixed)
        if to == Call() and branch.flow is Flow.CALL and analysis.binary.got:
            return analysis.call_before((line.address | line.mode) + branch.size) or to
        return to

    def _add_code(self, start: int, end: int, mode: int) -> None:
        content = self._read(start, end - start)
        lines, calls, unusual = disassembler(self._arch, mode).read(content, start)
        for index, target in calls.items():
            lines[index] = _named(lines[index], self._name_of(Call(target)))
        added = 0
        for index in unusual:
            line = lines[index]
            if index < added or not (decoded := self._decoder.at(line.address | mode)):
                continue
            self._lines += lines[added:index]
            self._lines.append(line := self._completed(line, decoded))
            added = index + 1
            if mode and decoded.delay_slot and added < len(lines):
                lines[added] = self._in_slot_of(line, lines[added])
            if (decoded.cases or decoded.idle) and (data := self._data_after(line, decoded, end)):
                first = bisect_left(lines, data.start, added, key=_ADDRESS)
                last = bisect_left(lines, data.stop, first, key=_ADDRESS)
                self._lines += lines[added:first]
                if first < last:
                    self._add_data(
                        lines[first].address, lines[last - 1].address + len(lines[last - 1].code)
                    )
                added = last
        self._lines += lines[added:]

    def _in_slot_of(self, branch: Line, line: Line) -> Line:
        """There, MIPS16 counts the address of a literal from the pc of the branch."""
        reader = disassembler(self._arch, line.mode)
        return line._replace(text=reader.read(line.code, branch.address).lines[0].text)

    def _completed(self, line: Line, decoded: Instruction) -> Line:
        """With what our own decoder knows of it. It is to be the next of `_lines`."""
        if is_filler(decoded) and line.text.startswith("."):
            return line._replace(is_data=True)
        flow, name, jump = decoded.flow, None, None
        if own_size(decoded) != len(line.code) or flow is Flow.NEXT:
            return line
        if (target := direct(decoded.target)) is None:
            if flow in (Flow.CALL, Flow.JUMP):
                self._indirect[len(self._lines)] = decoded
        elif flow is Flow.JUMP:
            jump = target & self._arch.code_mask
        else:
            name = self._name_of(Call(target & self._arch.address_mask))
        return Line(line.address, line.code, line.text, name, jump, flow, False, line.mode)

    def _data_after(self, line: Line, decoded: Instruction, end: int) -> range:
        """The table of a switch, or the rest of what describes a function at its end."""
        after, trailer = line.address + len(line.code), self._arch.abi.trailer
        start = stop = after
        if decoded.cases and decoded.literals:
            self.add_joins(decoded.cases)
            start, size = decoded.literals[0]
            stop = start + size
        elif line.is_data and trailer:
            stop = line.address + trailer(self._arch, self._read(line.address, _TRAILER))
        return range(start, min(stop, end)) if after <= start else range(0)

    def _add_data(self, start: int, end: int) -> None:
        """In the largest pieces that are aligned, as objdump has it."""
        text_of, content = disassembler(self._arch, 0).data, self._read(start, end - start)
        offset = 0
        while offset < len(content):
            address, left = start + offset, len(content) - offset
            size = next(size for size in (4, 2, 1) if size <= left and not address % size)
            piece = content[offset : offset + size]
            self._lines.append(Line(address, piece, text_of(piece), None, is_data=True))
            offset += size

    def _leading_to(self, index: int) -> Iterator[int]:
        """The pointers to the instructions before one, as far back as nothing jumps among them."""
        line = self._lines[index]
        for earlier in map(self._lines.__getitem__, reversed(range(index))):
            is_next = earlier.address + len(earlier.code) == line.address
            if earlier.is_data or not is_next or line.address in self._joins:
                return
            if self._is_cut_off(index := index - 1):
                return
            yield earlier.address | earlier.mode
            line = earlier

    def _is_cut_off(self, index: int) -> bool:
        """Whether it is a delay slot whose effects do not reach the line after it."""
        branch = branch_before(self._decoder, self._lines, index)
        return bool(
            branch and (branch.flow is Flow.CALL or branch.annuls or not branch.conditional)
        )


def branch_before(decoder: Decoder, lines: Sequence[Line], index: int) -> Instruction | None:
    """The one whose delay slot a line is, if it is one."""
    if not (index and decoder.arch.isa.delay_slots and (line := lines[index - 1]).flow):
        return None
    branch = decoder.at(line.address | line.mode)
    is_next = line.address + len(line.code) == lines[index].address
    return branch if branch and branch.delay_slot and is_next else None


def _named(line: Line, target: str | None) -> Line:
    address, code, text, _, *rest = line  # `_replace` takes three times as long
    return Line._make((address, code, text, target, *rest))


def listing(
    analysis: Analysis, name_of: Callable[[Call], str | None], place: Place, before: int, after: int
) -> list[Line]:
    """Around a place. Code cannot be read backward, so what comes before is from the analysis."""
    decoder, mask = analysis.decoder, analysis.binary.arch.code_mask
    found = analysis.find(place)
    own = list(found.instructions()) if found else []
    earlier = [pointer for pointer in own if pointer & mask < place.address]
    pointers = earlier[-before - _LEAD_IN :]
    hidden = max(len(pointers) - before, 0)
    possible = analysis.modes.pointers_to(place)
    known = (pointer for pointer in own if pointer & mask == place.address and place.thumb is None)
    pointer = next(known, possible[0])
    for _ in range(after + 1):
        if not (instruction := decoder.at(pointer)):
            break
        pointers.append(pointer)
        pointer += own_size(instruction)
        if own and pointer not in own:
            break
    function = analysis.function_start(place)

    def is_own(address: int) -> bool:
        return analysis.function_start(Place(address, interrupted=True)) == function

    lister = Lister(analysis, name_of, is_own)
    lister.add_joins(direct(each.target) for each in map(decoder.at, own) if each)
    for region in joined(
        Region(at & mask, (at & mask) + own_size(each), at & ~mask)
        for at in pointers
        if (each := decoder.at(at))
    ):
        lister.add(region)
    shown = {at & mask for at in pointers[hidden:]}
    return [line for line in lister.lines() if line.address in shown]
