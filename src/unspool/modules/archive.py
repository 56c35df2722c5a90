"""Reads the tar file that `unspool archive` writes. docs/binaries.md describes its format.

Nothing in it is trusted. Only plain files are seen, the recording is read where it lies, and a
file that is asked for is copied once, into a private folder that we name.
"""

import io
import json
import os
import shutil
import tarfile
import tempfile
import weakref
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

from unspool import limits
from unspool.errors import UnspoolError

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

MANIFEST, VERSION = "unspool-archive.json", 1
_BLOCK = 512
_ADVICE = "give a whole file that `unspool archive` wrote"


class Entry(NamedTuple):
    """A program or library, by the path and build-id that were recorded."""

    path: str
    build_id: str | None
    file: str
    debug: str | None


class _Member(NamedTuple):
    offset: int
    size: int
    modified: int


class _Window(io.RawIOBase):
    def __init__(self, archive: "Archive", member: _Member) -> None:
        self._archive, self._member, self._at = archive, member, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = max((0, self._at, self._member.size)[whence] + offset, 0)
        return self._at

    def readinto(self, buffer: "WriteableBuffer") -> int:
        if (left := self._member.size - self._at) <= 0:
            return 0
        room = memoryview(buffer)[:left]
        count = os.preadv(self._archive.descriptor, [room], self._member.offset + self._at)
        self._at += count
        return count


def _string(value: Any, optional: bool = False) -> Any:
    if not (isinstance(value, str) or (optional and value is None)):
        raise TypeError
    return value


class Archive:
    """Raises UnspoolError for a tar file that is another's, damaged or of a later version."""

    def __init__(self, name: str, file: BinaryIO) -> None:
        if not file.seekable():
            raise UnspoolError(name, "an archive cannot be read from a pipe", "give it as a file")
        self.name, self.descriptor = name, os.dup(file.fileno())
        weakref.finalize(self, os.close, self.descriptor)
        self._members = dict(self._list())
        self._copies: dict[str, Path] = {}  # by folder
        if MANIFEST not in self._members:
            raise UnspoolError(name, f"it is a tar file with no {MANIFEST}", _ADVICE)
        try:
            limits.MANIFEST.check(self._members[MANIFEST].size)
            self._read_manifest(json.loads(self.open(MANIFEST).read()))
        except limits.PastLimit as error:
            raise UnspoolError(name, str(error), _ADVICE) from error
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            raise UnspoolError(name, f"its {MANIFEST} is damaged", _ADVICE) from error
        listed = [*self.inputs, self._kallsyms, *self._jit.values()]
        listed += [member for entry in self._entries for member in (entry.file, entry.debug)]
        for member in listed:
            if member is not None and member not in self._members:
                raise UnspoolError(name, f"it is cut off or damaged, and lacks {member}", _ADVICE)

    def _list(self) -> Iterator[tuple[str, _Member]]:
        """Header by header: tarfile's own reader follows extensions as far as they ask."""
        at, end = 0, os.fstat(self.descriptor).st_size
        while True:
            try:
                block = os.pread(self.descriptor, _BLOCK, at)
                info = tarfile.TarInfo.frombuf(block, "utf-8", "replace")
            except (tarfile.HeaderError, ValueError):
                return
            at += _BLOCK
            if not 0 <= info.size <= end - at:
                return
            name = info.name.removeprefix("./")
            if info.type == tarfile.REGTYPE and name.rpartition("/")[2] not in ("", ".", ".."):
                yield name, _Member(at, info.size, int(info.mtime) % (1 << 32))
            at += info.size + _BLOCK - 1 & -_BLOCK

    def _read_manifest(self, manifest: dict[str, Any]) -> None:
        if (version := manifest["version"]) > VERSION:
            cause = f"it is an archive of version {version}, and this release reads {VERSION}"
            raise UnspoolError(self.name, cause, "upgrade unspool")
        self.holds_dump: bool = {"recording": False, "dump": True}[manifest["kind"]]
        first, *others = map(_string, manifest["inputs"])
        self.inputs: list[str] = list(dict.fromkeys((first, *others)))
        self._kallsyms: str | None = _string(manifest.get("kallsyms"), optional=True)
        self._jit: dict[str, str] = {k: _string(v) for k, v in manifest.get("jit", {}).items()}
        self._entries = [
            Entry(
                _string(entry["path"]),
                _string(entry.get("build_id"), optional=True),
                _string(entry["file"]),
                _string(entry.get("debug"), optional=True),
            )
            for entry in manifest.get("binaries", ())
        ]

    @property
    def paths(self) -> list[str]:
        """Of its binaries, as they were recorded."""
        return [entry.path for entry in self._entries]

    def extent(self, member: str) -> tuple[int, int]:
        """Its offset and size."""
        return self._members[member][:2]

    def open(self, member: str) -> io.BufferedReader:
        return io.BufferedReader(_Window(self, self._members[member]))

    def binaries(self, path: str, build_id: str | None) -> Iterator[Path]:
        entries = [entry for entry in self._entries if entry.path == path]
        entries.sort(key=lambda entry: entry.build_id != build_id)
        return (self._copy(entry.file) for entry in entries)

    def debug_files(self, binary: Path | None) -> Iterator[Path]:
        """For one of the files that `binaries` gave."""
        for entry in self._entries:
            if entry.debug and binary and self._copies.get(_folder(entry.file)) == binary.parent:
                yield self._copy(entry.debug)

    def jit_files(self, name: str) -> list[Path]:
        return [self._copy(self._jit[name])] if name in self._jit else []

    @property
    def kallsyms(self) -> Path | None:
        return self._copy(self._kallsyms) if self._kallsyms else None

    @cached_property
    def _scratch(self) -> Path:
        folder = tempfile.mkdtemp(prefix="unspool-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return Path(folder)

    def _copy(self, member: str) -> Path:
        """Other programs read DWARF by path, and look for its other parts beside it."""
        if (folder := _folder(member)) not in self._copies:
            try:
                self._copies[folder] = self._copy_folder(folder)
            except (OSError, ValueError) as error:
                cause = f"{member} cannot be copied out of it ({getattr(error, 'strerror', error)})"
                advice = "set TMPDIR to a folder with room for it"
                raise UnspoolError(self.name, cause, advice) from error
        return self._copies[folder] / member.rpartition("/")[2]

    def _copy_folder(self, folder: str) -> Path:
        members = {name: at for name, at in self._members.items() if _folder(name) == folder}
        needed = sum(max(member.size, 1 << 16) for member in members.values())
        if needed > shutil.disk_usage(self._scratch).free // 2:
            raise OSError(0, "it would take most of the free space")
        (target := self._scratch / str(len(self._copies))).mkdir()
        for name, member in members.items():
            path = target / name.rpartition("/")[2]
            with path.open("wb") as copy:
                shutil.copyfileobj(self.open(name), copy, 1 << 20)
            # The cache knows a file by its time: the same in each run, but no real file's.
            os.utime(path, ns=(member.modified * 10**9 + 1,) * 2)
        return target


def _folder(member: str) -> str:
    return member.rpartition("/")[0]
