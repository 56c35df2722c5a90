"""Writes an archive. docs/binaries.md describes its format."""

import io
import json
import logging
import re
import tarfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import BinaryIO, NamedTuple

from unspool.binary.elf import ElfFile
from unspool.binary.image import Binary
from unspool.binary.jit import JitFile
from unspool.modules.archive import MANIFEST, VERSION, Entry
from unspool.symbolize.companions import companions
from unspool.walk.snapshot import Read

log = logging.getLogger(__name__)

_CHUNK = 1 << 20
_LONGEST_NAME = 80  # with its folder, it fits tar's own header


class Contents(NamedTuple):
    size: int
    read: Read
    modified: int = 0


def _of_bytes(data: bytes) -> Contents:
    return Contents(len(data), lambda at, size: data[at : at + size])


def of_file(file: BinaryIO) -> Contents:
    def read(at: int, size: int) -> bytes:
        file.seek(at)
        return file.read(size)

    return Contents(file.seek(0, io.SEEK_END), read)


class ArchiveWriter:
    def __init__(self, inputs: Sequence[tuple[str, Contents]], holds_dump: bool) -> None:
        self._members: dict[str, Contents] = {}
        self._by_file: dict[ElfFile, str] = {}
        self.entries: list[Entry] = []
        self.jit: dict[str, str] = {}
        self.kallsyms: str | None = None
        self._kind = "dump" if holds_dump else "recording"
        self._inputs = [self._add("input", name, contents) for name, contents in inputs]

    def _add(self, folder: str, path: str, contents: Contents) -> str:
        name = re.sub(r"[^\w.+@-]|^\.+$", "_", PurePosixPath(path).name, flags=re.ASCII)
        member = f"{folder}/{name[-_LONGEST_NAME:]}"
        self._members[member] = contents
        return member

    def _add_elf(self, folder: str, path: str, elf: ElfFile) -> str:
        return self._add(folder, path, Contents(elf.size, elf.read, elf.modified_ns // 10**9))

    def _add_with_dwarf(self, binary: Binary, elf: ElfFile, path: str) -> str:
        """Each has a folder, for the other parts of its DWARF."""
        if elf not in self._by_file:
            folder = f"files/{len(self._by_file)}"
            member = self._by_file[elf] = self._add_elf(folder, path, elf)
            for name, other in companions(binary).items() if elf is binary.debug else ():
                self._add_elf(folder, member + name if name == ".dwp" else name, other)
        return self._by_file[elf]

    def add_binaries(self, found: Mapping[tuple[str, str | None, str], Binary]) -> None:
        """`found` is a Locator's."""
        for (path, build_id, _), binary in found.items():
            file, debug = self._add_with_dwarf(binary, binary.elf, path), None
            if binary.debug is not binary.elf:
                debug = self._add_with_dwarf(binary, binary.debug, f"{path}.debug")
            self.entries.append(Entry(path, build_id, file, debug))

    def add_jit_files(self, files: Iterable[JitFile]) -> None:
        for file in files:
            if file.name not in self.jit:
                contents = Contents(file.status.st_size, file.read)
                self.jit[file.name] = self._add(f"jit/{len(self.jit)}", file.name, contents)

    def add_kallsyms(self, path: Path) -> None:
        try:
            self.kallsyms = self._add("kernel", "kallsyms", _of_bytes(path.read_bytes()))
        except OSError as error:
            log.warning("%s: %s; the archive has no kernel names", path, error.strerror)

    def write(self, write: Callable[[bytes], object]) -> int:
        """Returns the number of bytes."""
        manifest = {
            "version": VERSION,
            "kind": self._kind,
            "inputs": self._inputs,
            "binaries": [entry._asdict() for entry in self.entries],
            "jit": self.jit,
            "kallsyms": self.kallsyms,
        }
        text, total = json.dumps(manifest, indent=1) + "\n", 0
        for name, (size, read, modified) in {
            MANIFEST: _of_bytes(text.encode()),
            **self._members,
        }.items():
            info = tarfile.TarInfo(name)
            info.size, info.mtime = size, modified
            write(info.tobuf(tarfile.GNU_FORMAT))
            for at in range(0, size, _CHUNK):
                count = min(_CHUNK, size - at)
                if len(data := read(at, count)) < count:
                    raise OSError(0, f"{name} shrank as it was copied")
                write(data)
            write(bytes(-size % tarfile.BLOCKSIZE))
            total += tarfile.BLOCKSIZE + size + -size % tarfile.BLOCKSIZE
        write(bytes(2 * tarfile.BLOCKSIZE))
        return total + 2 * tarfile.BLOCKSIZE
