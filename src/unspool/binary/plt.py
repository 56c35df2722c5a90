"""PLT stubs: the linker's code between a call and a function in another file."""

import re
from functools import cached_property
from typing import NamedTuple

from unspool.binary.elf import SHT_NOBITS, Section
from unspool.binary.image import Binary
from unspool.binary.plt_bounds import (
    LONGEST_STUB,
    got_pointer,
    lazy_stub_sections,
    plt_sections,
    plt_start,
)
from unspool.binary.relocations import Relocations
from unspool.memo import Memo

_SECTIONS = (".plt", ".plt.got", ".plt.sec", ".iplt")
# How GNU ld and lld label PowerPC's stubs, and the linkers their branch veneers.
_LABEL = re.compile(
    r"(?:[0-9a-f]{8}(?:\.got2)?\.plt_(?:call|call32|pic32)\.|__plt_)(?P<name>[^@+]+)"
)


class Callee(NamedTuple):
    """The function whose pointer the loader puts in a GOT slot."""

    name: str | None
    target: int | None  # if this file has it


class Entry(NamedTuple):
    start: int
    end: int
    name: str | None  # of the function that it leads to
    target: int | None  # that function, if this file has it
    slot: int | None = None


class Plt:
    def __init__(self, binary: Binary) -> None:
        self._binary, self._arch = binary, binary.arch
        self._stubs, self._callees = Memo(self._find_entry), Memo(self._find_callee)
        self._in_text = bool(self._arch.abi.stubs_in_text)
        self._stub_jump = re.compile(self._arch.abi.stubs_in_text)
        elf = binary.elf
        if elf.listed_sections:
            found = filter(None, map(elf.section, _SECTIONS))
            self.sections = [section for section in found if section.executable]
            homes = ((elf.section(name), offset) for name, offset in self._arch.abi.got_pointer)
            got = next((section.address + offset for section, offset in homes if section), None)
            plt = elf.section(".plt")
            self._got = self._shifted(got, plt.address if plt else None)
        else:
            self._got = self._shifted(got_pointer(binary), plt_start(binary, self._slots))
            self.sections = plt_sections(binary, self._slots, self._got)
        self.sections += lazy_stub_sections(binary)
        self._low = min((section.address for section in self.sections), default=0)
        self._high = max((section.address + section.size for section in self.sections), default=0)

    def _shifted(self, got: int | None, header: int | None) -> int | None:
        if got is None or header is None:
            return got
        return got + self._arch.abi.got_shift(self._binary.read(header, 16))

    @cached_property
    def _slots(self) -> Relocations:
        return Relocations(self._binary.elf, self._arch.abi.slot_relocations)

    @cached_property
    def called_names(self) -> set[str]:
        """Of the functions that the file calls through stubs, not those that it only points at."""
        jump_slot = self._arch.abi.slot_relocations.jump_slot
        found = map(self._slots.at, self._slots.addresses(jump_slot))
        names, got = {relocation.symbol for relocation in found if relocation}, self._binary.got
        if got:
            lazy = (slot for slot in got.global_slots if self.section_at(got.word_at(slot)))
            names.update(got.symbol_at(slot).name for slot in lazy)
        return names

    def section_at(self, address: int) -> Section | None:
        if self._low <= address < self._high:
            for section in self.sections:
                if section.holds(address):
                    return section
        return None

    def entry_at(self, address: int) -> Entry | None:
        """The stub around `address`. A PLT's header, which calls the lazy binder, is none."""
        return self._stubs[address] if self._in_text or self._low <= address < self._high else None

    def through(self, slot: int) -> Callee | None:
        return self._callees[slot]

    def _find_entry(self, address: int) -> Entry | None:
        if section := self.section_at(address):
            if section.type == SHT_NOBITS:
                return self._written_by_loader(address)
            return self._decode_around(address, section.address)
        return self._among_functions(address) if self._in_text else None

    def _among_functions(self, address: int) -> Entry | None:
        """Nearly all code is ruled out by having no jump of a stub's kind nearby."""
        word, read = address - address % 4, self._binary.read
        if not self._stub_jump.search(read(word - 4, 4) + read(word, LONGEST_STUB)):
            return None
        symbol = self._binary.symbols.at(address)
        if symbol and symbol.sized and not _LABEL.match(symbol.name):
            return None
        entry = self._decode_around(address, 0)
        if entry and not entry.name and symbol and (label := _LABEL.match(symbol.name)):
            return entry._replace(name=label["name"])
        return entry

    def _find_callee(self, slot: int) -> Callee | None:
        if (got := self._binary.got) and slot in got.global_slots:
            return Callee(*got.symbol_at(slot))
        if not (relocation := self._slots.at(slot)):
            return None
        if relocation.symbol:
            target = relocation.value
            if target and self._arch.abi.descriptors:
                target = self._binary.read_pointer(target)
            return Callee(relocation.symbol, target)
        # The slot holds whichever function a resolver picks; the resolver bears their name.
        resolver = relocation.addend or self._binary.read_pointer(slot) or 0
        symbol = self._binary.symbols.at(resolver & self._arch.code_mask)
        return Callee(symbol.name if symbol else None, None)

    def _decode_around(self, address: int, lowest: int) -> Entry | None:
        arch, step = self._arch, self._arch.abi.stub_alignment
        last = address - (address - lowest) % step
        first = max(last - LONGEST_STUB + step, lowest)
        code = self._binary.read_before(last, last - first) + self._binary.read(last, LONGEST_STUB)
        for start in range(first, last + 1, step):
            window = code[start - first :][:LONGEST_STUB].ljust(LONGEST_STUB, b"\0")
            stub = arch.abi.decode_stub(arch, window, start, self._got)
            if stub and address < start + stub.size:
                got = self._binary.got
                slot = got.slot_of(stub.symbol) if got and stub.symbol else stub.slot
                if slot is None:
                    return Entry(start, start + stub.size, None, None)
                if callee := self.through(slot):
                    return Entry(start, start + stub.size, callee.name, callee.target, slot)
        return None

    def _written_by_loader(self, address: int) -> Entry | None:
        """PowerPC's BSS PLT, in which each relocation names two instructions."""
        for start in (address, address - 4):
            if callee := self.through(start):
                return Entry(start, start + 8, callee.name, callee.target)
        return None
