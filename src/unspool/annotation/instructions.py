"""All the instructions of one function."""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator
from weakref import WeakKeyDictionary

from unspool import limits
from unspool.analysis.constants import Constants
from unspool.analysis.disassembler import own_size
from unspool.analysis.layout import Region, regions, swept
from unspool.analysis.listing import Line, Lister
from unspool.annotation.extents import extent_of
from unspool.annotation.got_calls import got_calls
from unspool.arch.instruction import Flow, Instruction, Literal, direct, loaded_from
from unspool.arch.model import Call
from unspool.binary.plt_bounds import got_pointer
from unspool.modules.analysed import AnalysedBinary
from unspool.rule import Place

_DOUBLEWORD = 8
_names_of = WeakKeyDictionary[AnalysedBinary, dict[Call, str | None]]()  # most are called often


def function_listing(
    binary: AnalysedBinary, start: int, sampled: Collection[int] = ()
) -> list[Line]:
    """Of the function at `start`, in order, with the data that lies among its instructions.

    An instruction starts at each address of `sampled`, whatever the code around it suggests.
    """
    ranges = list(_ranges(binary, start))
    found = [region for each in ranges for region in regions(binary.analysis, each)]
    lines = _lines(binary, ranges, found)
    if missed := _missed(lines, sampled):
        lines = _lines(binary, ranges, _with_instructions(binary, found, sorted(missed)))
    if missed and _missed(lines, sampled):  # the new instructions have run over others
        lines = _lines(binary, ranges, _with_instructions(binary, found, sorted(set(sampled))))
    return _with_got_calls(binary, lines) if binary.got else _with_imports(binary, lines)


def _missed(lines: list[Line], sampled: Collection[int]) -> set[int]:
    if not sampled:
        return set()
    return set(sampled).difference([line.address for line in lines if not line.is_data])


def _with_got_calls(binary: AnalysedBinary, lines: list[Line]) -> list[Line]:
    calls = got_calls(binary, lines)
    return [
        line._replace(target=binary.names.of_destination(calls[line.address]))
        if line.address in calls
        else line
        for line in lines
    ]


def _with_imports(binary: AnalysedBinary, lines: list[Line]) -> list[Line]:
    """Names the calls that find their GOT slot by a register which the function set long before.

    Such are i386's `call *-0x10(%ebx)`, and those to PowerPC's stubs that load from r30.
    """
    abi, plt = binary.arch.abi, binary.plt
    if abi.global_pointer or not (abi.got_pointer or abi.stubs_in_text):
        return lines
    got, mask = got_pointer(binary), binary.arch.address_mask

    def may_be_one(line: Line) -> bool:
        branch = binary.decoder.at(line.address | line.mode)
        if (target := direct(branch and branch.target)) is not None:
            return bool(line.target and (stub := plt.entry_at(target)) and not stub.name)
        slot = loaded_from(branch.target) if branch else None
        return bool(got and slot and not line.target and plt.through(got + slot.addend & mask))

    if not (unnamed := {line.address for line in lines if line.flow and may_be_one(line)}):
        return lines
    constants, names = Constants(binary.analysis, lines), {}
    for step in constants.steps():
        slot = constants.slot_used(step) if step.line.address in unnamed else None
        if name := binary.names.of_destination(Call(None, slot)):
            is_stub = direct(step.instruction.target) is not None
            names[step.line.address] = name.removesuffix("@got") + "@plt" if is_stub else name
    return [
        line._replace(target=names[line.address]) if line.address in names else line
        for line in lines
    ]


def _lines(
    binary: AnalysedBinary,
    ranges: list[range],
    found: Iterable[Region],
) -> list[Line]:
    def is_own(address: int) -> bool:
        return any(address in each for each in ranges)

    own = ranges[0].__contains__ if len(ranges) == 1 else is_own
    names = _names_of.setdefault(binary, {})

    def name_of(call: Call) -> str | None:
        if call not in names:
            names[call] = binary.names.of_destination(call)
        return names[call]

    lister = Lister(binary.analysis, name_of, own)
    for region in found:
        lister.add(region)
    return lister.lines()


