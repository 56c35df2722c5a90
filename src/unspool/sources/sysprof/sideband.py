"""A capture's processes, from its MAP, PROCESS, FORK and EXIT frames and from /proc."""

import os
import struct
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain

from unspool.arch import Arch
from unspool.binary.elf import text
from unspool.memo import Memo
from unspool.modules.host import host_vdso
from unspool.modules.locate import VDSO, Locator
from unspool.modules.module import Module, is_file, is_generated
from unspool.sources.sysprof.layouts import Layout, arch_of_chain, layout_of
from unspool.sources.sysprof.live import NOTHING, Proc, Seen
from unspool.sources.sysprof.stream import FRAME_HEADER_SIZE, TYPE_AT, Type
from unspool.sources.tasks import Tasks
from unspool.walk.mappings import Mapping, MappingTable
from unspool.walk.space import AddressSpace

_PATH_AT, _FORK_SIZE = 56, 28
_LONGEST_COMM = 15
_DATA = ("[heap]", "[stack", "[vvar")  # a MAP frame does not say whether it is of code
_CHAIN = (-1, -1)
_IN_GENERATED_CODE = -1  # stands for all the failures there, since a JIT has no end of new pcs

View = tuple[AddressSpace, bytes]  # and the slot of each register in a frame


def _comm(command_line: str) -> str:
    """A process that ran before the capture began is known by its whole command line."""
    if command_line.startswith(("/", ".")) or len(command_line) > _LONGEST_COMM:
        return command_line.partition(" ")[0].rpartition("/")[2][:_LONGEST_COMM]
    return command_line


def _at(mappings: Iterable[Mapping], address: int) -> list[Mapping]:
    return [mapping for mapping in mappings if mapping.start <= address < mapping.end]


