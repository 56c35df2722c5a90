"""A stopped program: what cores, minidumps, processes and gdb stubs all come down to."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

from unspool.arch import Arch
from unspool.arch.signals import Siginfo
from unspool.binary.elf import ElfFile
from unspool.errors import FormatError
from unspool.modules.locate import Locator, NotFound
from unspool.sources.jit.finding import Origin
from unspool.sources.running import Running
from unspool.stacks import Signal
from unspool.walk.mappings import Mapping
from unspool.walk.snapshot import Read

_SENT = 0, -1, -6  # the si_code of kill, sigqueue and tgkill


class Delivery(NamedTuple):
    """What the kernel's siginfo says of where a signal came from."""

    code: int  # si_code: above 0 if the kernel raised it
    sender: int | None = None  # the pid of a process that sent it; 0 if that is outside a container

    @classmethod
    def of(cls, siginfo: Siginfo) -> Self:
        return cls(siginfo.code, siginfo.sender if siginfo.code in _SENT else None)


class Thread(NamedTuple):
    tid: int | None
    registers: dict[str, int]  # all that the source has, by our names where we have one
    comm: str | None = None
    signal: Signal | None = None
    delivery: Delivery | None = None  # of that signal


class Region(NamedTuple):
    """A mapping of code or of data."""

    start: int
    end: int
    readable: bool
    writable: bool
    executable: bool
    name: str = ""  # its file's path, or the like of "[heap]", if the source tells


@dataclass
class Loaded:
    """An ELF image whose header the target's memory holds."""

    header: ElfFile
    bias: int
    backing: Mapping  # one of the mappings of its file
    links: Sequence[Path] = ()  # to that very file, in /proc


@dataclass
class Target:
    source: str
    arch: Arch
    threads: list[Thread]
    memory: Read
    mappings: list[Mapping]  # the executable ones; where two overlap, the later counts
    pid: int | None = None
    partial: bool = False  # `memory` may end before a stack does
    is_cut_off: bool = False  # its dump is shorter than it says
    files: dict[str, Sequence[Path]] = field(default_factory=dict)  # to try first, by path
    problems: dict[str, NotFound] = field(default_factory=dict)  # with the files, by path
    origin: Origin | None = None  # for finding a JIT's names
    locator: Locator | None = None  # its own, if it came in an archive
    images: dict[int, Loaded] = field(default_factory=dict)  # by the start of a mapping of code
    load_addresses: dict[int, int] = field(default_factory=dict)  # of its file, likewise
    shows_builds: bool = False  # what `memory` has of a mapped file is that file's
    regions: Callable[[], Iterable[Region]] = tuple  # all of them, or none if they are not known
    listed: Sequence[range] | None = None  # if `regions` has all of them only at these addresses
    command: str | None = None
    program: str | None = None  # the path that its mappings have
    written: int | None = None  # when a dump was, in seconds since 1970
    # A live thread in a container knows itself by another tid than ours. None: by the same.
    inner_tid: Callable[[int], int | None] = lambda tid: None
    running: Running | None = None  # if its threads run on

    def stop_again(self, tid: int, meanwhile: Callable[[], None]) -> Thread | None:
        """Takes a running thread's registers and stack anew, and calls `meanwhile` in that stop."""
        if not self.running or not (retaken := self.running.retake(tid, meanwhile)):
            return None
        index = [thread.tid for thread in self.threads].index(tid)
        self.threads[index] = self.threads[index]._replace(registers=retaken.registers)
        self.memory = retaken.memory
        return self.threads[index]


def image_at(memory: Read, start: int, size: int) -> ElfFile | None:
    """The ELF file whose first bytes are mapped at `start`."""
    try:
        return ElfFile("memory", size, lambda offset, count: memory(start + offset, count))
    except FormatError:
        return None
