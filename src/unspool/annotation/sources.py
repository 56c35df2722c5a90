"""Finding the text of the source files that a binary's debug information names."""

import contextlib
import logging
from collections.abc import Iterable, Iterator, Sequence
from itertools import product, takewhile
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from unspool import limits
from unspool.binary.image import Binary
from unspool.frames import printable
from unspool.modules.debuginfod import Debuginfod
from unspool.modules.sysroot import inside

log = logging.getLogger(__name__)

_NO_DATE_NS = 2 * 86400 * 10**9  # reproducible images date every file to the start of 1970
_WARNINGS = 3
_OF_TOOLCHAINS = "/usr/include/", "/usr/lib/", "/usr/local/go/", "/rustc/"


class _Match(NamedTuple):
    """A path in a --source-dir."""

    path: Path
    agreeing: int  # how many names at its end are those of the path that was compiled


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
        # By a file in the `folders`: the path that was compiled, for which it was first taken.
        self._stands_for: dict[Path, str] = {}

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
        matches = sorted(self._matches(path), key=lambda match: -match.agreeing)
        given = _first_read((match.path for match in matches), built_ns)
        own = _first_read([Path(path), *(inside(root, path) for root in self._sysroots)], built_ns)
        # A name alone is poor evidence, as many a file is called util.c.
        is_likely = given and next(m.agreeing for m in matches if m.path == given.path) > 1
        found = own if own and not own.is_newer and not is_likely else given or own
        if not found or found.is_newer:
            # A server has the very file that was compiled, whenever we fetched it.
            build_id = binary and binary.elf.build_id
            served = self._debuginfod.fetch_source(build_id, path) if build_id else ()
            found = _first_read(served, None) or found
        if found and found is given and self._stands_for.setdefault(found.path, path) != path:
            self._doubt(found, f"is taken for both {self._stands_for[found.path]} and {path}")
        return found

    def _matches(self, path: str) -> Iterator[_Match]:
        """For /build/app/src/io.c and the folder `copy`: copy/build/app/src/io.c, and so on to
        copy/io.c."""
        parts = [part for part in PurePosixPath(path).parts if part not in ("/", "..")]
        for first, folder in product(range(len(parts)), self._folders):
            candidate = Path(folder, *parts[first:])
            is_same = map(str.__eq__, reversed(candidate.absolute().parts), reversed(parts))
            agreeing = sum(takewhile(bool, is_same))
            if agreeing > 1 or not path.startswith(_OF_TOOLCHAINS):
                yield _Match(candidate, agreeing)


def _first_read(paths: Iterable[Path], built_ns: int | None) -> SourceFile | None:
    return next(filter(None, (_read(path, built_ns) for path in paths)), None)


def _read(path: Path, built_ns: int | None) -> SourceFile | None:
    """Debug information can name anything, such as a pipe, a device or a file of /proc."""
    with contextlib.suppress(OSError):
        status = path.stat()
        if path.is_file() and 0 < status.st_size <= limits.SOURCE_FILE.most:
            return SourceFile(path, is_newer=bool(built_ns and status.st_mtime_ns > built_ns))
    return None
