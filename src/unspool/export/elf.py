"""A binary's tables and symbols in ELF: in a copy of it, or in a separate debug file."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from unspool.analysis.whole import Swept, WholeBinary
from unspool.binary.elf import SHT_PROGBITS, SectionHeader
from unspool.export.container import Container
from unspool.export.debug_frame import DebugFrame, Fde
from unspool.export.description import Coverage, Describer
from unspool.export.dwarf_rules import can_say
from unspool.export.result import Result
from unspool.export.sections import with_sections
from unspool.export.symbols import Namer, NewSymbol, put_symbols
from unspool.modules.analysed import AnalysedBinary


class _Piece(NamedTuple):
    """What one range of code adds."""

    fdes: list[Fde]
    symbols: list[NewSymbol]
    functions: int
    coverage: Coverage


def as_copy(binary: AnalysedBinary, cores: int) -> Result:
    return _result(binary, cores, is_separate=False)


def as_debug_file(binary: AnalysedBinary, cores: int) -> Result:
    """It takes the place of any that the binary has, and so has all that is in that."""
    return _result(binary, cores, is_separate=True)


def _result(original: AnalysedBinary, cores: int, is_separate: bool) -> Result:
    binary = with_sections(original)
    source = binary.debug if is_separate else binary.elf
    describer, frames = Describer(binary, partial(can_say, binary.arch)), DebugFrame(binary)
    crossed = [range(each.starts[0], each.end) for each in describer.trampolines]
    namer = Namer(binary, source, crossed)

    def piece(swept: Swept) -> _Piece:
        found = describer.describe(swept)
        fdes = list(frames.of(found))
        functions = sum(part.is_entry for part in found.parts)
        return _Piece(fdes, list(namer.symbols(found)), functions, found.coverage)

    pieces = list(WholeBinary(binary.analysis, piece).results(cores))

    def fdes() -> Iterator[Fde]:
        yield from (fde for each in pieces for fde in each.fdes)
        yield from (fde for each in describer.trampolines for fde in frames.new(each))

    names = [section.name for section in source.listed_sections]
    container = Container(source, list(source.section_headers), names)
    header = SectionHeader(type=SHT_PROGBITS, alignment=source.word)
    container.put(".debug_frame", header, frames.section(fdes()))
    symbols = [symbol for each in pieces for symbol in each.symbols]
    put_symbols(container, symbols, has_own_sections=binary is original or source is not binary.elf)
    return Result(
        container.as_debug_file() if is_separate else container.as_copy(),
        sum(each.functions for each in pieces),
        Coverage.total(each.coverage for each in pieces),
    )
