"""The processes and threads of a recording, followed through fork, exec and mmap."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from unspool.arch import Arch
from unspool.binary.elf import ElfFile, open_all
from unspool.binary.jit import JitFile
from unspool.memo import Memo
from unspool.modules.analysed import AnalysedBinary
from unspool.modules.build_id_cache import BY_DIGEST, digest_of
from unspool.modules.embedded import Copies
from unspool.modules.locate import VDSO, Locator, NotFound, Unsupported
from unspool.modules.module import Module, is_file, is_generated, is_jitdump, is_memfd
from unspool.modules.sysroot import inside
from unspool.modules.unsupported import refuse_variant
from unspool.sources.jit.code import NEVER, JitCode
from unspool.sources.jit.finding import Finder, Origin
from unspool.sources.moved import can_hold_moved_code, code_beside, code_under
from unspool.walk.mappings import Mapping, Mappings, MappingTable, remapped
from unspool.walk.space import AddressSpace

ModuleOf = Callable[[Mapping, Arch], Module | None]
_NO_MAPPINGS = MappingTable()


@dataclass(slots=True)
class Process:
    mappings: MappingTable = _NO_MAPPINGS
    program: Mapping | None = None  # the first file that it mapped as code
    displaced: MappingTable = _NO_MAPPINGS  # files' code that anonymous data has been mapped over
    listed_last: Mapping | None = None  # of what it had mapped when the recording began
    space: AddressSpace | None = None  # made for the first sample after a change
    abi: int = 0  # of the sample that `space` was made for
    expires: int = NEVER  # the time from which `space` no longer holds

    def has_code_in(self, start: int, end: int) -> bool:
        return self.mappings.any_between(start, end)


class Tasks:
    def __init__(self, locator: Locator, build_id_of: Callable[[str, Arch], str | None]) -> None:
        self.locator, self._build_id_of = locator, build_id_of
        self.processes = defaultdict[int, Process](Process)
        self.comms: dict[int, str] = {0: "swapper"}  # by tid
        self.modules: dict[tuple[str, str | None, Arch], Module] = {}
        self.origin = Origin()  # for the source to replace, before its first record
        self.listed: Callable[[], Iterable[str]] = tuple  # the paths in its table of build-ids
        # How a file differs from the one that was mapped from a path, where no build-id tells.
        self.differs: Callable[[str, ElfFile], str | None] = lambda path, elf: None
        self.jits: list[JitCode] = []  # of every process that has had generated code
        self._jit_of: dict[int, JitCode] = {}
        self._new = set[int]()  # the processes that began in the recording
        self._copies = Copies()
        self._binaries = Memo[tuple[str, str | None], AnalysedBinary | None](self._find_binary)
        self._module_at: dict[tuple[str, str | None, Arch, int], Module] = {}  # with an offset
        self._examined: dict[int, MappingTable] = {}  # by pid: what `space_of` was last given
        self._prepared = _NO_MAPPINGS

    def map(self, pid: int, mapping: Mapping, executable: bool) -> None:
        process, moved = self.processes[pid], list[Mapping]()
        if not can_hold_moved_code(mapping.path):
            process.displaced = process.displaced.remapped(mapping, executable=False)
            if executable and not process.program and is_file(mapping.path):
                process.program = mapping
        elif executable:
            moved = list(self._moved_code(process, mapping))
        else:  # it may be filled with the code, and be made executable then
            for file in process.mappings.between(mapping.start, mapping.end):
                if is_file(file.path):
                    process.displaced = process.displaced.remapped(file, executable=True)
        self._remap(process, mapping, executable)
        for piece in moved:
            self._remap(process, piece, executable=True)
        if executable:
            self._look_for_jit(pid, mapping)

    def map_earlier(self, pid: int, mapping: Mapping, executable: bool) -> None:
        """For what a process had mapped when the recording began, in the order of addresses."""
        self.map(pid, mapping, executable)
        process = self.processes[pid]
        before, process.listed_last = process.listed_last, mapping
        for anonymous, file in ((before, mapping), (mapping, before)) if before else ():
            is_code = process.has_code_in(anonymous.start, anonymous.end)
            if is_code and can_hold_moved_code(anonymous.path) and is_file(file.path):
                for piece in code_beside(anonymous, file, self._binary_of):
                    self.map(pid, piece, executable=True)

    def _remap(self, process: Process, mapping: Mapping, executable: bool) -> None:
        if (after := process.mappings.remapped(mapping, executable)) is not process.mappings:
            process.mappings, process.space = after, None

    def _moved_code(self, process: Process, new: Mapping) -> Iterator[Mapping]:
        for table in process.displaced, process.mappings:
            for file in table.between(new.start, new.end):
                if process.program and is_file(file.path):
                    yield from code_under(new, file, process.program, self._binary_of)

    def _binary_of(self, mapping: Mapping) -> AnalysedBinary | None:
        """Before any sample has shown the process's architecture."""
        return self._binaries[mapping.path, mapping.build_id]

    def _find_binary(self, file: tuple[str, str | None]) -> AnalysedBinary | None:
        path, build_id = file
        for arch in self.locator.arches_of(path, build_id or self.origin.kept(path)):
            with contextlib.suppress(NotFound):
                if known_id := build_id or self._build_id_of(path, arch):
                    return self.locator.find(path, known_id, arch)
                return self.locator.find(path, None, arch, differs=partial(self.differs, path))
        kept = self._kept(path)
        return next((AnalysedBinary(elf, elf.arch) for elf in open_all(kept) if elf.arch), None)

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
            inherited = self.processes[parent_pid]
            self._begin(pid, Process(inherited.mappings, inherited.program))
            if parent := self._jit_of.get(parent_pid):
                self._jit(pid, parent)

    def exec(self, pid: int) -> None:
        self._begin(pid, Process())

    def _begin(self, pid: int, process: Process) -> None:
        self.processes[pid] = process
        self._examined.pop(pid, None)
        self._jit_of.pop(pid, None)
        self._new.add(pid)

    def exit(self, pid: int) -> None:
        """Keeps the mappings, since a process is still sampled as the kernel takes it apart."""
        self.processes[pid].space = None

    def refuse_if_unsupported(self, source: str) -> None:
        """Only if every program in it has proved to be of a variant that we lack."""
        problems = {module.path: module.problem for module in self.modules.values()}
        programs = (process.program for process in self.processes.values())
        found = [problems.get(program.path) for program in programs if program]
        variants = [problem.variant for problem in found if isinstance(problem, Unsupported)]
        if variants and len(variants) == len(found):
            refuse_variant(source, variants[0])

    def jit_files(self) -> Iterator[JitFile]:
        """Those that have been found, each name once."""
        found = {name: file for jit in self.jits for name, file in jit.finder.found.items()}
        return iter(found.values())

    def sampled_jit_files(self) -> Iterator[JitFile]:
        """Likewise, after a search for those of each process that has had a sample."""
        for jit in self.jits:
            if jit.finder.first_seen is not None:
                jit.finder.files()
        yield from self.jit_files()

    def differs_from_recorded(self, path: str, elf: ElfFile) -> str | None:
        """For a file with no build-id of which no copy was kept, as after SIGKILL, or is left.

        Only what is now at its path is doubted: one that the user gives may be unstripped.
        """
        if not self.locator.assumes_host or elf.path != inside(Path("/"), path):
            return None
        if digest := self.origin.kept(path + BY_DIGEST):
            return None if digest_of(elf) == digest else "has other contents than the file that ran"
        if not self.origin.is_here():
            return "is this machine's, and the recording is another's"
        ended_ns = self.origin.ended_ns(self.locator)
        return "was written after it ran" if ended_ns and elf.modified_ns > ended_ns else None

    def space(self, pid: int, arch: Arch, time: int) -> AddressSpace:
        """The process's mappings for a sample. They hold until the process `expires`."""
        process = self.processes[pid]
        space, process.expires = self._space(pid, arch, time, process.mappings)
        return space

    def space_of(self, pid: int, arch: Arch, mappings: Mappings, own: ModuleOf) -> AddressSpace:
        """For a source with mappings of its own, and samples that are not in the order of time.

        `own` gives the modules that it has opened itself.
        """
        table = MappingTable.of(mappings)
        for mapping in table.added_since(self._examined.get(pid, _NO_MAPPINGS)):
            self._look_for_jit(pid, mapping)
        self._examined[pid] = table
        return self._space(pid, arch, NEVER, table, own)[0]

    def _space(
        self, pid: int, arch: Arch, time: int, mappings: Mappings, own: ModuleOf | None = None
    ) -> tuple[AddressSpace, int]:
        jit = self._jit_of.get(pid)
        mappings, expires = jit.divided(mappings, time) if jit else (mappings, NEVER)
        if page := arch.platform.helper_page:  # no event tells of it, as nothing ever maps it
            helpers = Mapping(page.helpers[0].start, page.helpers[-1].end, 0, page.name)
            mappings = remapped(mappings, helpers, executable=True)

        def module(mapping: Mapping, arch: Arch) -> Module:
            if own and (opened := own(mapping, arch)):
                return opened
            if jit and is_generated(mapping.path) and not self._has_image(mapping):
                return jit.module(mapping, arch, time)
            return self.module(mapping, arch)

        return AddressSpace(arch, mappings, module), expires

    def _has_image(self, mapping: Mapping) -> bool:
        """A memfd has one if the recording has a build-id or a copy for it."""
        if not is_memfd(path := mapping.path):
            return is_file(path)
        if mapping.build_id or self.origin.kept(path) or self.origin.kept(path + BY_DIGEST):
            return True
        archived = self.locator.archive.paths if self.locator.archive else ()
        return path in archived or any(open_all(self.locator.pinned_files(path, None)))

    def prepare(self, space: AddressSpace) -> None:
        """Makes the module of each of its files, as any of them may be in a stack."""
        table = MappingTable.of(space.mappings)
        for mapping in table.added_since(self._prepared):
            if self._has_image(mapping):
                self.module(mapping, space.arch)
        self._prepared = table

    def module(self, mapping: Mapping, arch: Arch) -> Module:
        build_id = mapping.build_id or self._build_id_of(mapping.path, arch)
        key = mapping.path, build_id, arch, mapping.offset
        if key not in self._module_at:
            found = self._module_at[key] = self._find_module(mapping, build_id, arch)
            self.modules.setdefault((found.path, found.recorded_build_id, arch), found)
        return self._module_at[key]

    def _kept(self, path: str) -> list[Path]:
        return list(self.locator.kept(path, self.origin.kept(path + BY_DIGEST)))

    def _find_module(self, mapping: Mapping, build_id: str | None, arch: Arch) -> Module:
        """Of the mapped file, or of an image inside it."""
        path, locator, size = mapping.path, self.locator, mapping.end - mapping.start

        def module(name: str, files: list[Path]) -> Module:
            own_id = build_id if name == path else self.origin.kept(name)
            known = self.modules.get((name, own_id, arch))
            if known and (known.binary or not files):
                return known
            if own_id:
                return Module(name, own_id, arch, locator, files)
            files = [*self._kept(name), *files]
            return Module(name, None, arch, locator, files, differs=partial(self.differs, name))

        whole = module(path, [])
        if path == VDSO or not is_file(path) or whole.holds(mapping.offset, size):
            return whole
        known = [name.removesuffix(BY_DIGEST) for name in self.listed()]
        known += locator.archive.paths if locator.archive else ()
        mapped = range(mapping.offset, mapping.offset + size)
        places, ended = locator.places(path), self.origin.ended_ns(locator)
        return self._copies.inner_module(path, mapped, places, known, module, ended) or whole