class Sideband:
    """Sysprof empties one CPU's buffer after another, so frames are not in the order of time.

    In a file, a mapping that is still to come therefore stands in wherever none is known yet.
    What /proc shows is later still than any sample, so it only fills the gaps that are left.
    """

    def __init__(self, prefix: str, locator: Locator, early_frames: Iterable[bytes]) -> None:
        self._prefix, self._locator = prefix, locator
        self.tasks = Tasks(locator, self._build_id_of)
        self.leaders: dict[int, int] = {}  # by tid; a FORK frame names a thread as the parent
        self._views = defaultdict[int, dict[tuple[int, int], View | None]](dict)
        self._layouts = defaultdict[int, dict[tuple[int, int], Layout | None]](dict)
        self._arches = Memo[tuple[str, str | None], list[Arch]](
            lambda file: list(locator.arches_of(*file))
        )
        self._proc, self._seen = Proc(locator), defaultdict[int, Seen](lambda: NOTHING)
        self._consulted = defaultdict[int, set[int | None]](set)
        self._merged: dict[int, MappingTable] = {}
        self._ended: set[int] = set()
        self._to_come = defaultdict[int, deque[Mapping]](deque)
        self._parents: dict[int, int] = {}  # of the processes whose FORK frame is to come
        for frame in early_frames:
            if frame[TYPE_AT] == Type.MAP and (mapping := self._mapping(frame)):
                self._to_come[self._pid(frame)].append(mapping)
            elif frame[TYPE_AT] == Type.FORK and len(frame) >= _FORK_SIZE:
                self._parents.setdefault(self._pid(frame, FRAME_HEADER_SIZE), self._pid(frame))

    def _build_id_of(self, path: str, arch: Arch) -> str | None:
        vdso = host_vdso() if path == VDSO and self._locator.assumes_host else None
        return vdso.build_id if vdso and vdso.arch is arch else None

    def _pid(self, frame: bytes, at: int = 4) -> int:
        pid: int = struct.unpack_from(self._prefix + "i", frame, at)[0]
        return pid

    def _mapping(self, frame: bytes) -> Mapping | None:
        if len(frame) <= _PATH_AT:
            return None
        start, end, offset = struct.unpack_from(self._prefix + "24xQQQ", frame)
        name, _, rest = frame[_PATH_AT:].partition(b"\0")
        path = os.fsdecode(name).removesuffix(" (deleted)")
        if end <= start or not path or path.startswith(_DATA):
            return None
        build_id = text(rest, 1).lower() if rest.startswith(b"@") else ""
        usable = build_id.strip("0") and not build_id.strip("0123456789abcdef")
        return Mapping(start, end, offset, path, build_id if usable else None)

    def take(self, frame: bytes) -> None:
        """Any frame but a sample."""
        kind, pid, tasks = frame[TYPE_AT], self._pid(frame), self.tasks
        if kind == Type.MAP and (mapping := self._mapping(frame)):
            tasks.map(pid, mapping, True)
            if self._to_come[pid]:
                self._to_come[pid].popleft()
            if is_generated(mapping.path) and pid in self._merged:
                self._add_generated(pid, mapping)
                return
        elif kind == Type.PROCESS:
            tasks.comms[pid] = _comm(text(frame, FRAME_HEADER_SIZE))
        elif kind == Type.FORK and len(frame) >= _FORK_SIZE:
            parent, pid = self.leaders.get(pid, pid), self._pid(frame, FRAME_HEADER_SIZE)
            self._fork(pid, parent)
        elif kind == Type.EXIT:
            self._ended.add(pid)
        else:
            return
        self._changed(pid)

    def _add_generated(self, pid: int, mapping: Mapping) -> None:
        """A JIT makes many of these, and they change nothing else that is known of the process."""
        for piece in self.tasks.processes[pid].mappings.between(mapping.start, mapping.end):
            self._merged[pid] = self._merged[pid].remapped(piece, executable=True)
        self._views.pop(pid, None)

    def _fork(self, pid: int, parent: int) -> None:
        """What the child has done may be known already, unless its number was another's."""
        tasks, is_new = self.tasks, pid not in self._ended
        own = tasks.processes[pid].mappings if is_new else ()
        comm = tasks.comms.get(pid) if is_new else None
        tasks.fork(pid, pid, parent, parent, inherit=True)
        if comm:
            tasks.comms[pid] = comm
        for mapping in own:
            tasks.map(pid, mapping, True)
        self._seen[pid] = self._seen[parent]
        self._ended.discard(pid)
        self._parents.pop(pid, None)

    def _recorded(self, pid: int) -> Iterator[Mapping]:
        """Where two overlap, the later counts."""
        for each in (self._parents[pid], pid) if pid in self._parents else (pid,):
            yield from reversed(self._to_come[each])
            yield from self.tasks.processes[each].mappings

    def mappings(self, pid: int) -> MappingTable:
        if pid not in self._merged:
            mappings = MappingTable.of(self._seen[pid].mappings)
            for mapping in self._recorded(pid):
                mappings = mappings.remapped(mapping, executable=True)
            self._merged[pid] = mappings
        return self._merged[pid]

    def _changed(self, pid: int) -> None:
        for made in (self._merged, self._views, self._layouts, self._consulted):
            made.pop(pid, None)

    def _arches_of(self, seen: Seen, mappings: Iterable[Mapping]) -> Iterator[Arch]:
        for mapping in mappings:
            if module := seen.module_of(mapping):
                yield module.arch
            elif is_file(mapping.path) and mapping.path != VDSO:
                yield from self._arches[mapping.path, mapping.build_id]

    def _module(self, seen: Seen, mapping: Mapping, arch: Arch) -> Module | None:
        module = seen.module_of(mapping)
        if module and module.arch.runs_with(arch) and mapping.build_id in (None, module.build_id):
            self.tasks.modules.setdefault((module.path, module.build_id, arch), module)
            return module
        return None

    def view(self, pid: int, count: int, abi: int) -> View | None:
        """For a stack copy with `count` registers. None if they cannot be told apart."""
        views = self._views[pid]
        if (count, abi) not in views:
            seen, mappings = self._seen[pid], self.mappings(pid)
            if (count, abi) not in (layouts := self._layouts[pid]):
                of_files = self._arches_of(seen, mappings)
                layouts[count, abi] = layout_of(self._prefix, count, abi, of_files)
            layout = layouts[count, abi]
            views[count, abi] = layout and (
                self.tasks.space_of(pid, layout.arch, mappings, partial(self._module, seen)),
                layout.slots,
            )
        return views[count, abi]

    def space(self, pid: int, pc: int) -> AddressSpace:
        """For a call chain."""
        if not (view := self._views[pid].get(_CHAIN)):
            seen, mappings = self._seen[pid], self.mappings(pid)
            if not (layout := self._layouts[pid].get(_CHAIN)):
                of_files = self._arches_of(seen, chain(mappings.between(pc, pc + 1), mappings))
                arch = arch_of_chain(self._prefix, pc, of_files)
                layout = self._layouts[pid][_CHAIN] = Layout(arch, b"")
            space = self.tasks.space_of(pid, layout.arch, mappings, partial(self._module, seen))
            view = self._views[pid][_CHAIN] = space, b""
        return view[0]

    def consult_proc(self, pid: int, pc: int, sp: int | None, failure: int | None) -> bool:
        """Takes in what the process maps now, if it runs here. True if that is news.

        It looks once after each change to the process, and once for each `failure`: a pc from
        which a walk could not go on, as happens in a library that was loaded since.
        """
        own = self.tasks.processes[pid].mappings
        if failure and any(is_generated(m.path) for m in own.between(failure, failure + 1)):
            failure = _IN_GENERATED_CODE
        if failure in self._consulted[pid]:
            return False
        self._consulted[pid].add(failure)
        recorded = own.between(pc, pc + 1) or _at(self._recorded(pid), pc)
        path = recorded[-1].path if recorded else None
        before = self._seen[pid]
        if not (seen := self._proc.look(pid, pc, sp, path, before)):
            return False
        if seen.comm and self.tasks.comms.get(pid) in (None, before.comm):
            self.tasks.comms[pid] = seen.comm
        self._seen[pid] = seen
        if seen.mappings is not before.mappings:
            self._changed(pid)
            self._consulted[pid] = {None, failure}
        return seen.mappings is not before.mappings
