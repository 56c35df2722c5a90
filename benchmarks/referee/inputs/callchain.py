"""The user call chain that Linux would give `perf record -g` for a snapshot.

Each walker has the faults of the kernel's: it follows the frame-pointer register whatever that
holds, and on PowerPC and RISC-V it reports the link register even when that is stale.
"""

from collections.abc import Callable, Iterator
from itertools import islice

from ..arches import Arch
from ..corpus import Snapshot

_MAX_STACK = 127  # the default of kernel.perf_event_max_stack


class _Thread:
    def __init__(self, arch: Arch, snapshot: Snapshot) -> None:
        self.arch, self.registers, self._memory = arch, snapshot.registers, snapshot.memory

    def words(self, address: int, count: int) -> list[int] | None:
        """None where the kernel's read would fault, or the snapshot lacks the page."""
        size, order = self.arch.word, self.arch.order
        for start, data in self._memory.items():
            if start <= address <= start + len(data) - count * size:
                places = range(address - start, address - start + count * size, size)
                return [int.from_bytes(data[at : at + size], order) for at in places]
        return None


def _x86(thread: _Thread) -> Iterator[int]:
    fp = thread.registers["bp"]
    while record := thread.words(fp, 2):
        fp, caller = record
        yield caller


def _arm(thread: _Thread) -> Iterator[int]:
    """Knows only the APCS frame: fp, sp and lr just below r11, in Thumb code too."""
    fp = thread.registers["r11"]
    while fp % 4 == 0 and (record := thread.words(fp - 12, 3)):
        outer, _, caller = record
        yield caller
        if outer <= fp:
            return
        fp = outer


def _aarch64(thread: _Thread) -> Iterator[int]:
    fp = thread.registers["x29"]
    while fp % 8 == 0 and (record := thread.words(fp, 2)):
        outer, caller = record
        yield caller & thread.arch.code_mask
        if outer <= fp:
            return
        fp = outer


def _ppc(thread: _Thread) -> Iterator[int]:
    """The link register, then the save slot of each frame on the back chain but the first."""
    slot = 1 if thread.arch.word == 4 else 2
    sp, first = thread.registers["r1"], True
    while sp % thread.arch.word == 0 and (record := thread.words(sp, slot + 1)):
        yield thread.registers["lr"] if first else record[slot]
        sp, first = record[0], False


def _riscv(thread: _Thread) -> Iterator[int]:
    """ra stands in for the return address of the first frame record."""
    fp, link = thread.registers["x8"], thread.registers["x1"]
    while record := thread.words(fp - 2 * thread.arch.word, 2):
        fp, saved = record
        if not (caller := link or saved):
            return
        yield caller
        if fp % 4:
            return
        link = 0


def _mips(thread: _Thread) -> Iterator[int]:
    """The kernel has no walker for user stacks."""
    return iter(())


_WALKERS: dict[str, Callable[[_Thread], Iterator[int]]] = {
    "x86": _x86,
    "arm": _arm,
    "aarch64": _aarch64,
    "ppc": _ppc,
    "riscv": _riscv,
    "mips": _mips,
}


def kernel_chain(arch: Arch, snapshot: Snapshot) -> list[int]:
    callers = _WALKERS[arch.family](_Thread(arch, snapshot))
    return [snapshot.registers["pc"], *islice(callers, _MAX_STACK - 1)]
