"""The processes and threads of a recording, followed through fork, exec and mmap."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from unspool.arch import Arch
from unspool.binary.jit import JitFile
from unspool.binary.locate import Locator
from unspool.binary.module import Module, is_generated, is_jitdump
from unspool.sources.jit.code import NEVER, JitCode
from unspool.sources.jit.finding import Finder, Origin
from unspool.walk.mappings import Mapping, Mappings, remapped
from unspool.walk.space import AddressSpace

# After the path of a file with no build-id, in a recording's table. perf would refuse the file
# if its digest stood under the path itself.
BY_DIGEST = " (digest)"

ModuleOf = Callable[[Mapping, Arch], Module]


@dataclass(slots=True)
class Process:
    mappings: Mappings = ()
    space: AddressSpace | None = None  # made for the first sample after a change
    abi: int = 0  # of the sample that `space` was made for
    expires: int = NEVER  # the time from which `space` no longer holds

    def has_code_in(self, start: int, end: int) -> bool:
        before = bisect_left(self.mappings, (end,))
        return bool(before) and self.mappings[before - 1].end > start


class Tasks:
    def __init__(self, locator: Locator, build_id_of: Callable[[str, Arch], str | None]) -> None:
        self.locator, self._build_id_of = locator, build_id_of
        self.processes = defaultdict[int, Process](Process)
        self.comms: dict[int, str] = {0: "swapper"}  # by tid
        self.modules: dict[tuple[str, str | None, Arch], Module] = {}
        self.origin = Origin()  # for the source to replace, before its first record
        self.on_module: Callable[[Module], None] = lambda module: None  # when first needed
        self.jits: list[JitCode] = []  # of every process that has had generated code
        self._jit_of: dict[int, JitCode] = {}
        self._new = set[int]()  # the processes that began in the recording

    def map(self, pid: int, mapping: Mapping, executable: bool) -> None:
        before = self.processes[pid].mappings
        if (after := remapped(before, mapping, executable)) is not before:
            self.processes[pid] = Process(after)
        if executable:
            self._look_for_jit(pid, mapping)

    def _look_for_jit(self, pid: int, mapping: Mapping) -> None:
        if is_jitdump(mapping.path):
            self._jit(pid).add_dump(mapping.path)
        elif is_generated(mapping.path):
            self._jit(pid)

    def _jit(self, pid: int, parent: JitCode | None = None) -> JitCode:
        if pid not in self._jit_of:
            finder = Finder(pid, self.origin, self.locator, pid in self._new)
            self._jit_of[pid] = JitCode(finder, self.locator, parent)
            self.jits.append(self._jit_of[pid])
        return self._jit_of[pid]

    def fork(self, pid: int, tid: int, parent_pid: int, parent_tid: int, inherit: bool) -> None:
        if parent_tid in self.comms and (inherit or tid not in self.comms):
            self.comms[tid] = self.comms[parent_tid]
        if inherit and pid != parent_pid:
            self._begin(pid, self.processes[parent_pid].mappings)
            if parent := self._jit_of.get(parent_pid):
                self._jit(pid, parent)

    def exec(self, pid: int) -> None:
        self._begin(pid, ())

    def _begin(self, pid: int, mappings: Mappings) -> None:
        self.processes[pid] = Process(mappings)
        self._jit_of.pop(pid, None)
        self._new.add(pid)

    def exit(self, pid: int) -> None:
        """Keeps the mappings, since a process is still sampled as the kernel takes it apart."""
        self.processes[pid].space = None

    def jit_files(self) -> Iterator[JitFile]:
        """Those that have been found, each name once."""
        found = {name: file for jit in self.jits for name, file in jit.finder.found.items()}
        return iter(found.values())

    def space(self, pid: int, arch: Arch, time: int) -> AddressSpace:
        """The process's mappings for a sample. They hold until the process `expires`."""
        process = self.processes[pid]
        space, process.expires = self._space(pid, arch, time, process.mappings, self.module)
        return space

    def space_of(self, pid: int, arch: Arch, mappings: Mappings, files: ModuleOf) -> AddressSpace:
        """For a source with mappings of its own, and samples that are not in the order of time."""
        for mapping in mappings:
            self._look_for_jit(pid, mapping)
        return self._space(pid, arch, NEVER, mappings, files)[0]

    def _space(
        self, pid: int, arch: Arch, time: int, mappings: Mappings, files: ModuleOf
    ) -> tuple[AddressSpace, int]:
        if not (jit := self._jit_of.get(pid)):
            return AddressSpace(arch, mappings, files), NEVER
        mappings, expires = jit.divided(mappings, time)

        def module(mapping: Mapping, arch: Arch) -> Module:
            if is_generated(mapping.path):
                return jit.module(mapping, arch, time)
            return files(mapping, arch)

        return AddressSpace(arch, mappings, module), expires

    def module(self, mapping: Mapping, arch: Arch) -> Module:
        key = mapping.path, mapping.build_id or self._build_id_of(mapping.path, arch), arch
        if key not in self.modules:
            digest = None if key[1] else self.origin.kept(mapping.path + BY_DIGEST)
            kept = list(self.locator.kept(mapping.path, digest))
            self.modules[key] = Module(*key, self.locator, kept)
            self.on_module(self.modules[key])
        return self.modules[key]
