"""The pthread mutex that a thread is blocked on, and who holds it.

Such a thread is in the system call futex, whose first argument points into the mutex.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from unspool.diagnosis.process import Process
from unspool.sources.target import Thread
from unspool.stacks import Stack, Wait

_WAITS = 0, 9  # FUTEX_WAIT and FUTEX_WAIT_BITSET
_INHERITING = 6, 13  # FUTEX_LOCK_PI and FUTEX_LOCK_PI2
_FLAGS = 0x180  # of the operation: it is private, and its clock
_CONTENDED, _WAITERS, _TID = 2, 1 << 31, (1 << 30) - 1  # in the futex word
_EBUSY = 16  # what musl has in the place of a tid, in a mutex of the default type
_GLIBC_KINDS, _MUSL_TYPES = 0xFFF8_03F3, 0x8F  # the bits that can be set
_LARGEST_TID, _LARGEST_ERROR = 1 << 22, 4095
_DEPTH = 8  # frames from the system call to pthread_mutex_lock, with inline ones


class _Mutex(NamedTuple):
    address: int
    owner: int | None  # as the process's own threads know it


class Locks:
    def __init__(self, process: Process) -> None:
        self._process = process

    def awaited_by(self, thread: Thread, stack: Stack) -> Wait | None:
        process = self._process
        operation = thread.registers.get(process.arch.platform.system_calls.second_argument, -1)
        if operation & 0xFFFF_FFFF & ~_FLAGS not in (*_WAITS, *_INHERITING) or not stack.frames:
            return None
        if not process.may_be_in_system_call(stack.frames[0].address):
            return None
        names = [frame.function or "" for frame in stack.frames[:_DEPTH]]
        is_locking = any("mutex_" in name and "lock" in name for name in names)
        for futex in self._futexes(thread):
            mutex = self._glibc_mutex(futex) or self._musl_mutex(futex)
            # Other futexes can look alike, so where no name says that it is one, its owner must.
            if mutex and (is_locking or not mutex.owner or mutex.owner in self._tids):
                owner = mutex.owner and self._tids.get(mutex.owner, mutex.owner)
                return Wait(mutex.address, self._name(mutex.address), owner)
        return None

    @cached_property
    def _tids(self) -> dict[int, int]:
        target = self._process.target
        return {target.inner_tid(t.tid) or t.tid: t.tid for t in target.threads if t.tid}

    def _futexes(self, thread: Thread) -> Iterator[int]:
        """Before Linux 6.6, RISC-V has an error in its place. The caller then still has a copy."""
        arch = self._process.arch
        given = (thread.registers.get(name) for name in arch.platform.system_calls.first_argument)
        values = [value & arch.address_mask for value in given if value is not None]
        if all(value > arch.address_mask - _LARGEST_ERROR for value in values):
            values = list(thread.registers.values())
        return (value for value in values if value > _LARGEST_ERROR and not value % 4)

    def _ints(self, address: int, count: int) -> list[int]:
        data, order = self._process.held(address, 4 * count), self._process.arch.order
        return [int.from_bytes(data[at : at + 4], order) for at in range(0, 4 * count, 4)]

    def _glibc_mutex(self, futex: int) -> _Mutex | None:
        """The futex word, a count for recursion, the owner, and then the users and the kind.

        The word is 2 once a thread waits. In a robust or priority-inheriting mutex it is the tid.
        """
        lock, _, owner, users, kind = self._ints(futex, 5)
        if self._process.arch.word == 4:
            users, kind = kind, users
        if not 0 < owner < _LARGEST_TID or not 0 < users < _LARGEST_TID or kind & ~_GLIBC_KINDS:
            return None
        is_contended = lock & 0x7_FFFF == _CONTENDED  # above those bits lies a priority ceiling
        return _Mutex(futex, owner) if is_contended or lock & _TID == owner else None

    def _musl_mutex(self, futex: int) -> _Mutex | None:
        """The type, the futex word, and how many wait. The default type records no owner."""
        kind, lock, waiters = self._ints(futex - 4, 3)
        owner = lock & _TID
        if kind & ~_MUSL_TYPES or not lock & _WAITERS or not 0 < owner < _LARGEST_TID:
            return None
        if kind & 15:
            return _Mutex(futex - 4, owner)
        return _Mutex(futex - 4, None) if owner == _EBUSY and waiters else None

    def _name(self, address: int) -> str | None:
        """Such as `accounts`, or `journal+0x20` within a struct or an array."""
        image = self._process.image_at(address)
        if not image or not (variable := image.binary.variables.at(address - image.bias)):
            return None
        from unspool.symbolize.demangle import function_name

        offset = address - image.bias - variable.address
        return function_name(variable.name) + f"+{offset:#x}" * bool(offset)
