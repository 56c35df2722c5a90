"""A module: something that a process maps as code, whether or not we have its file."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Self

from unspool.arch import Arch
from unspool.binary.image import Binary
from unspool.binary.locate import VDSO, Locator, NotFound

_NOT_FILES = ("//anon", "/anon_hugepage", "/dev/zero", "/memfd:", "/SYSV")


def is_file(path: str) -> bool:
    """Whether a mapping's name stands for an ELF file, as "[heap]" and "//anon" do not."""
    return path == VDSO or (path.startswith("/") and not path.startswith(_NOT_FILES))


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
    def build_id(self) -> str | None:
        return self.binary.elf.build_id if self.binary else self.recorded_build_id
