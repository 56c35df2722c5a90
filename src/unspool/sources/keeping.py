"""Keeps what a recording needs in perf's build-id cache, so that it outlives its files."""

import hashlib
import logging
import os
from collections.abc import Iterator
from pathlib import Path

from unspool.binary.elf import ElfFile
from unspool.binary.locate import VDSO, open_all, perf_cache
from unspool.binary.sysroot import inside
from unspool.files import replacing
from unspool.sources.tasks import BY_DIGEST, Tasks
from unspool.walk.snapshot import Read

log = logging.getLogger(__name__)

_CHUNK = 1 << 22


def keep_in_cache(tasks: Tasks) -> dict[str, str]:
    """Copies the files that samples were in, their debug files, and the JITs' files.

    Returns the digests that stand in for build-ids, by name, for the recording's table.
    """
    cache, digests = perf_cache(), {}
    try:
        for jit in tasks.jits:
            if jit.finder.first_seen is not None:
                jit.finder.files()
        for file in tasks.jit_files():
            digests[file.name] = _by_digest(cache, file.name, file.read, file.status.st_size)
        for (path, _, _), binary in tasks.locator.found.items():
            elf = binary.elf
            if not elf.build_id:
                digests[path + BY_DIGEST] = _by_digest(cache, path, elf.read, elf.size)
                continue
            entry = _entry(cache, path, elf.build_id[:40])
            _copy(elf, entry / ("vdso" if path == VDSO else "elf"))
            # To look for one only now could mean a download for every file that is mapped.
            if (debug := vars(binary).get("debug", elf)) is not elf:
                _copy(debug, entry / "debug")
    except OSError as error:
        advice = "the recording needs its files where they are; `unspool archive` bundles them"
        log.warning("%s cannot be written (%s), so %s", cache, error.strerror, advice)
    return digests


def _chunks(read: Read, size: int) -> Iterator[bytes]:
    return (read(at, min(_CHUNK, size - at)) for at in range(0, size, _CHUNK))


def _by_digest(cache: Path, path: str, read: Read, size: int) -> str:
    hashed = hashlib.sha256()
    for chunk in _chunks(read, size):
        hashed.update(chunk)
    digest = hashed.hexdigest()[:40]
    if not (target := _entry(cache, path, digest) / "elf").exists():
        _write(target, read, size)
    return digest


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
    _write(target, elf.read, elf.size)


def _write(target: Path, read: Read, size: int) -> None:
    with replacing(target) as file:
        os.fchmod(file.fileno(), 0o600)  # the original may have been private
        file.writelines(_chunks(read, size))
