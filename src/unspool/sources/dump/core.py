"""ELF cores, as the kernel, gcore, qemu-user and unspool.h write them."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from unspool import limits
from unspool.arch import Arch
from unspool.arch.debugging import debugging_on
from unspool.arch.signals import read_siginfo, signals_on
from unspool.binary.elf import ET_CORE, PT_NOTE, ElfFile, notes, text
from unspool.errors import FormatError
from unspool.modules.locate import Locator
from unspool.modules.unsupported import arch_of_program, refuse_variant
from unspool.sources.command_line import from_stack, spaced
from unspool.sources.images import add_code
from unspool.sources.loader import (
    AT_ENTRY,
    AT_PHDR,
    Loader,
    auxiliary_vector,
    refuse_by_header,
    vdso_mappings,
)
from unspool.sources.maps import path_at
from unspool.sources.memory import PAGE, Piece, paged, pieced
from unspool.sources.target import Delivery, Region, Target, Thread
from unspool.stacks import Signal
from unspool.walk.mappings import Mapping

_PRSTATUS, _PRPSINFO, _AUXV, _SIGINFO, _FILE = 1, 3, 6, 0x53494749, 0x46494C45
_LISTED = 0x4C495354  # the note of unspool.h's own
_CACHED_PAGES = 256
_ARGUMENTS = 80  # bytes of the command line, with which the note about the process ends


def read_core(source: str, elf: ElfFile, locator: Locator, exe: Path | None) -> Target:
    if elf.type != ET_CORE:
        raise FormatError("it is an ELF file, but not a core")
    arch, listed = arch_of_program(elf, source), list(_notes(elf))
    limits.THREADS.check(sum(kind == _PRSTATUS for kind, _ in listed))
    first = dict(reversed(listed))
    # QEMU's header does not tell the ABI.
    refuse_variant(source, debugging_on(arch).other_abis.get(len(first.get(_PRSTATUS, b""))))
    pid, comm = _process(elf, first.get(_PRPSINFO, b""))
    threads = list(_threads(elf, arch, listed, comm))
    if not threads:
        raise FormatError("it holds no thread, and may be cut off")

    memory = pieced(
        (Piece(s.address, s.file_size, s.offset) for s in elf.loads), paged(elf.read, _CACHED_PAGES)
    )
    segments = {
        s.address: (
            Mapping(s.address, s.address + s.memory_size, s.address, "//anon"),
            s.executable,
        )
        for s in elf.loads
    }
    target = Target(source, arch, threads, memory, [], pid or threads[0].tid, partial=True)
    target.is_cut_off = any(s.file_size and s.offset + s.file_size > elf.size for s in elf.segments)
    auxv = auxiliary_vector(first.get(_AUXV, b""), arch)
    target.command = spaced(first.get(_PRPSINFO, b"")[-_ARGUMENTS:]) if pid else None
    if target.command and len(target.command.encode()) >= _ARGUMENTS - 2:  # so it may be cut
        target.command = from_stack(target, auxv) or f"{target.command}..."
    files = list(_files(elf, first.get(_FILE, b"")))
    target.regions = partial(_regions, elf, files)
    if _is_from_header(elf, first.get(_PRPSINFO, b"")):
        target.listed = [range(*ends) for ends in elf.rows("LL", first.get(_LISTED, b""))]
    if files:
        refuse_by_header(target, auxv)
        # gcore leaves out the segments of unchanged files, so we cannot know them as data.
        data = {segment.address for segment in elf.loads if not segment.executable}
        add_code(target, (segments | {m.start: (m, m.start not in data) for m in files}).values())
        target.mappings += vdso_mappings(target, auxv)
        target.program = _program(target, files, auxv)
        if exe:
            target.files[target.program] = [exe]
    else:
        target.mappings += [mapping for mapping, runs in segments.values() if runs]
        Loader(target, auxv, locator).add_files(exe)
    return target


def _regions(elf: ElfFile, files: list[Mapping]) -> Iterator[Region]:
    """gcore has no segment for the code and constants of a file."""
    paths, starts = {file.start: file.path for file in files}, {s.address for s in elf.loads}
    for s in elf.loads:
        end, path = s.address + s.memory_size, paths.get(s.address, "")
        yield Region(s.address, end, bool(s.flags), s.writable, s.executable, path)
    for file in files:
        if file.start not in starts:
            yield Region(file.start, file.end, True, False, True, file.path)


def _is_from_header(elf: ElfFile, prpsinfo: bytes) -> bool:
    """unspool.h tells no parent, group or session, and does not align its segments to pages."""
    return not any(prpsinfo[-108:-96]) and any(s.offset % PAGE for s in elf.loads)


def _program(target: Target, files: list[Mapping], auxv: dict[int, int]) -> str:
    """Its path, by its entry point, or else by its header."""
    for mappings, tag in (reversed(target.mappings), AT_ENTRY), (files, AT_PHDR):
        for mapping in mappings:
            if mapping.start <= auxv.get(tag, 0) < mapping.end and mapping.path != "//anon":
                return mapping.path
    return min(files).path


def _notes(elf: ElfFile) -> Iterator[tuple[int, bytes]]:
    places = [(s.offset, s.file_size) for s in elf.segments if s.type == PT_NOTE]
    limits.NOTE_BYTES.check(sum(min(size, max(elf.size - at, 0)) for at, size in places))
    found = (note for place in places for note in notes(elf.read(*place), elf.prefix))
    for count, (owner, kind, body) in enumerate(found, 1):
        limits.NOTES.check(count)
        if owner == ("UNSPOOL" if kind == _LISTED else "CORE"):
            yield kind, body


def _process(elf: ElfFile, prpsinfo: bytes) -> tuple[int | None, str | None]:
    """Read from the end, since the width of the user id before them varies."""
    if len(prpsinfo) < 112:
        return None, None
    pid, name = elf.layout("i12x16s").unpack_from(prpsinfo, len(prpsinfo) - 112)
    return pid, text(name) or None


def _threads(
    elf: ElfFile, arch: Arch, listed: list[tuple[int, bytes]], comm: str | None
) -> Iterator[Thread]:
    """The one that took the signal comes first.

    The kernel writes it first and repeats the signal in the others; QEMU 11 does neither.
    """
    status = elf.layout(f"12xh2xLLi12x8L{len(arch.platform.core_registers)}L")
    infos = (read_siginfo(body, arch) for kind, body in listed if kind == _SIGINFO)
    info, signals = next(filter(None, infos), None), signals_on(arch)
    none = signals.number("SIGSTOP")  # how gcore finds a process that has not crashed
    bodies = (body for kind, body in listed if kind == _PRSTATUS and len(body) >= status.size)
    for index, body in enumerate(sorted(bodies, key=lambda body: not status.unpack_from(body)[0])):
        number, _, _, tid, *words = status.unpack_from(body)
        signal = delivery = None
        if not index and number > 0 and number != none:
            signal = Signal.of(number, among=signals)
            if info and info.number == number:
                signal = Signal.of(number, info.code, info.address, among=signals)
                delivery = Delivery.of(info)
        registers = dict(zip(arch.platform.core_registers, words[8:], strict=True))
        yield Thread(tid, registers, comm, signal, delivery)


def _files(elf: ElfFile, note: bytes) -> Iterator[Mapping]:
    if len(note) < 2 * elf.word:
        return
    count, page = elf.layout("LL").unpack_from(note)
    if (names_at := (2 + 3 * count) * elf.word) > len(note):
        return
    limits.SEGMENTS.check(count)
    places = elf.rows("LLL", note[2 * elf.word : names_at])
    names = note[names_at:].split(b"\0", count)
    for (start, end, pages), name in zip(places, names, strict=False):
        yield Mapping(start, end, pages * page, path_at(name).removesuffix(" (deleted)"))
