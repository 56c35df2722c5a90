"""Copies what a recording needs into perf's build-id cache, so that it outlives its files."""

import contextlib
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path

from unspool.binary.elf import ElfFile, open_all
from unspool.binary.image import Binary
from unspool.binary.jit import JitFile
from unspool.files import replacing
from unspool.modules.locate import VDSO, Locator, perf_cache
from unspool.modules.sysroot import inside

log = logging.getLogger(__name__)

Read = Callable[[int, int], bytes]  # (offset, size)

_CHUNK = 1 << 22
# After the path of a file with no build-id, in a recording's table. perf would refuse the file
# if its digest stood under the path itself.
BY_DIGEST = " (digest)"
NO_FILES_ID = "ff" * 20  # in the table, it keeps a reader from taking what is at the path
_WRITTEN_ANEW = (
    "%s was written anew while it was being copied, so its JIT code may have no names; record again"
)


class _Changed(Exception):
    """What was read is not the file that the build-id or digest stands for."""


def copy_to_cache(
    locator: Locator,
    jit_files: Iterable[JitFile],
    is_overwritten: Callable[[ElfFile], bool],
    others: Mapping[str, Path] = {},
    folder: str | None = None,
) -> dict[str, str]:
    """Copies the files that samples were in, their debug files, the JITs' files, and `others`.

    Each lies under its own path, as perf has it, unless one `folder` is given for all.
    Returns the digests that stand in for build-ids, by name, for the recording's table.
    """
    cache, digests = perf_cache(), dict[str, str]()
    binaries = [(path, binary) for (path, *_), binary in locator.found.items()]
    try:
        for path, binary in binaries:  # first, as digests are of use even if nothing can be kept
            if not (elf := binary.elf).build_id:
                digest = digest_of(elf)
                if is_overwritten(elf):
                    digests[path] = NO_FILES_ID
                else:
                    digests[path + BY_DIGEST] = digest
        for file in jit_files:
            size = file.status.st_size  # asked once, since a running JIT goes on adding to it
            digest = _digest(_chunks(file.read, size))
            try:
                _copy_by_digest(cache, folder or file.name, digest, file.read, size)
                digests[file.name] = digest
            except _Changed:
                log.warning(_WRITTEN_ANEW, file.name)
        for name, other in others.items():
            data = other.read_bytes()
            digest = digests[name + BY_DIGEST] = _digest([data])
            _copy_by_digest(cache, folder or name, digest, partial(_part, data), len(data))
        for path, binary in binaries:
            with contextlib.suppress(_Changed):
                if (elf := binary.elf).build_id and not is_overwritten(elf):
                    _copy_binary(_entry(cache, folder or path, elf.build_id[:40]), path, binary)
                elif not elf.build_id and (own := digests.get(path + BY_DIGEST)):
                    _copy_by_digest(cache, folder or path, own, elf.read, elf.size)
    except OSError as error:
        advice = "the recording needs its files where they are; `unspool archive` bundles them"
        log.warning("%s cannot be written (%s), so %s", cache, error.strerror, advice)
    return digests


def digest_of(elf: ElfFile) -> str:
    """What stands in for the build-id of a file that has none."""
    return _digest(_chunks(elf.read, elf.size))


def _chunks(read: Read, size: int) -> Iterator[bytes]:
    return (read(at, min(_CHUNK, size - at)) for at in range(0, size, _CHUNK))


def _part(data: bytes, at: int, size: int) -> bytes:
    return data[at : at + size]


def _copy_binary(entry: Path, path: str, binary: Binary) -> None:
    elf = binary.elf
    _copy(elf, entry / ("vdso" if path == VDSO else "elf"))
    # To look for one only now could mean a download for every file that is mapped.
    if (debug := binary.debug_so_far) is not elf:
        _copy(debug, entry / "debug")


def _digest(chunks: Iterable[bytes]) -> str:
    import hashlib

    hashed = hashlib.sha256()
    for chunk in chunks:
        hashed.update(chunk)
    return hashed.hexdigest()[:40]


def _copy_by_digest(cache: Path, path: str, digest: str, read: Read, size: int) -> None:
    if not (target := _entry(cache, path, digest) / "elf").exists():
        with _writing(target, read, size) as copy, copy.open("rb") as file:
            if _digest(iter(lambda: file.read(_CHUNK), b"")) != digest:
                raise _Changed


def _entry(cache: Path, path: str, build_id: str) -> Path:
    """The folder for one build, which a link under .build-id leads to."""
    link = cache / ".build-id" / build_id[:2] / build_id[2:]
    if not link.is_dir():
        folder = inside(cache, f"{path}/{build_id}")
        for each in (folder, link.parent):
            each.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(os.path.relpath(folder, link.parent))
    return link


def _copy(elf: ElfFile, target: Path) -> None:
    """Not a hard link, as perf's is, which a rebuild in place would overwrite."""
    for kept in open_all([target]):
        if kept.build_id == elf.build_id and kept.size >= elf.size and target.stat().st_nlink == 1:
            return
    with _writing(target, elf.read, elf.size) as copy:
        if elf.has_changed() or [each.build_id for each in open_all([copy])] != [elf.build_id]:
            raise _Changed


@contextlib.contextmanager
def _writing(target: Path, read: Read, size: int) -> Iterator[Path]:
    """Gives the copy to be checked, before it takes the target's name."""
    with replacing(target) as file:
        os.fchmod(file.fileno(), 0o600)  # the original may have been private
        file.writelines(_chunks(read, size))
        file.flush()
        yield Path(file.name)
