"""Linux minidumps, as Breakpad and Crashpad write them."""

import contextlib
import os
import re
import struct
from collections.abc import Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from unspool import limits
from unspool.arch import ARCHES, Arch
from unspool.arch.debugging import MULTIARCH
from unspool.arch.signals import signals_on
from unspool.binary.elf import text
from unspool.errors import FormatError
from unspool.modules.locate import VDSO, Locator, NotFound
from unspool.modules.module import Inner, is_generated, is_memfd
from unspool.modules.unsupported import refuse_variant
from unspool.sources.command_line import spaced
from unspool.sources.loader import code_mappings
from unspool.sources.maps import parse_maps, parse_regions, path_in_text
from unspool.sources.memory import PAGE, Piece, pieced
from unspool.sources.target import Delivery, Target, Thread
from unspool.stacks import Signal
from unspool.walk.mappings import Mapping, overlapping
from unspool.walk.snapshot import Read

_THREADS, _MODULES, _MEMORY, _EXCEPTION, _SYSTEM = 3, 4, 5, 6, 7
_MEMORY64, _MISC, _NAMES = 9, 15, 24
_PROC_STATUS, _PROC_CMDLINE, _PROC_MAPS = 0x47670004, 0x47670006, 0x47670009
_LINUX, _ANDROID = 0x8201, 0x8203
_ELF_BUILD_ID, _GUID = 0x4270454C, 0x53445352
_VDSO_NAMES = ("linux-gate.so", "linux-vdso", VDSO)
_FOLDERS = ("", "lib", "lib64", "lib32", *(f"lib/{name}" for name in MULTIARCH), "bin")


def _full_path(name: str, build_id: str | None, arch: Arch, locator: Locator) -> str:
    """Crashpad knows a library by its soname alone: it is looked for where loaders look."""
    if "/" not in name:
        paths = (
            str(PurePosixPath(top, folder, name)) for top in ("/", "/usr") for folder in _FOLDERS
        )
        present = [path for path in paths if any(locator.arches_of(path, None))]
        for path in present:
            with contextlib.suppress(NotFound):
                locator.find(path, build_id, arch)
                return path
        name = present[0] if present else name
    return f"/{name.lstrip('/')}"


