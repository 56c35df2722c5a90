"""Keeps what a recording needs in perf's build-id cache, so that it outlives its files."""

import logging
import os
from collections.abc import Iterable
from pathlib import Path

from unspool.binary.elf import ElfFile
from unspool.binary.locate import VDSO, open_all
from unspool.binary.sysroot import inside
from unspool.files import replacing
from unspool.sources.tasks import Tasks

log = logging.getLogger(__name__)

_CHUNK = 1 << 22


def keep(tasks: Tasks) -> dict[str, str]:
    """Copies the files that samples were in, their debug files, and the JITs' files.

    Returns the digest of each JIT's file by its name, for the recording's table of build-ids.
    """
    cache, digests = Path("~/.debug").expanduser(), {}
    try:
        for jit in tasks.jits:
            jit.finder.hold()
        for file in tasks.jit_files():
            if size := file.status.st_size:
                digest = file.digest(size)
                _write(_entry(cache, file.name, digest) / "elf", file.chunks(size))
                digests[file.name] = digest
        for (path, _, _), binary in tasks.locator.found.items():
            if build_id := binary.elf.build_id:
                entry = _entry(cache, path, build_id[:40])
                _copy(binary.elf, entry / ("vdso" if path == VDSO else "elf"))
                if binary.debug is not binary.elf:
                    _copy(binary.debug, entry / "debug")
    except OSError as error:
        advice = "the recording needs its files where they are; `unspool archive` bundles them"
        log.warning("%s cannot be written (%s), so %s", cache, error.strerror, advice)
    return digests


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
    _write(target, (elf.read(at, _CHUNK) for at in range(0, elf.size, _CHUNK)))


def _write(target: Path, chunks: Iterable[bytes]) -> None:
    with replacing(target) as file:
        os.fchmod(file.fileno(), 0o600)  # the original may have been private
        file.writelines(chunks)
