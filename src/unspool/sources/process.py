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
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from unspool.arch import Arch
from unspool.arch.signals import signals_on
from unspool.binary.elf import ElfFile, text
from unspool.errors import FormatError, UnspoolError
from unspool.memo import Memo
from unspool.modules.locate import VDSO
from unspool.modules.module import Inner, is_file, is_memfd
from unspool.modules.unsupported import arch_of_program
from unspool.sources import libc
from unspool.sources.command_line import spaced
from unspool.sources.images import add_code
from unspool.sources.jit.finding import Origin, inner_tid_in
from unspool.sources.maps import parse_maps, parse_regions
from unspool.sources.memory import PAGE, Copy, over_copies
from unspool.sources.running import Retaken, Running
from unspool.sources.target import Target, Thread
from unspool.walk.mappings import Mapping
from unspool.walk.snapshot import Read

log = logging.getLogger(__name__)

_DETACH, _GETSIGINFO, _GETREGSET, _SEIZE, _INTERRUPT = 17, 0x4202, 0x4204, 0x4206, 0x4207
_NT_PRSTATUS, _EVENT_STOP = 1, 128
_PATIENCE_SECONDS = 1.0  # for a thread to stop
_SLEEPER_SECONDS = 0.1  # for one in uninterruptible sleep, which may never
_PF_EXITING, _PF_SIGNALED, _SIGKILL_PENDING = 0x4, 0x400, 1 << 8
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
    return parse_maps(os.fsdecode((folder / "maps").read_bytes()))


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
            return {arch.abi.stack_pointer: int(words[-2], 16), "pc": int(words[-1], 16)}
    return {}


def describe_process(folder: Path, source: str, pid: int, exe: Path | None = None) -> Target:
    """Everything but its threads."""
    arch = arch_of_program(ElfFile.open(folder / "exe"), source)
    target = Target(source, arch, [], process_memory(folder), [], pid, origin=Origin(live=True))
    maps = os.fsdecode((folder / "maps").read_bytes())
    add_code(target, parse_maps(maps))
    target.regions = partial(parse_regions, maps)
    # These links lead to the very files that are mapped, though deleted or in a container.
    program = str((folder / "exe").readlink()).removesuffix(" (deleted)")
    memfds = Memo[Path, dict[str, list[Path]]](_open_memfds)
    for mapping in target.mappings:
        path, image = mapping.path, target.images.get(mapping.start)
        if not (image or is_file(path)):
            continue
        backing = image.backing if image else mapping
        links = [folder / "map_files" / f"{backing.start:x}-{backing.end:x}"]  # only for root
        if path == program:
            links.insert(0, folder / "exe")
        named = [exe] if exe and path == program else []
        target.files[path] = [*named, *links]
        if is_memfd(path):
            target.files[path] = [*links, *memfds[folder].get(Inner.of(path).container, ())]
        if image and not named:
            image.links = links
    return target


def _open_memfds(folder: Path) -> dict[str, list[Path]]:
    """Those that the process has not closed, by name."""
    found: dict[str, list[Path]] = {}
    for link in folder.glob("fd/*"):
        with contextlib.suppress(OSError):
            if is_memfd(name := str(link.readlink())):
                found.setdefault(name.removesuffix(" (deleted)"), []).append(link)
    return found


def _stopped_registers(task: Path, arch: Arch) -> dict[str, int] | None:
    """Asks until the thread has stopped. To wait for it would take a child's status from us."""
    buffer, began = ctypes.create_string_buffer(PAGE), time.monotonic()
    vector = (ctypes.c_size_t * 2)(ctypes.addressof(buffer), PAGE)
    while True:
        waited = time.monotonic() - began
        with contextlib.suppress(ProcessLookupError):
            _ptrace(_GETREGSET, int(task.name), _NT_PRSTATUS, ctypes.addressof(vector))
            return dict(zip(arch.platform.core_registers, arch.words(buffer.raw), strict=False))
        if (state := _state(task)) in "ZX":
            raise ProcessLookupError
        if waited > (_SLEEPER_SECONDS if state == "D" else _PATIENCE_SECONDS):
            return None
        os.sched_yield()