class Minidump:
    """Raises FormatError or struct.error for one that is damaged."""

    def __init__(self, source: str, read: Read, size: int) -> None:
        self._source, self._read, self._size = source, read, size
        self._prefix = "<" if read(0, 4) == b"MDMP" else ">"
        count, directory = self._unpack("8xII", read(0, 16))
        limits.STREAMS.check(min(count, size // 12))
        self._streams = {
            kind: (at, length)
            for kind, length, at in self._rows("III", read(directory, 12 * count))
        }

    def _unpack(self, fields: str, data: bytes) -> tuple[Any, ...]:
        return struct.unpack_from(self._prefix + fields, data)

    def _rows(self, fields: str, data: bytes) -> Iterator[tuple[Any, ...]]:
        layout = struct.Struct(self._prefix + fields)
        return layout.iter_unpack(data[: len(data) - len(data) % layout.size])

    def _stream(self, kind: int) -> bytes:
        at, length = self._streams.get(kind, (0, 0))
        limits.STREAM_BYTES.check(min(length, self._size - at))
        return self._read(at, length)

    def _list(self, kind: int, fields: str, limit: limits.Limit) -> Iterator[tuple[Any, ...]]:
        """A count and its entries. Some writers pad the count to eight bytes."""
        size, data = struct.calcsize(self._prefix + fields), self._stream(kind)
        start = 8 if self._streams.get(kind, (0, 0))[1] % size == 8 else 4
        entries = data[start : start + size * self._unpack("I", data[:4].ljust(4, b"\0"))[0]]
        limit.check(len(entries) // size)
        return self._rows(fields, entries)

    def _string(self, at: int) -> str:
        length = int.from_bytes(self._read(at, 4), "little" if self._prefix == "<" else "big")
        encoding = "utf-16-le" if self._prefix == "<" else "utf-16-be"
        return (
            self._read(at + 4, min(length, 2 * PAGE)).decode(encoding, "replace").partition("\0")[0]
        )

    def target(self, locator: Locator, exe: Path | None) -> Target:
        processor, platform = self._unpack("H18xI", self._stream(_SYSTEM))
        if platform not in (_LINUX, _ANDROID):
            raise FormatError("it is a minidump, but not from Linux")
        fits = (a for a in ARCHES.values() if processor in a.platform.minidump.processors)
        if not (arch := next((a for a in fits if a.prefix == self._prefix), None)):
            raise FormatError("its architecture is not one that unspool knows")
        status = dict(re.findall(r"^(Name|Tgid):\t(.*)$", text(self._stream(_PROC_STATUS)), re.M))
        listed = list(self._list(_THREADS, "I20xQIIII", limits.THREADS))
        stacks = [Piece(address, size, at) for _, address, size, at, _, _ in listed]
        pieces = {*stacks, *self._memory()}
        memory = pieced(pieces, self._read)
        target = Target(self._source, arch, [], memory, [], self._pid(status), partial=True)
        target.written = self._unpack("20xI", self._read(0, 24))[0] or None
        target.command = spaced(self._stream(_PROC_CMDLINE))
        maps = os.fsdecode(self._stream(_PROC_MAPS))
        target.regions = partial(parse_regions, maps)
        comm = self._add_modules(target, maps, locator, exe)
        target.threads = list(self._threads(arch, listed, status.get("Name", comm)))
        if not target.threads:
            raise FormatError("it holds no thread, and may be cut off")
        ends = [*map(sum, self._streams.values()), *(p.offset + p.size for p in pieces)]
        target.is_cut_off = max(ends) > self._size or len(target.threads) < len(listed)
        return target

    def _pid(self, status: dict[str, str]) -> int | None:
        flags, pid = self._unpack("4xII", self._stream(_MISC).ljust(12, b"\0"))
        if flags & 1:
            return int(pid)
        return int(status["Tgid"]) if re.fullmatch(r"\d{1,10}", status.get("Tgid", "")) else None

    def _memory(self) -> Iterator[Piece]:
        yield from map(Piece._make, self._list(_MEMORY, "QII", limits.SEGMENTS))
        if data := self._stream(_MEMORY64):
            (at,) = self._unpack("8xQ", data)
            limits.SEGMENTS.check(len(data) // 16 - 1)
            for address, size in self._rows("QQ", data[16:]):
                yield Piece(address, size, at)
                at += size

    def _threads(
        self, arch: Arch, listed: list[tuple[Any, ...]], comm: str | None
    ) -> Iterator[Thread]:
        """The thread list has the crashing thread as it was in the handler, not at the crash."""
        contexts = {tid: at for tid, *_, at in listed}
        signals, deliveries = dict[int, Signal](), dict[int, Delivery]()
        if len(exception := self._stream(_EXCEPTION)) >= 168:
            tid, number, code, address, size, at = self._unpack("I4xIi8xQ128xII", exception)
            others = {other: place for other, place in contexts.items() if other != tid}
            contexts = {tid: at if size else contexts.get(tid, 0), **others}
            if 0 < number <= (among := signals_on(arch)).last:  # a dump on request has more
                # Older writers leave si_code out.
                signals[tid] = Signal.of(
                    number, code or 1, address & arch.address_mask, among=among
                )
                deliveries |= {tid: Delivery(code)} if code else {}
        names = {tid: self._string(at) for tid, at in self._list(_NAMES, "IQ", limits.THREADS)}
        _, offset, registers = arch.platform.minidump
        for tid, at in contexts.items():
            words = arch.words(self._read(at + offset, len(registers) * arch.word))
            if at and len(words) == len(registers):
                values = dict(zip(registers, words, strict=True))
                name = names.get(tid) or comm
                yield Thread(tid, values, name, signals.get(tid), deliveries.get(tid))

    def _build_id(self, at: int, size: int) -> str | None:
        record = self._read(at, min(size, 256))
        (kind,) = self._unpack("I", record.ljust(4, b"\0"))
        identifier = {_ELF_BUILD_ID: record[4:], _GUID: record[4:20]}.get(kind, b"")
        return identifier.hex() if any(identifier) else None

    def _add_modules(
        self, target: Target, maps: str, locator: Locator, exe: Path | None
    ) -> str | None:
        """Returns the name of the first, which is the program."""
        runs = dict(sorted(parse_maps(maps)))
        listed = list(runs)
        target.mappings += filter(runs.get, listed)
        program = None
        modules = self._list(_MODULES, "QI8xI52xII24x", limits.MODULES)
        for base, size, name, id_size, id_at in modules:
            path, build_id = path_in_text(self._string(name)), self._build_id(id_at, id_size)
            path = VDSO if path.startswith(_VDSO_NAMES) else path.removesuffix(" (deleted)")
            within = listed[overlapping(listed, base, base + size)]
            files = [m for m in within if is_memfd(m.path) or not is_generated(m.path)]
            code = [m for m in within if runs[m] and m.start >= base]
            # Code that was moved to anonymous memory is placed by the file's own segments.
            mapped = [m for m in code if m in files]
            if files:
                first = (mapped or files)[0]
                # A module that does not begin where its file does lies inside that, as in an APK.
                is_inner = files[0].start == base and files[0].path == first.path
                path = Inner(first.path, files[0].offset if is_inner else 0).path
            elif path != VDSO:
                path = _full_path(path, build_id, target.arch, locator)
            if not program:
                program, target.files[path] = path, [exe] if exe else []
                refuse_variant(self._source, locator.variant_of(path, build_id, target.files[path]))
            own = [m for m in mapped if m.path == mapped[0].path]
            target.mappings += [m._replace(path=path, build_id=build_id) for m in own]
            target.load_addresses |= dict.fromkeys([base, *(m.start for m in own)], base)
            if mapped and mapped == code:
                continue
            try:
                elf = locator.find(path, build_id, target.arch, target.files.get(path, ())).elf
                bias = base - (min((load.address for load in elf.loads), default=0) & -PAGE)
                target.mappings += code_mappings(elf, bias, path, build_id)
            except NotFound:
                target.mappings.append(Mapping(base, base + size, 0, path, build_id))
        target.program = program
        return program and program.rpartition("/")[2]
