"""The kernel's records other than samples: mappings, names, forks, switches and losses."""

import struct
from functools import cached_property

from unspool.binary.elf import text
from unspool.profile.model import Sample
from unspool.sources.maps import path_at
from unspool.sources.perf.encoding import (
    COMM,
    EXIT,
    FORK,
    GUEST_MODES,
    KERNEL_MODE,
    LOST,
    LOST_SAMPLES,
    MMAP,
    MMAP2,
    MMAP_BUILD_ID,
    MMAP_DATA,
    SWITCH,
    SWITCH_CPU_WIDE,
    TEXT_POKE,
    USER_MODE,
)
from unspool.sources.perf.header import Header
from unspool.sources.perf.inodes import FilesByInode
from unspool.sources.perf.machine import Machine
from unspool.sources.perf.waits import Waits
from unspool.sources.tasks import Tasks
from unspool.walk.mappings import Mapping
from unspool.walk.space import AddressSpace

_MODE_MASK = 7
# One bit of a record's `misc` has a meaning for each type.
_COMM_EXEC = _FORK_MADE_UP = 1 << 13
_DROPPED_BY_FILTER = 1 << 15
_PROT_EXEC = 4

# Records, each with how many samples of the batch came before it, its time and its type.
Journal = list[tuple[int, int, int, bytes]]


class Sideband:
    def __init__(self, header: Header, machine: Machine, tasks: Tasks) -> None:
        self._header, self._machine, self._tasks = header, machine, tasks
        self._lost_in_ring = self._lost_samples = self.damaged = 0
        tasks.listed = lambda: header.build_ids
        self.waits = Waits(tasks)
        self._files_by_inode = FilesByInode(header, tasks.locator, tasks.origin.file)
        self.journal: Journal | None = None  # for whoever passes them on, and empties it

    @property
    def lost(self) -> int:
        """Newer releases of perf end a recording with totals that repeat the ring's losses."""
        counts = self._lost_in_ring, self._lost_samples
        return max(counts) if any(e.counts_own_losses for e in self._header.events) else sum(counts)

    def space(self, pid: int, time: int, abi: int, register_mask: int) -> AddressSpace:
        arch = self._machine.arch_of(self._tasks.processes[pid].mappings, abi, register_mask)
        return self._tasks.space(pid, arch, time)

    @cached_property
    def guest_space(self) -> AddressSpace:
        """For the code of a virtual machine, in which nothing is known to be mapped."""
        return AddressSpace(self._machine.arch_of((), 0, 0), (), self._tasks.module)

    def take_record(self, kind: int, record: bytes, time: int, batch: list[Sample]) -> None:
        try:
            if kind in (SWITCH, SWITCH_CPU_WIDE):  # which names the other thread first
                misc, tid = self._unpack("4xi" if kind == SWITCH else "12xi", record)
                batch += self.waits.switch(tid, misc, time)
                return
            self._take(kind, record, time)
            if self.journal is not None:
                self.journal.append((len(batch), time, kind, record))
        except struct.error:
            self.damaged += 1

    def _unpack(self, fields: str, record: bytes) -> tuple[int, ...]:
        """The record's `misc`, then the fields after its header."""
        return struct.unpack_from(f"{self._header.prefix}4xH2x{fields}", record)

    def _take(self, kind: int, record: bytes, time: int) -> None:
        if kind in (MMAP, MMAP2):
            self._map(kind, record, time)
        elif kind == COMM:
            misc, pid, tid = self._unpack("ii", record)
            self._tasks.comms[tid] = text(record, 16)
            if misc & _COMM_EXEC:
                self._tasks.exec(pid)
        elif kind == FORK:
            misc, pid, parent_pid, tid, parent_tid = self._unpack("4i", record)
            self._tasks.fork(pid, tid, parent_pid, parent_tid, inherit=not misc & _FORK_MADE_UP)
            self.waits.fork(tid)
        elif kind == EXIT:
            _, pid, tid = self._unpack("i4xi", record)
            self.waits.exit(tid)
            if pid == tid:
                self._tasks.exit(pid)
        elif kind == LOST:
            _, count = self._unpack("8xQ", record)
            self._lost_in_ring += count
        elif kind == LOST_SAMPLES:
            misc, count = self._unpack("Q", record)
            self._lost_samples += 0 if misc & _DROPPED_BY_FILTER else count
        elif kind == TEXT_POKE:  # the kernel's own are of its own code
            misc, size = self._unpack("10xH", record)
            if misc & _MODE_MASK == USER_MODE:
                self._machine.add_vdso(record[20 : 20 + size])

    def _map(self, kind: int, record: bytes, time: int) -> None:
        misc, pid, start, size, offset = self._unpack("i4xQQQ", record)
        executable, build_id, name_at = not misc & MMAP_DATA, None, 40
        if kind == MMAP2:
            _, length, protection = self._unpack("32xB23xI", record)
            # Before Linux 3.16 the protection was not recorded.
            executable, name_at = bool(protection & _PROT_EXEC) if protection else executable, 72
            if misc & MMAP_BUILD_ID:
                build_id = record[44:64][:length].hex() or None
        path = path_at(record, name_at).removesuffix(" (deleted)")
        mapping = Mapping(start, min(start + size, 2**64 - 1), offset, path, build_id)
        if mapping.end <= start or misc & _MODE_MASK in GUEST_MODES:
            return
        if misc & _MODE_MASK == KERNEL_MODE:
            self._machine.map_kernel(mapping)
            return
        if kind == MMAP2 and executable and not misc & MMAP_BUILD_ID:
            _, inode = self._unpack("40xQ", record)
            mapping = self._files_by_inode.identified(mapping, inode)
        # The records that perf makes up from /proc have no time.
        (self._tasks.map if time else self._tasks.map_earlier)(pid, mapping, executable)
