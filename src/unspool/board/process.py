"""A live process on a board. The agent stops each thread only while it copies its stack."""

import contextlib
import logging
import os
import struct
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from unspool import limits
from unspool.agent.protocol import Request
from unspool.binary.elf import ElfFile, text
from unspool.board.connection import Lost
from unspool.board.files import BoardFiles
from unspool.board.jit_files import JitFiles
from unspool.board.link import Link, Refused
from unspool.board.reading import read_file
from unspool.errors import FormatError, UnspoolError
from unspool.modules.locate import Locator
from unspool.modules.module import Inner
from unspool.modules.unsupported import arch_of_program
from unspool.sources.command_line import spaced
from unspool.sources.images import add_code
from unspool.sources.jit.finding import Origin, inner_tid_in
from unspool.sources.loader import AT_ENTRY, auxiliary_vector
from unspool.sources.maps import parse_maps, parse_regions
from unspool.sources.memory import PAGE, Copy, over_copies, paged
from unspool.sources.process import leader_in
from unspool.sources.running import Running
from unspool.sources.target import Target, Thread
from unspool.walk.snapshot import Read

log = logging.getLogger(__name__)

_CACHED_PAGES = 4096
_NAME, _REGISTERS, _STACK = slice(16, 32), slice(32, 544), slice(544, None)  # in a ThreadMessage


def _memory(link: Link, folder: str) -> Read:
    def read_page(start: int, size: int) -> bytes:
        with contextlib.suppress(OSError, struct.error):
            return read_file(link, f"{folder}/mem", size, start)
        return b""

    return paged(read_page, _CACHED_PAGES)


def _process_of(link: Link, tid: int) -> int:
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        if pid := leader_in(read_file(link, f"/proc/{tid}/status", PAGE)):
            return pid
    raise Refused("there is no such process; check the number with ps")


def _inner_tid(link: Link, pid: int, tid: int) -> int | None:
    with contextlib.suppress(OSError):
        return inner_tid_in(read_file(link, f"/proc/{pid}/task/{tid}/status", PAGE))
    return None


def _copied_threads(link: Link, pid: int) -> list[bytes]:
    bodies, size = list[bytes](), 0

    def take(body: bytes) -> None:
        nonlocal size
        bodies.append(body)
        limits.THREADS.check(len(bodies))
        limits.COPIED_STACKS.check(size := size + len(body))

    link.ask(Request.THREADS, struct.pack(link.arch.prefix + "I", pid), take)
    if not bodies:
        raise Refused("it has ended, or is the kernel's; name a running program")
    return bodies


def _add_threads(link: Link, target: Target, bodies: list[bytes]) -> Iterator[Copy]:
    arch = target.arch
    for body in bodies:
        stack_start, tid, size = link.unpack("QII", body)
        if size:
            saved = arch.words(body[_REGISTERS][:size])
            registers = dict(zip(arch.platform.core_registers, saved, strict=False))
        else:
            log.warning("thread %s is in uninterruptible sleep; most registers are unknown", tid)
            sp, pc = link.unpack("QQ", body[_REGISTERS])
            registers = {arch.abi.stack_pointer: sp, "pc": pc} if pc else {}
        target.threads.append(Thread(tid, registers, text(body[_NAME])))
        yield Copy(stack_start, body[_STACK])


def _open(link: Link, source: str, pid: int, files: BoardFiles, exe: Path | None) -> Target:
    bodies = _copied_threads(link, pid)
    # Once its first thread has ended, a process has its memory only through the others.
    folder = f"/proc/{link.unpack('8xI', bodies[0])[0]}"
    maps = os.fsdecode(read_file(link, f"{folder}/maps", limits.TRANSFER.most))
    header = ElfFile.from_bytes("its program", read_file(link, f"{folder}/exe", PAGE))
    arch = arch_of_program(header, source)
    target = Target(source, arch, [], _memory(link, folder), [], pid)
    target.origin = Origin(is_here=lambda: False, live=True, fetch=JitFiles(link, files).copies)
    target.running = Running(lambda: _memory(link, folder))
    add_code(target, parse_maps(maps))
    target.regions, target.inner_tid = partial(parse_regions, maps), partial(_inner_tid, link, pid)
    target.command = spaced(read_file(link, f"{folder}/cmdline", limits.MESSAGE.most))
    target.memory = over_copies(_add_threads(link, target, bodies), target.memory)

    entry = auxiliary_vector(read_file(link, f"{folder}/auxv", PAGE), arch).get(AT_ENTRY, 0)
    for mapping in target.mappings:
        image, path = target.images.get(mapping.start), Inner.of(mapping.path).container
        backing = image.backing if image else mapping
        is_program = mapping.start <= entry < mapping.end
        # The first two lead to the very file, though it has been deleted. One is for root alone.
        places = [f"{folder}/exe"] * is_program
        places += [f"{folder}/map_files/{backing.start:x}-{backing.end:x}", f"{folder}/root{path}"]
        files.places.setdefault(path, places)
        if exe and is_program:
            target.files[mapping.path] = [exe]
    return target


def open_process(link: Link, pid: int, locator: Locator, exe: Path | None) -> Target:
    """The locator fetches its files from then on."""
    source, files = f"process {pid} on {link.name}", BoardFiles(link)
    locator.use_board(files)
    try:
        return _open(link, source, _process_of(link, pid), files, exe)
    except FormatError as error:
        raise UnspoolError(source, str(error), "name a native Linux program") from error
    except Refused as refusal:
        raise refusal.error(source) from None
    except (Lost, OSError) as error:
        cause = f"it cannot be read ({getattr(error, 'strerror', None) or error})"
        raise UnspoolError(source, cause, "try again") from error
