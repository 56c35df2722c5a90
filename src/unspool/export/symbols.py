"""A .symtab with the compiler's symbols, and one for each function that had none."""

from collections.abc import Iterator
from typing import NamedTuple

from unspool.analysis.draft import Run
from unspool.binary.elf import (
    SHF_ALLOC,
    SHT_DYNSYM,
    SHT_REL,
    SHT_RELA,
    SHT_STRTAB,
    SHT_SYMTAB,
    ElfFile,
    SectionHeader,
)
from unspool.binary.symbols import SymbolTable
from unspool.export.container import Container
from unspool.export.description import Description
from unspool.export.parts import Part
from unspool.export.symbol_entries import (
    FUNC,
    GLOBAL,
    LOCAL,
    NOTYPE,
    SHN_ABS,
    SHN_LORESERVE,
    TLS,
    Entry,
    entry_size,
    packed,
    read_entries,
)
from unspool.modules.analysed import AnalysedBinary


class NewSymbol(NamedTuple):
    name: str
    value: int
    size: int = 0
    kind: int = NOTYPE
    other: int = 0  # st_other


def name_of(binary: AnalysedBinary, part: Part) -> str:
    """As a symbol has it. What is no entry ends in .cold, so that no tool takes it for one."""
    start = part.pointer & binary.arch.code_mask
    if function := binary.go.at(start):
        return function.name
    if (symbol := binary.symbols.at(start)) and symbol.start == start:
        return symbol.name
    listed = binary.symbol_file and binary.symbol_file.function_at(start - binary.elf.load_address)
    if listed and listed.start == start - binary.elf.load_address:
        return listed.name
    return binary.starts.known_names.get(start) or f"sub_{start:x}{'.cold' * (not part.is_entry)}"


class Namer:
    """Finds the symbols that `source` lacks."""

    def __init__(self, binary: AnalysedBinary, source: ElfFile, trampolines: list[range]) -> None:
        self._binary, self._mask, self._trampolines = binary, binary.arch.code_mask, trampolines
        self._present = SymbolTable(binary.arch, [source], binary.read_pointer)
        self._letters = {mode: letter for letter, mode in binary.arch.isa.marked_modes.items()}

    def symbols(self, description: Description) -> Iterator[NewSymbol]:
        """Tools name a PLT's stubs themselves, and may know a trampoline by its having no name."""
        plt = self._binary.plt
        for part in description.parts:
            start = part.pointer & self._mask
            present = self._present.at(start)
            if present and (present.start == start or present.sized):
                continue
            if plt.section_at(start) or plt.entry_at(start):
                continue
            if not self._trampolines or not any(start in each for each in self._trampolines):
                yield self._function(part, start)
        runs = description.runs
        if self._letters and runs and not self._present.mark_at(runs[0].pointer):
            yield from self._mapping_symbols(runs)

    def _function(self, part: Part, start: int) -> NewSymbol:
        name, size = name_of(self._binary, part), part.end - start
        if part.pointer != start and (mark := self._binary.arch.abi.mode_mark):
            return NewSymbol(name, start, size, FUNC, mark)
        return NewSymbol(name, part.pointer, size, FUNC)

    def _mapping_symbols(self, runs: list[Run]) -> Iterator[NewSymbol]:
        """`$a` and `$t` where ARM or Thumb code starts, and `$d` where a function's data does."""
        end, mode = None, None
        for run in runs:
            start = run.pointer & self._mask
            if end is not None and start != end:
                yield NewSymbol("$d", end)
            if start != end or run.pointer - start != mode:
                mode = run.pointer - start
                yield NewSymbol(f"${self._letters[mode]}", start)
            end = run.end
        if end is not None and self._has_data_at(end):
            yield NewSymbol("$d", end)

    def _has_data_at(self, end: int) -> bool:
        """At the end of a range's last instruction, unless another range starts there."""
        span = next(self._binary.starts.spans_before(end), None)
        return span is not None and span.start != end


def put_symbols(container: Container, symbols: list[NewSymbol], has_own_sections: bool) -> None:
    """Tools that find a .symtab look no further, so a new one starts as a copy of .dynsym."""
    elf, headers = container.elf, container.headers
    tables = {section.type: section for section in elf.sections}
    old = tables.get(SHT_SYMTAB) or tables.get(SHT_DYNSYM)
    strings = bytearray((old and elf.contents(elf.linked(old))) or b"\0")
    entries = read_entries(elf, old)[1:]
    if old and old.type == SHT_DYNSYM:
        entries = [entry for entry in entries if entry.section and entry.name]
    homes = _Homes(headers)
    if not has_own_sections:
        entries = [homes.rehomed(entry) for entry in entries]
    # Locals come first. Where relocations count on the old numbers, ours must come last.
    index = container.index_of(".symtab")
    is_counted_on = any(
        each.type in (SHT_REL, SHT_RELA) and each.link == index and not each.flags & SHF_ALLOC
        for each in headers
    )
    binding = GLOBAL if is_counted_on else LOCAL
    places: dict[str, int] = {}
    for name, value, size, kind, other in symbols:
        if name not in places:
            places[name] = len(strings)
            strings += name.encode(errors="backslashreplace") + b"\0"
        if kind == FUNC or not is_counted_on:
            entries.append(
                Entry(places[name], binding << 4 | kind, other, homes.at(value), value, size)
            )
    local = [entry for entry in entries if entry.binding == LOCAL]
    others = [entry for entry in entries if entry.binding != LOCAL]
    link = container.put(".strtab", SectionHeader(type=SHT_STRTAB, alignment=1), bytes(strings))
    header = SectionHeader(
        type=SHT_SYMTAB,
        link=link,
        info=1 + len(local),
        alignment=elf.word,
        entry_size=entry_size(elf),
    )
    container.put(".symtab", header, packed(elf, [Entry(), *local, *others]))


class _Homes:
    """The index of the section around an address."""

    def __init__(self, headers: list[SectionHeader]) -> None:
        loaded = ((n, each) for n, each in enumerate(headers) if each.flags & SHF_ALLOC)
        self._ranges = {n: range(each.address, each.address + each.size) for n, each in loaded}
        self._latest = SHN_ABS

    def at(self, address: int) -> int:
        if address not in self._ranges.get(self._latest, ()):
            found = (n for n, each in self._ranges.items() if address in each)
            self._latest = min(next(found, SHN_ABS), SHN_ABS)
        return self._latest

    def rehomed(self, entry: Entry) -> Entry:
        has_address = entry.section < SHN_LORESERVE and entry.kind != TLS
        return entry._replace(section=self.at(entry.value)) if has_address else entry
