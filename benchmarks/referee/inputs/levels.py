"""Information levels: the same binaries with less and less for an unwinder to read."""

import hashlib
import os
from pathlib import Path
from typing import NamedTuple

from ..corpus import Case
from ..elf import EM_ARM, SHT_NOBITS, Elf
from ..errors import RefereeError

LEVELS = ("full", "notables", "bare")

_TABLES = (
    ".eh_frame", ".debug_", ".zdebug_", ".ARM.exidx", ".ARM.extab", ".sframe", ".pdr", ".mdebug",
)  # fmt: skip
_SYMBOLS = (".symtab", ".strtab")
_TABLE_SEGMENTS = (0x6474E550, 0x6474E554)  # PT_GNU_EH_FRAME, PT_GNU_SFRAME
_PT_ARM_EXIDX = 0x70000001


class Binary(NamedTuple):
    data: bytes
    wiped: list[range]  # file ranges that the level zeroed


def _with_new_build_id(elf: Elf, level: str) -> bytearray:
    """Keeps the host's own libraries, its debug files and caches from matching by build ID."""
    data = bytearray(elf.data)
    for note in elf.sections:
        if note.name == ".note.gnu.build-id":
            place = slice(note.offset + 16, note.offset + note.size)
            data[place] = hashlib.shake_128(data[place] + level.encode()).digest(note.size - 16)
    return data


def degrade(data: bytes, level: str) -> Binary:
    """Zeroes contents and headers in place, so no address, offset or index moves."""
    elf = Elf(data)
    patched = _with_new_build_id(elf, level)
    if level == "full":
        return Binary(bytes(patched), [])
    doomed = _TABLES + (_SYMBOLS if level == "bare" else ())
    segments = _TABLE_SEGMENTS + ((_PT_ARM_EXIDX,) if elf.machine == EM_ARM else ())
    wiped = [segment.header for segment in elf.segments if segment.type in segments]
    gone = {n for n, section in enumerate(elf.sections) if section.name.startswith(doomed)}
    for n, section in enumerate(elf.sections):
        # A static program's .rela.plt names .symtab, and readers reject a dangling link.
        if n not in gone and section.link in gone:
            wiped.append(elf.link_field(section))
        if n in gone:
            wiped.append(section.header)
            if section.type != SHT_NOBITS:
                wiped.append(range(section.offset, section.offset + section.size))
    for span in wiped:
        patched[span.start : span.stop] = bytes(len(span))
    return Binary(bytes(patched), wiped)


def write_sysroot(cases: list[Case], level: str, sysroot: Path) -> dict[str, Binary]:
    """Writes the binaries of one architecture's cases; returns them by guest path."""
    binaries: dict[str, Binary] = {}
    digests: dict[str, str] = {}
    for case in cases:
        for path, digest, _ in case.modules:
            if digests.setdefault(path, digest) != digest:
                raise RefereeError(f"{case.name} ran with another {path}: use record --force")
            if path not in binaries:
                binaries[path] = degrade(case.corpus.file(digest), level)
    for path, binary in binaries.items():
        target = sysroot / path[1:]
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(binary.data)
        target.chmod(0o755)
        os.utime(target, (0, 0))  # so that a cache knows the file again by its contents
    return binaries
