"""A binary: the ELF file that a process mapped, seen by the file's own addresses."""

import lzma
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING

from unspool import limits
from unspool.arch import Arch
from unspool.arch.runtimes import is_jit_builtin
from unspool.binary.dynamic import Tag, dynamic_tags, needed_libraries
from unspool.binary.elf import ET_EXEC, PT_INTERP, ElfFile
from unspool.binary.got import Got, find_got
from unspool.binary.relocations import Relocations
from unspool.binary.segments import Segments
from unspool.binary.symbols import Symbol, SymbolTable
from unspool.errors import FormatError

if TYPE_CHECKING:
    from unspool.binary.breakpad import SymbolFile
    from unspool.binary.listings.symbol_table import ListedSymbols

_DF_1_PIE = 1 << 27


class Binary(Segments):
    """`find_related` is given the path and any build-id of a file that its DWARF refers to."""

    def __init__(
        self,
        elf: ElfFile,
        arch: Arch,
        find_debug: Callable[[], ElfFile | None] = lambda: None,
        find_related: Callable[[str, str | None], Iterable[ElfFile]] = lambda path, build_id: (),
        path: str = "",  # on the target
        find_symbol_file: Callable[[], "SymbolFile | None"] = lambda: None,
        find_listed: Callable[["Binary"], "ListedSymbols | None"] = lambda binary: None,
    ) -> None:
        super().__init__(elf)
        self.elf, self.arch, self._find_debug = elf, arch, find_debug
        self.find_related, self.path, self._find_symbol_file = find_related, path, find_symbol_file
        self._find_listed = find_listed
        self.debug_so_far = elf  # as `debug`, but reading it starts no search
        self.code_segments = [segment for segment in elf.loads if segment.executable]

    def is_jit_builtin(self, address: int) -> bool:
        symbol = self.symbols.at(address)
        return symbol is not None and is_jit_builtin(symbol.name)

    def read_pointer(self, address: int) -> int | None:
        """The word at `address` once the file is loaded at its own addresses."""
        data = self.read(address, self.arch.word)
        if len(data) < self.arch.word:
            return None
        if value := int.from_bytes(data, self.arch.order):
            return value
        relocation = self.relocations.at(address)
        return relocation.addend if relocation and not relocation.symbol else 0

    @cached_property
    def relocations(self) -> Relocations:
        return Relocations(self.elf)

    @cached_property
    def got(self) -> Got | None:
        """Only where the ABI has an ImplicitGot."""
        return find_got(self.elf, self.read) if self.arch.abi.implicit_got else None

    @cached_property
    def needed_libraries(self) -> list[str]:
        return list(needed_libraries(self.elf))

    @cached_property
    def entry_point(self) -> int | None:
        """The first instruction of a program or loader, as a code pointer."""
        entry: int | None = self.elf.entry or None
        return self.read_pointer(entry) if entry and self.arch.abi.descriptors else entry

    @cached_property
    def can_be_started(self) -> bool:
        """A library's entry point may be any function: old linkers name whatever comes first."""
        if not self.entry_point:
            return False
        tags = dynamic_tags(self.elf)
        if self.elf.type == ET_EXEC or tags.get(Tag.FLAGS_1, 0) & _DF_1_PIE:
            return True
        if self.elf.segment(PT_INTERP):  # a PIE of an old linker; or a library that runs, as libc
            return Tag.SONAME not in tags
        is_loader = Tag.NEEDED not in tags and self.symbols.definitions("_dl_debug_state")
        return bool(is_loader)

    @cached_property
    def debug(self) -> ElfFile:
        """The file with the most debug information: a separate one, or else this one."""
        separate = None if self.elf.has(".debug_info") else self._find_debug()
        self.debug_so_far = separate or self.elf
        return self.debug_so_far

    @cached_property
    def symbol_file(self) -> "SymbolFile | None":
        """Breakpad's. It is made from the DWARF, so it is of use only where there is none."""
        return None if self.debug.has(".debug_info") else self._find_symbol_file()

    @cached_property
    def listed(self) -> "ListedSymbols | None":
        """The functions that only a linker's map or nm's output names. They are in `symbols`."""
        return self._find_listed(self)

    def is_listed_without_size(self, symbol: Symbol) -> bool:
        """Such a name is that of the function at its start, and of none that it reaches over."""
        return not symbol.sized and self.listed is not None and symbol.start in self.listed.starts

    @cached_property
    def symbols(self) -> SymbolTable:
        listed = self.listed.files if self.listed else ()
        files = dict.fromkeys((self.debug, self.elf, self._mini_debug_info(), *listed))
        return SymbolTable(self.arch, filter(None, files), self.read_pointer)

    def _mini_debug_info(self) -> ElfFile | None:
        if not (packed := self.elf.contents(self.elf.section(".gnu_debugdata"))):
            return None
        limit = limits.MINI_DEBUG_INFO
        try:
            data = lzma.LZMADecompressor(memlimit=limit.most).decompress(packed, limit.most + 1)
            if not self.elf.within(limit, len(data), ".gnu_debugdata"):
                return None
            return ElfFile.from_bytes(self.elf.name, data)
        except (lzma.LZMAError, FormatError):
            return None
