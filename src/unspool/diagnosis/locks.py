"""The pthread mutex that each thread is blocked on, and who holds it.

Such a thread is in the system call futex, whose first argument points into the mutex.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from unspool.diagnosis.mutexes import WAITERS, Mutex, mutex_around
from unspool.diagnosis.process import Process
from unspool.sources.target import Thread
from unspool.stacks import Stack, Wait

_WAITING = 0, 9, 6, 13  # FUTEX_WAIT, FUTEX_WAIT_BITSET, FUTEX_LOCK_PI and FUTEX_LOCK_PI2
_OPERATION = 0xFFFF_FE7F  # without the flags that say it is private, and which clock it uses
_LARGEST_ERROR = 4095
_NEAR_TIDS = 64
_DEPTH = 8  # frames from the system call to pthread_mutex_lock, with inline ones
_SEARCHED, _LARGEST_REGION = 1 << 26, 1 << 22  # bytes


class Locks:
    def __init__(self, process: Process) -> None:
        self._process = process

    def awaited_by(self, thread: Thread, stack: Stack) -> Wait | None:
        if not self._is_in_futex(thread):
            return None
        names = [frame.function or "" for frame in stack.frames[:_DEPTH]]
        is_locking = any("mutex_" in name and "lock" in name for name in names)
        mutex = self._given(thread)
        if not mutex and (is_locking or not any(names[:3])):
            mutex = self._refused(thread, is_locking)
        if not mutex or not (is_locking or self._may_be_thread(mutex.owner)):
            return None
        owner = mutex.owner and self._process.tids_by_inner.get(mutex.owner, mutex.owner)
        return Wait(mutex.address, self._name(mutex.address), owner)

    def _may_be_thread(self, owner: int | None) -> bool:
        """Other futexes can look like a mutex. Where no name says that it is one, its owner must.

        One that has ended had a tid among or just after the others.
        """
        if not owner or owner in (tids := self._process.tids_by_inner):
            return True
        return min(tids, default=owner) < owner < max(tids) + _NEAR_TIDS

    def _is_in_futex(self, thread: Thread) -> bool:
        """As far as its arguments tell. Some architectures do not keep the number of the call."""
        process, registers = self._process, thread.registers
        operation = registers.get(process.arch.platform.system_calls.second_argument, -1)
        is_waiting = operation & _OPERATION in _WAITING and "pc" in registers
        return is_waiting and process.may_be_in_system_call(registers["pc"])

    def _given(self, thread: Thread) -> Mutex | None:
        """Before Linux 6.6, RISC-V has an error in the argument's place, but often a copy too."""
        process, highest = self._process, self._process.arch.address_mask
        given = map(thread.registers.get, process.arch.platform.system_calls.first_argument)
        values = [value & highest for value in given if value is not None]
        if all(value > highest - _LARGEST_ERROR for value in values):
            values = list(thread.registers.values())
        futexes = (value for value in values if value > _LARGEST_ERROR and not value % 4)
        return next(filter(None, (mutex_around(process, futex) for futex in futexes)), None)

    @cached_property
    def _inheriting(self) -> dict[int | None, Mutex]:
        """The priority-inheriting mutexes that threads wait for, by their tids."""
        threads = filter(self._is_in_futex, self._process.target.threads)
        return {t.tid: mutex for t in threads if (mutex := self._given(t)) and mutex.inherits}

    def _refused(self, thread: Thread, is_locking: bool) -> Mutex | None:
        """The kernel refuses the wait that would close a cycle of priority-inheriting mutexes.

        The C library then sleeps for good on another word, and no longer knows the mutex. But the
        kernel has marked it as waited for, and its owner waits for this thread. One that no other
        thread waits for must be it. Any other counts only if this thread is known to be locking.
        """
        tids = self._process.tids_by_inner
        waiting_for = defaultdict[int | None, list[int | None]](list)
        for tid, mutex in self._inheriting.items():
            waiting_for[tids.get(mutex.owner or 0)].append(tid)
        behind = waiting_for.pop(thread.tid, [])
        for tid in behind:
            behind += waiting_for.pop(tid, [])
        owners = [inner for inner, tid in tids.items() if tid in behind]
        marked = set(self._marked(owners) if owners else ())
        found = marked - set(self._inheriting.values()) or (marked if is_locking else set())
        return found.pop() if len(found) == 1 else None

    def _marked(self, owners: list[int]) -> Iterator[Mutex]:
        process, room = self._process, _SEARCHED
        words = [(owner | WAITERS).to_bytes(4, process.arch.order) for owner in owners]
        # Not joined, since a small core has the bytes at the start of each piece.
        for region in (region for region in process.target.regions() if region.writable):
            data = process.held(region.start, min(region.end - region.start, _LARGEST_REGION, room))
            room -= len(data)
            for found in re.finditer(b"|".join(map(re.escape, words)), data):
                mutex = mutex_around(process, region.start + found.start())
                if mutex and mutex.inherits:
                    yield mutex

    def _name(self, address: int) -> str | None:
        """Such as `accounts`, or `journal+0x20` within a struct or an array."""
        image = self._process.image_at(address)
        if not image or not (variable := image.binary.variables.at(address - image.bias)):
            return None
        from unspool.symbolize.demangle import function_name

        offset = address - image.bias - variable.address
        return function_name(variable.name) + f"+{offset:#x}" * bool(offset)
