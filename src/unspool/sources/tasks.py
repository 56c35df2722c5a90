"""The processes and threads of a recording, followed through fork, exec and mmap."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from unspool.arch import Arch
from unspool.binary.locate import Locator
from unspool.binary.module import Module
from unspool.walk.mappings import Mapping, Mappings, remapped
from unspool.walk.space import AddressSpace


@dataclass(slots=True)
class Process:
    mappings: Mappings = ()
    space: AddressSpace | None = None  # made for the first sample after a change
    abi: int = 0  # of the sample that `space` was made for


class Tasks:
    def __init__(self, locator: Locator, build_id_of: Callable[[str, Arch], str | None]) -> None:
        self._locator, self._build_id_of = locator, build_id_of
        self.processes = defaultdict[int, Process](Process)
        self.comms: dict[int, str] = {0: "swapper"}  # by tid
        self.modules: dict[tuple[str, str | None, Arch], Module] = {}

    def map(self, pid: int, mapping: Mapping, executable: bool) -> None:
        before = self.processes[pid].mappings
        if (after := remapped(before, mapping, executable)) is not before:
            self.processes[pid] = Process(after)

    def fork(self, pid: int, tid: int, parent_pid: int, parent_tid: int, inherit: bool) -> None:
        if parent_tid in self.comms and (inherit or tid not in self.comms):
            self.comms[tid] = self.comms[parent_tid]
        if inherit and pid != parent_pid:
            self.processes[pid] = Process(self.processes[parent_pid].mappings)

    def exec(self, pid: int) -> None:
        self.processes[pid] = Process()

    def exit(self, pid: int) -> None:
        """Keeps the mappings, since a process is still sampled as the kernel takes it apart."""
        self.processes[pid].space = None

    def module(self, mapping: Mapping, arch: Arch) -> Module:
        key = mapping.path, mapping.build_id or self._build_id_of(mapping.path, arch), arch
        if key not in self.modules:
            self.modules[key] = Module(*key, self._locator)
        return self.modules[key]
