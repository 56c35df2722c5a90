"""A module: something that a process maps as code, whether or not we have its file."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

from unspool.arch import Arch
from unspool.binary.elf import ElfFile
from unspool.modules.analysed import AnalysedBinary
from unspool.modules.locate import VDSO, Locator, NotFound

if TYPE_CHECKING:
    from unspool.binary.breakpad import SymbolFile
    from unspool.binary.jit import Jit
    from unspool.table.breakpad import BreakpadTables

# perf itself renames anonymous code after the process's map file.
_ANONYMOUS = re.compile(
    r"//anon|/anon_hugepage|/dev/zero|/memfd:|/SYSV|/tmp/perf-\d+\.map$|\[(anon|heap|stack)|$"
)
_INNER = re.compile(r"(.+)!0x([0-9a-f]{1,13}000)", re.S)


def is_generated(path: str) -> bool:
    """Whether a mapping's name stands for memory in which a process can write code."""
    return bool(_ANONYMOUS.match(path))


def is_memfd(path: str) -> bool:
    """A file in memory holds either generated code or an ELF file: its name does not tell."""
    return path.startswith("/memfd:")


def is_jitdump(path: str) -> bool:
    """A process maps its jitdump, so that a profiler learns where it is."""
    return path.endswith(".dump") and bool(re.search(r"/jit-\d+\.dump$", path))


def is_file(path: str) -> bool:
    """Whether a mapping's name stands for an ELF file, as "[heap]" and "//anon" do not."""
    return path == VDSO or (path.startswith("/") and not (is_generated(path) or is_jitdump(path)))


class Inner(NamedTuple):
    """An ELF image that lies inside another file, as a library does in an APK."""

    container: str
    offset: int

    @property
    def path(self) -> str:
        """What its module is called, such as /data/base.apk!0x5000."""
        return f"{self.container}!{self.offset:#x}" if self.offset else self.container

    @classmethod
    def of(cls, path: str) -> Self:
        """A plain file is its own container."""
        found = _INNER.fullmatch(path)
        return cls(found[1], int(found[2], 16)) if found else cls(path, 0)


def loads_from(elf: ElfFile, offset: int, size: int) -> bool:
    """Whether any of these bytes of the file are in one of its segments."""
    return any(s.offset < offset + size and offset < s.offset + s.file_size for s in elf.loads)


class Module:
    """Shared by all the processes that map the same file. The file is opened on first use."""

    def __init__(
        self,
        path: str,
        build_id: str | None,
        arch: Arch,
        locator: Locator,
        files: Sequence[Path] = (),  # to try before any other
        memory: Callable[[int, int], bytes] | None = None,  # for code in no file, by address
        differs: Callable[[ElfFile], str | None] = lambda elf: None,  # from the file that ran
    ) -> None:
        self.path, self.recorded_build_id, self.arch, self.memory = path, build_id, arch, memory
        self._locator, self._files, self._differs = locator, files, differs
        self._image_offset = Inner.of(path).offset
        self.problem: NotFound | None = None
        self.jit: Jit | None = None
        # From an offset in its code to the distance from its first byte, if a dump has shown that.
        self.shift: int | None = None

    def given(self, binary: AnalysedBinary | None, problem: NotFound | None = None) -> Self:
        """For a source that knows the answer, so that no file is looked for."""
        self.binary, self.problem = binary, problem
        return self

    @cached_property
    def binary(self) -> AnalysedBinary | None:
        if is_file(self.path) or (is_memfd(self.path) and not self.is_generated):
            wanted = self.path, self.recorded_build_id, self.arch
            try:
                return self._locator.find(*wanted, self._files, self._differs)
            except NotFound as problem:
                self.problem = problem.with_traceback(None)
        return None

    @property
    def is_generated(self) -> bool:
        """A source gives a memfd memory or a JIT, unless it knows that it holds an ELF file."""
        return bool(self.memory or self.jit) and is_generated(self.path)

    @cached_property
    def symbol_file(self) -> "SymbolFile | None":
        """Breakpad's, in the place of a binary that we lack."""
        if self.binary or not (self.problem and self.recorded_build_id):
            return None
        return self._locator.symbol_file(self.path, self.recorded_build_id, self.arch)

    @cached_property
    def stated_tables(self) -> "BreakpadTables | None":
        """Those of its `symbol_file`."""
        if not self.symbol_file:
            return None
        from unspool.table.breakpad import BreakpadTables

        return BreakpadTables(self.arch, self.symbol_file)

    def offset_of(self, start: int, offset: int, size: int) -> int:
        """Where in the module a mapping begins.

        Code in no file is known by its address, and that of a `symbol_file` by the file's own.
        """
        page = self.arch.platform.helper_page
        if self.memory or self.jit or (page and self.path == page.name):
            return start
        offset -= self._image_offset
        if symbols := self.symbol_file:
            return offset + (symbols.shift_for(offset, size) if self.shift is None else self.shift)
        return offset

    def holds(self, offset: int, size: int) -> bool:
        """Whether we have its file, and a mapping of these bytes can be one of its segments."""
        binary = self.binary
        return bool(binary and loads_from(binary.elf, offset - self._image_offset, size))

    @property
    def build_id(self) -> str | None:
        return self.binary.elf.build_id if self.binary else self.recorded_build_id
