"""A module: something that a process maps as code, whether or not we have its file."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

from unspool.arch import Arch
from unspool.binary.image import Binary
from unspool.binary.locate import VDSO, Locator, NotFound

if TYPE_CHECKING:
    from unspool.binary.jit import JitFunction

# perf itself renames anonymous code after the process's map file.
_ANONYMOUS = re.compile(
    r"//anon|/anon_hugepage|/dev/zero|/memfd:|/SYSV|/tmp/perf-\d+\.map$|\[(anon|heap|stack)|$"
)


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


class Jit(NamedTuple):
    """What is known of one process's generated code, by address."""

    function_at: Callable[[int], "JitFunction | None"]
    memory: Callable[[int, int], bytes]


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
    ) -> None:
        self.path, self.recorded_build_id, self.arch, self.memory = path, build_id, arch, memory
        self._locator, self._files = locator, files
        self.problem: NotFound | None = None
        self.jit: Jit | None = None

    def given(self, binary: Binary | None, problem: NotFound | None = None) -> Self:
        """For a source that knows the answer, so that no file is looked for."""
        self.binary, self.problem = binary, problem
        return self

    @cached_property
    def binary(self) -> Binary | None:
        if is_file(self.path):
            try:
                return self._locator.find(self.path, self.recorded_build_id, self.arch, self._files)
            except NotFound as problem:
                self.problem = problem.with_traceback(None)
        return None

    @property
    def is_generated(self) -> bool:
        return is_generated(self.path)

    @property
    def build_id(self) -> str | None:
        return self.binary.elf.build_id if self.binary else self.recorded_build_id