def _release(tid: int, arch: Arch) -> None:
    """If a signal stopped the thread before we did, it must still be delivered."""
    info = (ctypes.c_int * 32)()
    with contextlib.suppress(OSError):
        _ptrace(_GETSIGINFO, tid, 0, ctypes.addressof(info))
        number, code = info[0], info[signals_on(arch).code_offset // 4]
        _ptrace(_DETACH, tid, 0, 0 if code >> 8 == _EVENT_STOP else number)


class _Stopped(NamedTuple):
    registers: dict[str, int]
    start: int
    stack: bytes


def _with_stack(registers: dict[str, int], target: Target, ends: list[int]) -> _Stopped:
    """`ends` are those of the mappings."""
    if (sp := registers.get(target.arch.abi.stack_pointer)) is None:
        return _Stopped(registers, 0, b"")
    start = sp - _RED_ZONE if target.memory(sp - _RED_ZONE, 1) else sp
    index = bisect_right(ends, sp)
    size = min([_COPIED, *(end - start for end in ends[index : index + 1])])
    return _Stopped(registers, start, target.memory(start, size))


def _stop_and_copy(
    task: Path, target: Target, ends: list[int], meanwhile: Callable[[], None] = lambda: None
) -> _Stopped | None:
    _ptrace(_SEIZE, tid := int(task.name))
    try:
        _ptrace(_INTERRUPT, tid)
        if not (registers := _stopped_registers(task, target.arch)):
            return None
        meanwhile()
        return _with_stack(registers, target, ends)
    finally:
        _release(tid, target.arch)


def _copy_thread(task: Path, target: Target, ends: list[int]) -> _Stopped:
    # A thread that has died or does not stop cannot be detached, but the kernel lets go of it
    # when its tracer ends. Were it kept, an exec would wait for us, and our next attach for that.
    # Nor can Ctrl-C reach a tracer that is not the main thread.
    with ThreadPoolExecutor(1) as tracer:
        copy = tracer.submit(_stop_and_copy, task, target, ends).result()
    if copy:
        return copy
    log.warning("thread %s is in uninterruptible sleep; most registers are unknown", task.name)
    return _with_stack(blocked_registers(task, target.arch), target, ends)


def _running(folder: Path, target: Target, ends: list[int], copies: list[Copy]) -> Running:
    """`target` must still read the live memory. `copies` end with those of its threads' stacks."""
    live, first = replace(target), len(copies) - len(target.threads)
    places = {thread.tid: first + n for n, thread in enumerate(target.threads)}

    def retake(tid: int, meanwhile: Callable[[], None]) -> Retaken | None:
        task = folder / "task" / str(tid)
        with contextlib.suppress(OSError), ThreadPoolExecutor(1) as tracer:
            if task.exists():  # else its tid may be another process's by now
                stopped = tracer.submit(_stop_and_copy, task, live, ends, meanwhile).result()
                if stopped and stopped.stack:
                    copies[places[tid]] = Copy(stopped.start, stopped.stack)
                    return Retaken(stopped.registers, over_copies(copies, live.memory))
        return None

    return Running(lambda: live.memory, retake)


def _is_ending(tasks: list[Path]) -> bool:
    """Whether their process is. When one thread exits it, the kernel kills the others."""
    lives = False
    for task in tasks:
        with contextlib.suppress(OSError, IndexError):
            fields = (task / "stat").read_bytes().rpartition(b")")[2].split()
            flags, pending = int(fields[6]), int(fields[28])
            if flags & _PF_SIGNALED or pending & _SIGKILL_PENDING:
                return True
            lives |= not flags & _PF_EXITING
    return not lives


def _copy_threads(folder: Path, target: Target) -> None:
    live, vdsos = target.memory, (m for m in target.mappings if m.path == VDSO)
    copies = [Copy(vdso.start, live(vdso.start, vdso.end - vdso.start)) for vdso in vdsos]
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
        copies.append(Copy(copy.start, copy.stack))
        target.threads.append(Thread(int(task.name), copy.registers, comm))

    if not target.threads:
        raise ProcessLookupError
    # After an exec the process lives on, but the memory that we opened has gone.
    has_memory = any(live(start, 1) for start, _ in copies)
    if len(target.threads) < len(tasks) and (not has_memory or _is_ending(tasks)):
        counts = len(target.threads), len(tasks)
        log.warning("%s ended as it was read; showing %d of its %d threads", target.source, *counts)
    target.running = _running(folder, target, ends, copies)
    target.memory = over_copies(copies, live)


def root_of(pid: int) -> list[Path]:
    """The process's own root, as a sysroot, while it lives."""
    with contextlib.suppress(OSError):
        for task in Path(f"/proc/{pid}/task").iterdir():  # the first may have ended
            if (root := Path("/proc", task.name, "root")).is_dir():
                return [root]
    return []


def _status(folder: Path) -> dict[str, str]:
    return dict(re.findall(r"^(\w+):\s*(.*)$", text((folder / "status").read_bytes()), re.M))


def leader_in(status: bytes) -> int | None:
    """The process that a thread belongs to, by the thread's /proc/TID/status."""
    found = re.search(rb"^Tgid:\s*(\d{1,9})", status, re.M)
    return int(found[1]) if found else None


def _inner_tid(pid: int, tid: int) -> int | None:
    with contextlib.suppress(OSError):
        return inner_tid_in(Path(f"/proc/{pid}/task/{tid}/status").read_bytes())
    return None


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
        target.command = spaced((folder / "cmdline").read_bytes())
        _copy_threads(folder, target)
        target.inner_tid = partial(_inner_tid, leader)
    except FormatError as error:
        raise UnspoolError(source, str(error), "name a native Linux program") from error
    except OSError as error:
        if isinstance(error, PermissionError) and not _has_ended(folder):
            raise UnspoolError(source, *_refusal(folder)) from error
        raise UnspoolError(source, "it ended as it was read", "try again") from error
    return target
