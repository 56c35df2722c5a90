"""A pthread_mutex_t that some thread waits for, as glibc and musl lay it out."""

from typing import NamedTuple

from unspool.diagnosis.process import Process

WAITERS = 1 << 31  # in the futex word, beside a tid
_OWNER_DIED = 1 << 30
_TID, _LARGEST_TID = (1 << 30) - 1, 1 << 22
_CONTENDED = 2  # glibc's futex word, in a mutex of most kinds
_BELOW_CEILING = 0x7_FFFF  # the bits of that word which are no priority ceiling
_GLIBC_KINDS, _GLIBC_INHERITS = 0xFFF8_03F3, 0x20  # the bits that can be set, and one of them
_MUSL_TYPES, _MUSL_INHERITS, _MUSL_SHARED = 0x8F, 8, 0x80
_EBUSY = 16  # what musl has in the place of a tid, in a mutex of the default type


class Mutex(NamedTuple):
    address: int
    owner: int | None  # as the process's own threads know it
    inherits: bool = False  # its owner runs at the priority of those who wait


def mutex_around(process: Process, futex: int) -> Mutex | None:
    """`futex` is the address of the word that the kernel is asked to watch."""
    return _glibc_mutex(process, futex) or _musl_mutex(process, futex)


def _ints(process: Process, address: int, count: int) -> list[int]:
    data, order = process.held(address, 4 * count), process.arch.order
    return [int.from_bytes(data[at : at + 4], order) for at in range(0, 4 * count, 4)]


def _glibc_mutex(process: Process, futex: int) -> Mutex | None:
    """The futex word, a count for recursion, the owner, and then the users and the kind.

    In a robust or priority-inheriting mutex, the word has the owner too.
    """
    lock, _, owner, users, kind = _ints(process, futex, 5)
    if process.arch.word == 4:
        users, kind = kind, users
    if not 0 < owner < _LARGEST_TID or not 0 < users < _LARGEST_TID or kind & ~_GLIBC_KINDS:
        return None
    is_held = lock & _BELOW_CEILING == _CONTENDED or lock & _TID == owner
    return Mutex(futex, owner, bool(kind & _GLIBC_INHERITS)) if is_held else None


def _musl_mutex(process: Process, futex: int) -> Mutex | None:
    """The type, the futex word, and how many wait. The default type records no owner."""
    kind, lock, waiters = _ints(process, futex - 4, 3)
    owner = lock & _TID
    if kind & ~_MUSL_TYPES or not lock & WAITERS:
        return None
    if kind & ~_MUSL_SHARED and lock == WAITERS | _OWNER_DIED:
        return Mutex(futex - 4, None)
    if not 0 < owner < _LARGEST_TID:
        return None
    if kind & ~_MUSL_SHARED:
        return Mutex(futex - 4, owner, bool(kind & _MUSL_INHERITS))
    return Mutex(futex - 4, None) if owner == _EBUSY and waiters else None
