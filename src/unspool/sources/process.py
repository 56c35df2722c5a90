"""A live process, through ptrace. Each thread is stopped only while its stack is copied."""

import contextlib
import ctypes
import logging
import os
import re
import sys
import time
import weakref
from bisect import bisect_right
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from unspool.arch import Arch
from unspool.binary.elf import ElfFile, text
from unspool.errors import FormatError, UnspoolError
from unspool.sources import libc
from unspool.sources.jit.finding import Origin
from unspool.sources.maps import parse_maps
from unspool.sources.memory import PAGE
from unspool.sources.target import Target, Thread, with_build_ids
from unspool.walk.mappings import Mapping
from unspool.walk.snapshot import Read

log = logging.getLogger(__name__)

_DETACH, _GETSIGINFO, _GETREGSET, _SEIZE, _INTERRUPT = 17, 0x4202, 0x4204, 0x4206, 0x4207
_NT_PRSTATUS, _EVENT_STOP = 1, 128
_PATIENCE_SECONDS = 1.0  # for a thread to stop
_SLEEPER_SECONDS = 0.1  # for one in uninterruptible sleep, which may never
_RED_ZONE = 512
_COPIED = 1 << 20  # of each stack. Frames further out than this are read as the thread runs.


def _ptrace(request: int, tid: int, address: int = 0, data: int = 0) -> None:
    libc.call("ptrace", request, tid, address, data)


def process_memory(folder: Path) -> Read:
    descriptor = os.open(folder / "mem", os.O_RDONLY)

    def read(address: int, size: int) -> bytes:
        try:
            return os.pread(descriptor, size, address)
        except (OSError, OverflowError):
            return b""

    weakref.finalize(read, os.close, descriptor)
    return read


def _maps(folder: Path) -> Iterator[tuple[Mapping, bool]]:
    return parse_maps(text((folder / "maps").read_bytes()))


def _state(task: Path) -> str:
    try:
        return _status(task).get("State", "X")[0]
    except (FileNotFoundError, ProcessLookupError):
        return "X"


def _has_ended(task: Path) -> bool:
    return _state(task) in "ZX"


def blocked_registers(task: Path, arch: Arch) -> dict[str, int]:
    """What the kernel tells of a blocked thread without stopping it: its sp and pc, or nothing."""
    with contextlib.suppress(OSError):
        if len(words := (task / "syscall").read_bytes().split()) >= 3:
            return {arch.stack_pointer: int(words[-2], 16), "pc": int(words[-1], 16)}
    return {}


def describe_process(folder: Path, source: str, pid: int, exe: Path | None = None) -> Target:
    """Everything but its threads."""
    if not (arch := ElfFile.open(folder / "exe").arch):
        raise FormatError("its architecture is not one that unspool knows")
    memory = process_memory(folder)
    mappings = with_build_ids(memory, _maps(folder))
    target = Target(source, arch, [], memory, mappings, pid, origin=Origin(live=True))
    # These links lead to the very files that are mapped, though deleted or in a container.
    program = str((folder / "exe").readlink()).removesuffix(" (deleted)")
    for start, end, _, path, _ in mappings:
        own = [*filter(None, [exe]), folder / "exe"] if path == program else []
        target.files[path] = [*own, folder / "map_files" / f"{start:x}-{end:x}"]
    return target


def _stopped_registers(task: Path, arch: Arch) -> dict[str, int] | None:
    """Asks until the thread has stopped. To wait for it would take a child's status from us."""
    buffer, began = ctypes.create_string_buffer(PAGE), time.monotonic()
    vector = (ctypes.c_size_t * 2)(ctypes.addressof(buffer), PAGE)
    while True:
        waited = time.monotonic() - began
        with contextlib.suppress(ProcessLookupError):
            _ptrace(_GETREGSET, int(task.name), _NT_PRSTATUS, ctypes.addressof(vector))
            return dict(zip(arch.core_registers, arch.words(buffer.raw), strict=False))
        if (state := _state(task)) in "ZX":
            raise ProcessLookupError
        if waited > (_SLEEPER_SECONDS if state == "D" else _PATIENCE_SECONDS):
            return None
        os.sched_yield()


def _release(tid: int) -> None:
    """If a signal stopped the thread before we did, it must still be delivered."""
    info = (ctypes.c_int * 32)()
    with contextlib.suppress(OSError):
        _ptrace(_GETSIGINFO, tid, 0, ctypes.addressof(info))
        _ptrace(_DETACH, tid, 0, 0 if info[2] >> 8 == _EVENT_STOP else info[0])


class _Copy(NamedTuple):
    registers: dict[str, int]
    start: int
    stack: bytes


