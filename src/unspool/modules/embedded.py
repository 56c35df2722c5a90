"""ELF images that are no files of their own: inside another file, or only in a target's memory.

Each is copied to a temporary file, since DWARF is read by path. It is then a binary like any other.
"""

import contextlib
import logging
import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from unspool.binary.elf import ElfFile
from unspool.errors import FormatError
from unspool.modules.locate import NotFound
from unspool.modules.module import Inner, Module, loads_from

log = logging.getLogger(__name__)

_ALIGNMENT = 4096  # an image that can be mapped begins on a page of its container
_REACH = 1 << 30  # of an image's code from its header
_CHUNK = 1 << 22


def _image_at(descriptor: int, start: int) -> ElfFile | None:
    if os.pread(descriptor, 4, start) == b"\x7fELF":
        with contextlib.suppress(FormatError):
            size = os.fstat(descriptor).st_size - start
            return ElfFile("image", size, lambda at, count: os.pread(descriptor, count, start + at))
    return None


def _chunks(elf: ElfFile) -> Iterator[bytes]:
    size = min(elf.stated_size, elf.size)
    return (elf.read(at, min(_CHUNK, size - at)) for at in range(0, size, _CHUNK))


class Copies:
    """The temporary files, which last as long as this does."""

    def __init__(self) -> None:
        self._made: dict[object, Path | None] = {}

    def write(self, key: object, name: str, chunks: Iterable[bytes], time_ns: int) -> Path | None:
        """Once for each `key`. The cache knows a file by its time, or if that is 0 by its bytes."""
        import tempfile

        if key not in self._made:
            self._made[key] = None
            try:
                descriptor, made = tempfile.mkstemp(prefix="unspool-image-")
                weakref.finalize(self, Path(made).unlink, missing_ok=True)
                with os.fdopen(descriptor, "wb") as file:
                    file.writelines(chunks)
                os.utime(made, ns=(time_ns, time_ns))
                self._made[key] = Path(made)
            except OSError as error:
                advice = "set TMPDIR to a folder with room for it"
                log.warning("%s cannot be copied (%s); %s", name, error.strerror, advice)
        return self._made[key]

    def inner_module(
        self,
        path: str,
        mapped: range,
        places: Iterable[Path],
        known: Iterable[str],
        module: Callable[[str, list[Path]], Module],
        ended_ns: int | None,
    ) -> Module | None:
        """The image that the `mapped` bytes of the file `path` belong to, if there is one.

        `places` are where that file may be. `known` are the paths for which the input itself has a
        binary or a build-id: an image among them needs no container. `module` makes a Module from
        its path and the files to try first. Most inputs have no build-id for an inner image, so
        a container that was written after `ended_ns` is refused.
        """
        container, size = Inner.of(path).container, mapped.stop - mapped.start
        inner = (Inner.of(name) for name in known if name.startswith(f"{container}!"))
        if nearest := max((i for i in inner if 0 < i.offset <= mapped.start), default=None):
            found = module(nearest.path, [])
            if found.holds(mapped.start, size):
                return found
        for place in places:
            with contextlib.suppress(OSError, ValueError):
                if place.is_file() and (copied := self._copy_out(container, place, mapped)):
                    found = module(*copied)
                    is_later = ended_ns and place.stat().st_mtime_ns > ended_ns
                    if is_later and not found.recorded_build_id:
                        cause = f"{found.path} does not match: {place} was written after it ran"
                        advice = "give the one that ran with --sysroot, which may be /"
                        found.given(None, NotFound(f"{cause}; {advice}", mismatch=True))
                    return found
        return None

    def _copy_out(self, path: str, place: Path, mapped: range) -> tuple[str, list[Path]] | None:
        """Looks back from the mapped bytes for their ELF header, in a container of any format."""
        with place.open("rb") as file:
            status, last = os.fstat(file.fileno()), mapped.start & -_ALIGNMENT
            if last >= status.st_size:
                return None
            for start in range(last, max(last - _REACH, 0), -_ALIGNMENT):
                elf = _image_at(file.fileno(), start)
                if elf and loads_from(elf, mapped.start - start, mapped.stop - mapped.start):
                    name = Inner(path, start).path
                    key = status.st_dev, status.st_ino, status.st_mtime_ns, start
                    copy = self.write(key, name, _chunks(elf), status.st_mtime_ns)
                    return name, [copy] if copy else []
        return None
