"""Finding the text of the source files that a binary's debug information names."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from unspool import limits
from unspool.binary.image import Binary
from unspool.frames import printable
from unspool.modules.debuginfod import Debuginfod
from unspool.modules.sysroot import inside

log = logging.getLogger(__name__)

_NO_DATE_NS = 2 * 86400 * 10**9  # reproducible images date every file to the start of 1970
_WARNINGS = 3


def _built_ns(binary: Binary) -> int | None:
    """A copy is younger than its original, so the older file is nearer to the truth."""
    stamps = (elf.stamp for elf in (binary.elf, binary.debug))
    times = [stamp.version.modified_ns for stamp in stamps if stamp]
    return min((time for time in times if time > _NO_DATE_NS), default=None)


class SourceFile:
    def __init__(self, path: Path, is_newer: bool) -> None:
        self.path, self.is_newer = path, is_newer  # than the build
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            self._lines = list(file)  # `splitlines` would also split at a form feed

    def __len__(self) -> int:
        return len(self._lines)

    def text(self, line: int | None) -> str | None:
        if not line or not 0 < line <= len(self._lines):
            return None
        return printable(self._lines[line - 1].rstrip().expandtabs())


class SourceFiles:
    """`folders` are those of --source-dir."""

    def __init__(self, folders: Sequence[Path], sysroots: Sequence[Path]) -> None:
        self._folders, self._sysroots, self._debuginfod = folders, sysroots, Debuginfod()
        self._found: dict[tuple[str, Binary | None], SourceFile | None] = {}
        self._doubted: set[Path] = set()

    @property
    def missing(self) -> list[str]:
        """The paths that have been asked for in vain."""
        return list(dict.fromkeys(path for (path, _), file in self._found.items() if not file))

    def find(self, path: str, binary: Binary | None) -> SourceFile | None:
        if (path, binary) not in self._found:
            self._found[path, binary] = None if "\0" in path else self._first(path, binary)
        return self._found[path, binary]

    def text(self, path: str | None, line: int | None, binary: Binary | None) -> str | None:
        """Warns, once for a file, if it may not be what was compiled."""
        if not (path and line and (file := self.find(path, binary))):
            return None
        if line > len(file):
            self._doubt(file, f"has no line {line}, so it is not the one that was compiled")
        elif file.is_newer and binary:
            self._doubt(file, f"is newer than the build of {binary.path}, so its lines may be off")
        return file.text(line)

    def _doubt(self, file: SourceFile, cause: str) -> None:
        if file.path in self._doubted:
            return
        self._doubted.add(file.path)
        if len(self._doubted) <= _WARNINGS:
            log.warning("%s %s; give that build's sources with --source-dir", file.path, cause)
        elif len(self._doubted) == _WARNINGS + 1:
            log.warning("more source files may not be those that were compiled")

    def _first(self, path: str, binary: Binary | None) -> SourceFile | None:
        built_ns = _built_ns(binary) if binary else None
        newer = None
        for candidate in self._local(path):
            if newer := _read(candidate, built_ns):
                if not newer.is_newer:
                    return newer
                break
        # A server has the very file that was compiled, whenever we fetched it.
        build_id = binary and binary.elf.build_id
        served = self._debuginfod.fetch_source(build_id, path) if build_id else ()
        return next(filter(None, (_read(copy, None) for copy in served)), newer)

    def _local(self, path: str) -> Iterator[Path]:
        """For /build/app/src/io.c and the folder `app`: app/build/app/src/io.c, and so on to
        app/io.c. So the file whose path agrees for longest is taken."""
        parts = [part for part in PurePosixPath(path).parts if part not in ("/", "..")]
        for first in range(len(parts)):
            yield from (Path(folder, *parts[first:]) for folder in self._folders)
        yield Path(path)
        yield from (inside(root, path) for root in self._sysroots)


def _read(path: Path, built_ns: int | None) -> SourceFile | None:
    """Debug information can name anything, such as a pipe, a device or a file of /proc."""
    with contextlib.suppress(OSError):
        status = path.stat()
        if path.is_file() and 0 < status.st_size <= limits.SOURCE_FILE.most:
            return SourceFile(path, is_newer=bool(built_ns and status.st_mtime_ns > built_ns))
    return None
