"""A binary's functions, lines and tables as a Breakpad symbol file."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import NamedTuple

from unspool.analysis.whole import Swept, WholeBinary
from unspool.binary.breakpad import module_id
from unspool.binary.dynamic import library_name
from unspool.binary.elf import text_digest
from unspool.export.breakpad_rules import StackRecords
from unspool.export.description import Coverage, Describer
from unspool.export.parts import Part
from unspool.export.result import Result
from unspool.export.rows import Described
from unspool.export.sections import with_sections
from unspool.export.symbols import name_of
from unspool.frames import printable
from unspool.memo import Memo, numbering
from unspool.modules.analysed import AnalysedBinary
from unspool.symbolize.demangle import function_name
from unspool.symbolize.lines import Source

_UNKNOWN = "<unknown>"


class _Line(NamedTuple):
    start: int
    end: int
    file: str
    line: int


@dataclass
class _Inlined:
    """An unbroken stretch of a call that was inlined."""

    depth: int  # 0 for a call in the real function
    call: Source  # the function that is called, and the place of the call
    start: int
    end: int


class _Function(NamedTuple):
    start: int
    end: int
    name: str
    inlined: list[_Inlined]  # each after the one that it is in
    lines: list[_Line]


class _Piece(NamedTuple):
    """What one range of code adds."""

    functions: list[_Function]
    stack_records: bytes
    entries: int
    coverage: Coverage


def place_in_store(binary: AnalysedBinary) -> PurePath:
    name = _module_name(binary)
    return PurePath(name, _module_id(binary), f"{name}.sym")


def _module_name(binary: AnalysedBinary) -> str:
    """A minidump knows a library by its soname, whatever its file is called."""
    stated = PurePath(library_name(binary.elf) or "").name
    return printable(stated if stated.strip(".") else Path(binary.elf.name).resolve().name)


def _module_id(binary: AnalysedBinary) -> str:
    return module_id(binary.elf.build_id or text_digest(binary.elf))


def as_symbol_file(original: AnalysedBinary, cores: int) -> Result:
    binary = with_sections(original)
    records = StackRecords(binary.arch, binary.elf.load_address)
    describer = Describer(binary, records.can_say)

    def piece(swept: Swept) -> _Piece:
        found = describer.describe(swept)
        kept = (
            Described(table.starts, [row.rules[0] for row in table.rows], table.end)
            for table in found.kept
        )
        described = sorted([*kept, *found.new], key=lambda each: each.end)
        return _Piece(
            [_function(binary, part) for part in found.parts],
            b"".join(map(records.text, described)),
            sum(part.is_entry for part in found.parts),
            found.coverage,
        )

    pieces = list(WholeBinary(binary.analysis, piece).results(cores))
    symbols = _symbols(original, (function for each in pieces for function in each.functions))
    texts = [
        "".join(symbols).encode(errors="backslashreplace"),
        *(each.stack_records for each in pieces),
        *map(records.text, describer.trampolines),
    ]
    return Result(
        texts,
        sum(each.entries for each in pieces),
        Coverage.total(each.coverage for each in pieces),
    )


def _function(binary: AnalysedBinary, part: Part) -> _Function:
    start = part.pointer & binary.arch.code_mask
    stub = binary.plt.entry_at(start)
    name = function_name(stub.name) + "@plt" if stub and stub.name else None
    found = _Function(start, part.end, name or function_name(name_of(binary, part)), [], [])
    if not binary.names.has_sources:
        return found
    open_calls: list[_Inlined] = []  # those that the latest address is in, outermost first
    for addresses, sources in binary.names.sources_between(start, part.end):
        if (innermost := sources[0]).file:
            line = _Line(addresses.start, addresses.stop, innermost.file, innermost.line or 0)
            found.lines.append(line)
        del open_calls[len(sources) - 1 :]
        for depth in range(len(sources) - 1):
            call = sources[-1 - depth]._replace(function=sources[-2 - depth].function)
            if depth == len(open_calls) or open_calls[depth].call != call:
                open_calls[depth:] = [_Inlined(depth, call, addresses.start, addresses.stop)]
                found.inlined.append(open_calls[depth])
            open_calls[depth].end = addresses.stop
    return found


def _symbols(binary: AnalysedBinary, functions: Iterable[_Function]) -> Iterator[str]:
    """All records but those of the stack. Files and inlined functions are known by number."""
    files: Memo[str, int] = numbering()
    origins: Memo[str, int] = numbering()
    base, body = binary.elf.load_address, list[str]()
    for start, end, name, inlined, lines in functions:
        body.append(f"FUNC {start - base:x} {end - start:x} 0 {printable(name)}\n")
        for each in inlined:
            file, origin = (
                files[each.call.file or _UNKNOWN],
                origins[each.call.function or _UNKNOWN],
            )
            place = f"{each.start - base:x} {each.end - each.start:x}"
            body.append(f"INLINE {each.depth} {each.call.line or 0} {file} {origin} {place}\n")
        body += [
            f"{at - base:x} {to - at:x} {line} {files[file]}\n" for at, to, file, line in lines
        ]
    machine = binary.arch.platform.breakpad.machine
    yield f"MODULE Linux {machine} {_module_id(binary)} {_module_name(binary)}\n"
    if build_id := binary.elf.build_id:
        yield f"INFO CODE_ID {build_id.upper()}\n"
    yield from (f"FILE {number} {printable(path)}\n" for path, number in files.items())
    yield from (f"INLINE_ORIGIN {number} {printable(name)}\n" for name, number in origins.items())
    yield from body
