"""The code that linkers and loaders put between a call and its callee."""

import re
from functools import cached_property
from typing import NamedTuple

from unspool.arch.tracing import LONGEST_GLUE, Glue, tracing_on
from unspool.binary.dynamic import dynamic_tags
from unspool.binary.relocations import Relocations
from unspool.binary.symbols import Symbol
from unspool.modules.analysed import AnalysedBinary
from unspool.symbolize.demangle import function_name

# How GNU ld and lld label what extends a branch's reach or changes its instruction set.
_VENEER = re.compile(
    r"[0-9a-f]{8}\.(long|plt)_branch|__\w+_(veneer|from_arm|from_thumb)$"
    r"|__(long_branch|\w+Thunk)_"
)
_BINDER = re.compile(r"_dl_(runtime_(resolve|pltresolve|profile)|prof(ile)?_resolve|linux_resolve)")
_LONGEST_VENEER = 20
_GLINK_HEADER, _GLINK_ENTRY = 32, 12  # in bytes; an entry has at most this many


class Stub(NamedTuple):
    """A PLT's stub or header, a veneer, or other glue."""

    start: int
    name: str | None
    calls: bool = False  # its callee returns to it


class Linkage:
    """Of one binary, by its own addresses."""

    def __init__(self, binary: AnalysedBinary) -> None:
        self._binary, self._plt = binary, binary.plt
        self._veneer = binary.arch.abi.veneer and re.compile(binary.arch.abi.veneer, re.S)
        self._tracing = tracing_on(binary.arch)

    def stub_at(self, address: int) -> Stub | None:
        if entry := self._plt.entry_at(address):
            return Stub(entry.start, entry.name and f"{function_name(entry.name)}@plt")
        if section := self._plt.section_at(address):
            return Stub(section.address, section.name)
        symbol = self._binary.symbols.at(address)
        if symbol and symbol.start == address and _VENEER.match(symbol.name):
            return Stub(address, symbol.name)
        if self._veneer:
            for start in (address - 4, address):  # one may change its mode midway
                if self._veneer.match(self._binary.read(start, _LONGEST_VENEER)):
                    return Stub(start, symbol.name if symbol and symbol.start == start else None)
        return self._glue_at(address, symbol)

    def _glue_at(self, address: int, symbol: Symbol | None) -> Stub | None:
        binary, tracing = self._binary, self._tracing
        name = symbol.name if symbol and (symbol.sized or symbol.start == address) else None
        if not tracing.glue:
            return None
        if not (glue := tracing.glue(binary.arch, binary.read(address, LONGEST_GLUE), self._flags)):
            return None
        if name and not re.match(tracing.glue_names, name):
            name = tracing.entry_glue + name
            if binary.symbols.start_of(name) != address:
                return None
        return Stub(address, name, calls=glue is Glue.CALLS)

    @cached_property
    def _flags(self) -> int:
        """The ELF header's e_flags."""
        elf = self._binary.elf
        return int.from_bytes(elf.read(24 + 3 * elf.word, 4), self._binary.arch.order)

    def lead_in(self, address: int) -> int:
        """How many bytes of glue start there that run on into their function."""
        if not (lead_in := self._tracing.lead_in):
            return 0
        return lead_in(self._binary.arch, self._binary.read(address, 8).ljust(8, b"\0"), address)

    def is_glink(self, address: int) -> bool:
        """Whether PowerPC's stubs come here, among the functions, until they are bound."""
        return bool(self._binary.arch.abi.stubs_in_text) and address in self._glink

    @cached_property
    def _glink(self) -> range | set[int | None]:
        binary, arch = self._binary, self._binary.arch
        slots = Relocations(binary.elf, [arch.abi.slot_relocations.jump_slot]).addresses()
        if arch.abi.glink_tag is None:
            return set(map(binary.read_pointer, slots))
        first = dynamic_tags(binary.elf).get(arch.abi.glink_tag, 0) + _GLINK_HEADER
        return range(first, first + len(slots) * (_GLINK_ENTRY if arch.abi.descriptors else 4))

    def is_binder(self, address: int) -> bool:
        """Of a place that a stub has led to: in the loader, and not among its exports."""
        symbols = self._binary.symbols
        if (symbol := symbols.at(address)) and symbol.is_function:
            return bool(_BINDER.match(symbol.name))
        return bool(symbols.definitions("_dl_debug_state"))