def _ranges(binary: AnalysedBinary, start: int) -> Iterator[range]:
    """Within the limit and the file's code, and with no padding at their ends."""
    limit = limits.LISTED_FUNCTION
    left, end = limit.most, start
    for each, is_stated in extent_of(binary, start) if binary.is_code(start) else ():
        if is_stated:
            binary.elf.within(limit, each.stop - start, f"the end of the function at {start:#x}")
        in_file = len(binary.read(each.start, max(min(each.stop - each.start, left), 0)))
        each = range(max(each.start, end), each.start + in_file)
        if each:
            end = each.stop if is_stated else _end_of_code(binary, each)
            yield range(each.start, end)
        if (left := left - in_file) <= 0:
            return


def _end_of_code(binary: AnalysedBinary, within: range) -> int:
    """The end of its last instruction that is no padding, or of the literals after that.

    That instruction may run past the range, if a false start of a function has ended that.
    """
    decoder, mask = binary.decoder, binary.arch.code_mask
    pointers = swept(binary.analysis, within)
    working = (
        (at, each) for at in reversed(pointers) if (each := decoder.at(at)) and not each.idle
    )
    if not (found := next(working, None)):
        return within.stop
    if _skips_padding(binary, *found, within.stop, pointers):
        found = next(working, found)
    pointer, last = found
    end = (pointer & mask) + last.size
    if end < within.stop and binary.arch.isa.literal_pools:
        literals = (each for at in pointers for each in _literals(decoder.at(at)))
        ends = (each.address + each.size for each in literals if end <= each.address < within.stop)
        end = min(max(ends, default=end), within.stop)
    return end


def _literals(instruction: Instruction | None) -> Iterator[Literal]:
    """With what it may point at, as `adr r3, 1f` does before `ldrd r2, r3, [r3]`."""
    if instruction and instruction.flow is not Flow.CALL:
        yield from instruction.literals
        made = (direct(value) for _, value in instruction.writes)
        yield from (Literal(at, _DOUBLEWORD) for at in made if at and not at % _DOUBLEWORD)


def _skips_padding(
    binary: AnalysedBinary, pointer: int, last: Instruction, end: int, pointers: list[int]
) -> bool:
    """Assemblers open long padding with a jump over it. Unlike a tail call, nothing leads to it."""
    if last.flow is not Flow.JUMP or direct(last.target) != end or pointer + last.size == end:
        return False
    for at in pointers:
        if each := binary.decoder.at(at):
            goes_on = each.conditional or each.flow in (Flow.NEXT, Flow.CALL)
            if pointer in (direct(each.target), *each.cases, goes_on and at + each.size):
                return False
    return True


def _with_instructions(
    binary: AnalysedBinary, found: list[Region], addresses: list[int]
) -> Iterator[Region]:
    """The regions, cut so that code starts at each address.

    One may lie in what seemed data, or outside all of them, or within another instruction, as
    after a jump over x86's `lock` prefix.
    """
    mask, pieces = binary.arch.code_mask, list[Region]()
    for region in found:
        first, last = (bisect_left(addresses, at) for at in (region.start, region.end))
        starts = sorted({region.start, *addresses[first:last]})
        pieces += (Region(at, region.end, region.mode) for at in starts)
    code = {piece.start for piece in pieces if piece.mode is not None}
    by_start = {piece.start: piece for piece in pieces}
    for address in addresses:
        if address not in code:
            pointer = binary.analysis.modes.pointers_to(Place(address, interrupted=True))[0]
            instruction = binary.decoder.at(pointer)
            end = address + (own_size(instruction) if instruction else binary.arch.isa.alignment)
            if (data := by_start.get(address)) and end < data.end:
                by_start.setdefault(end, Region(end, data.end, None))
            by_start[address] = Region(address, end, pointer & ~mask)
    starts = sorted(by_start)
    for start, following in zip(starts, [*starts[1:], mask], strict=False):
        yield by_start[start]._replace(end=min(by_start[start].end, following))
