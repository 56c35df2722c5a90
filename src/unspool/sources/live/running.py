"""Records for what was there before the recording began: the kernel, and running processes."""

import contextlib
import os
import re
import struct
from collections.abc import Iterator
from pathlib import Path

from unspool.arch import Arch
from unspool.binary.elf import ElfFile
from unspool.errors import FormatError
from unspool.sources.live.plan import ID_FIELDS, PREFIX
from unspool.sources.live.sampler import threads_of
from unspool.sources.perf.encoding import SAMPLE, USER_MODE, Encoder, framed
from unspool.sources.perf.events import Event
from unspool.sources.perf.machine import KERNEL
from unspool.sources.process import blocked_registers, process_memory
from unspool.walk.mappings import Mapping

ENCODER = Encoder(PREFIX, ID_FIELDS)
_MAPPING = re.compile(r"^(\w+)-(\w+) ..(.). (\w+) \S+ (\d+) *(.*)$", re.M)
_MODULE = re.compile(r"^(\S+) (\d+) .* 0x([0-9a-f]+)", re.M)
_UNKNOWN = 2**64 - 1


def _text(path: str) -> str:
    """Nothing, if it has gone or may not be read."""
    try:
        return os.fsdecode(Path(path).read_bytes())
    except OSError:
        return ""


def _kernel_start() -> tuple[str, int] | None:
    with contextlib.suppress(OSError), Path("/proc/kallsyms").open(encoding="latin-1") as symbols:
        for line in symbols:
            if line.endswith((" _text\n", " _stext\n")):
                address, _, name = line.split()
                return (name, int(address, 16)) if int(address, 16) else None
    return None


def kernel_records() -> Iterator[bytes]:
    if not (anchor := _kernel_start()):
        return
    symbol, start = anchor
    modules = [
        Mapping(int(address, 16), int(address, 16) + int(size), 0, f"[{name}]")
        for name, size, address in _MODULE.findall(_text("/proc/modules"))
    ]
    end = min((module.start for module in modules if module.start > start), default=2**64 - 1)
    for mapping in (Mapping(start, end, start, KERNEL + symbol), *modules):
        yield ENCODER.mapping(-1, mapping)


def all_processes() -> list[int]:
    return [int(folder.name) for folder in Path("/proc").glob("[0-9]*")]


def process_records(pid: int, with_all_data: bool) -> Iterator[bytes]:
    """The data of files always comes too: it tells whose code was moved to anonymous memory."""
    maps = ""
    for tid in threads_of(pid):
        if name := _text(f"/proc/{pid}/task/{tid}/comm").removesuffix("\n"):
            yield ENCODER.comm(pid, tid, os.fsencode(name))
        maps = maps or _text(f"/proc/{pid}/task/{tid}/maps")  # the first may have ended
    for start, end, execute, offset, inode, path in _MAPPING.findall(maps):
        mapping = Mapping(int(start, 16), int(end, 16), int(offset, 16), path or "//anon")
        # [vsyscall] is the kernel's, and would make a process seem 64-bit.
        if path != "[vsyscall]" and (execute == "x" or with_all_data or inode != "0"):
            yield ENCODER.mapping(pid, mapping, inode=int(inode), code=execute == "x")


def _registers(arch: Arch, mask: int, known: dict[str, int]) -> list[int]:
    bits = (bit for bit in range(64) if mask >> bit & 1)
    return [known.get(arch.platform.perf_numbers.get(bit, ""), _UNKNOWN) for bit in bits]


def blocked_samples(pid: int, event: Event, time: int) -> Iterator[bytes]:
    """A sample of each thread that is blocked already, which may never switch while we watch."""
    for tid in threads_of(pid):
        task, size = Path(f"/proc/{pid}/task/{tid}"), min(event.stack_size, 64_000)
        try:
            arch, memory = ElfFile.open(task / "exe").arch, process_memory(task)
        except (OSError, FormatError):
            continue
        if arch and size and (known := blocked_registers(task, arch)):
            stack = memory(known[arch.abi.stack_pointer], size)
            values = _registers(arch, event.register_mask, known)
            head = event.ids[0], known["pc"], pid, tid, time, 0, 0, arch.word // 4
            layout = f"{PREFIX}QQiiQQQQ{len(values)}QQ{size}sQ"
            body = struct.pack(layout, *head, *values, size, stack, len(stack))
            yield framed(PREFIX, SAMPLE, body, USER_MODE)