def _with_stack(registers: dict[str, int], target: Target, ends: list[int]) -> _Copy:
    """`ends` are those of the mappings."""
    if (sp := registers.get(target.arch.stack_pointer)) is None:
        return _Copy(registers, 0, b"")
    start = sp - _RED_ZONE if target.memory(sp - _RED_ZONE, 1) else sp
    index = bisect_right(ends, sp)
    size = min([_COPIED, *(end - start for end in ends[index : index + 1])])
    return _Copy(registers, start, target.memory(start, size))


def _stop_and_copy(task: Path, target: Target, ends: list[int]) -> _Copy | None:
    _ptrace(_SEIZE, tid := int(task.name))
    try:
        _ptrace(_INTERRUPT, tid)
        registers = _stopped_registers(task, target.arch)
        return _with_stack(registers, target, ends) if registers else None
    finally:
        _release(tid)


def _copy_thread(task: Path, target: Target, ends: list[int]) -> _Copy:
    # A thread that has died or does not stop cannot be detached, but the kernel lets go of it
    # when its tracer ends. Were it kept, an exec would wait for us, and our next attach for that.
    # Nor can Ctrl-C reach a tracer that is not the main thread.
    with ThreadPoolExecutor(1) as tracer:
        copy = tracer.submit(_stop_and_copy, task, target, ends).result()
    if copy:
        return copy
    log.warning("thread %s is in uninterruptible sleep; most registers are unknown", task.name)
    return _with_stack(blocked_registers(task, target.arch), target, ends)


def _copy_threads(folder: Path, target: Target) -> None:
    copies, live = [], target.memory
    tasks = sorted((folder / "task").iterdir(), key=lambda task: int(task.name))
    ends = [mapping.end for mapping, _ in _maps(folder)]
    for task in tasks:
        try:
            comm = text((task / "comm").read_bytes()).removesuffix("\n")
            copy = _copy_thread(task, target, ends)
        except OSError as error:  # the kernel also refuses to trace a thread that is ending
            if isinstance(error, PermissionError) and not _has_ended(task):
                raise
            continue
        copies.append((copy.start, copy.stack))
        target.threads.append(Thread(int(task.name), copy.registers, comm))

    if not target.threads:
        raise ProcessLookupError
    copies.sort(key=itemgetter(0))

    def read(address: int, size: int) -> bytes:
        index = bisect_right(copies, address, key=itemgetter(0))
        start, data = copies[index - 1] if index else (address, b"")
        copied = data[address - start : address - start + size]
        return copied if len(copied) == size else live(address, size)

    target.memory = read


def root_of(pid: int) -> list[Path]:
    """The process's own root, as a sysroot, while it lives."""
    with contextlib.suppress(OSError):
        for task in Path(f"/proc/{pid}/task").iterdir():  # the first may have ended
            if (root := Path("/proc", task.name, "root")).is_dir():
                return [root]
    return []


def _status(folder: Path) -> dict[str, str]:
    return dict(re.findall(r"^(\w+):\s*(.*)$", text((folder / "status").read_bytes()), re.M))


def _refusal(folder: Path) -> tuple[str, str]:
    """Why the kernel does not let us trace it, and what to change."""
    status, scope = _status(folder), Path("/proc/sys/kernel/yama/ptrace_scope")
    if (tracer := status.get("TracerPid", "0")) != "0":
        return f"process {tracer} is tracing it already", "detach that, or ask it with --gdb"
    if os.geteuid() and set(status.get("Uid", "").split()) != {str(os.geteuid())}:
        return "it belongs to another user", "run unspool as that user or as root"
    if os.geteuid() and scope.exists() and (level := scope.read_text().strip()) != "0":
        advice = "run unspool as root, or `sudo sysctl kernel.yama.ptrace_scope=0`"
        return f"kernel.yama.ptrace_scope is {level}", advice
    return "ptrace is refused", "run as root; in a container, add the capability SYS_PTRACE"


def open_process(pid: int, exe: Path | None = None) -> Target:
    source, folder = f"process {pid}", Path(f"/proc/{pid}")
    if sys.platform != "linux" or not folder.exists():
        raise UnspoolError(source, "there is no such process", "check the number with ps")
    try:
        if (leader := int(_status(folder)["Tgid"])) == os.getpid():
            raise UnspoolError(source, "it is this one", "call unspool.backtrace()")
        # Once its first thread has ended, a process has its memory only through the others.
        living = (task for task in (folder, *folder.glob("task/*")) if "VmSize" in _status(task))
        if not (task := next(living, None)):
            raise UnspoolError(source, "it has ended, or is the kernel's", "name a running program")
        folder = Path("/proc", task.name)
        target = describe_process(folder, source, leader, exe)
        _copy_threads(folder, target)
    except FormatError as error:
        raise UnspoolError(source, str(error), "name a native Linux program") from error
    except OSError as error:
        if isinstance(error, PermissionError) and not _has_ended(folder):
            raise UnspoolError(source, *_refusal(folder)) from error
        raise UnspoolError(source, "it ended as it was read", "try again") from error
    return target
