"""Tells apart files with one path, as a container and its host have.

Unless it is told --buildid-mmap, perf lists build-ids by path, and reads them when it ends: from
the host's file if the container has gone. But each mapping has its file's inode.
"""

import logging
import os
from pathlib import Path

from unspool.binary.elf import open_all
from unspool.memo import Memo
from unspool.modules.locate import Locator
from unspool.modules.module import is_file
from unspool.sources.perf.header import Header
from unspool.walk.mappings import Mapping

log = logging.getLogger(__name__)

_INODE_BITS = 0xFFFFFFFF  # overlayfs shows others above these
_FOREIGN, _OLDER = " (not this machine's)", " (as it was then)"


def _time_of_end(header: Header, recording: Path | None) -> float:
    """0 if it is not known: a copy has the time of copying, so the name must be perf's own."""
    names = [word.removeprefix("--output=").removeprefix("-o") for word in header.command_line]
    if recording and recording.name in ("perf.data", *(Path(name).name for name in names)):
        return recording.stat().st_mtime
    return 0


class FilesByInode:
    def __init__(self, header: Header, locator: Locator, recording: Path | None) -> None:
        self._header, self._locator = header, locator
        self._ended = _time_of_end(header, recording)
        self._files = Memo[tuple[str, int], tuple[str, str | None]](self._file)

    def identified(self, mapping: Mapping, inode: int) -> Mapping:
        """With its own build-id, or with a path under which the table has no other file's."""
        if mapping.build_id or not inode or self._header.is_by_record:
            return mapping
        path, build_id = self._files[mapping.path, inode]
        return mapping._replace(path=path, build_id=build_id)

    def _file(self, key: tuple[str, int]) -> tuple[str, str | None]:
        (path, inode), host = key, os.uname()
        listed = self._header.every_build_id.get(path, set())
        is_here = (self._header.hostname, self._header.release) == (host.nodename, host.release)
        ours = next(open_all([Path(path)] if is_here and is_file(path) else []), None)
        if ours:
            status, own = Path(path).stat(), (ours.build_id or "")[:40]
            others = {each for each in listed if each.ljust(40, "0") != own.ljust(40, "0")}
            # perf lists none for a file that only calls pass through, with no sample of its own.
            unchecked = not (own and listed)
            if unchecked and 0 < self._ended < status.st_mtime and self._locator.assumes_host:
                advice = "give the one that ran with --sysroot, or --sysroot / if it is the same"
                cause = "has no build-id to check, and is newer than the recording"
                log.warning("%s %s; %s", path, cause, advice)
                return path + _OLDER, None  # a file that is built again often gets its inode back
            if not (status.st_ino ^ inode) & _INODE_BITS:
                return path, own if listed - others else None
            if len(others) == 1:
                return path, others.pop()
            if status.st_ctime < self._ended:  # so it was there, and yet not the one
                if self._locator.assumes_host:
                    advice = "if it was only replaced by a copy, give --sysroot /"
                    log.warning("%s is not the file that ran, by its inode; %s", path, advice)
                return (path + _FOREIGN if self._locator.assumes_host else f"/.{path}"), None
            if not self._ended and listed - others and self._locator.assumes_host:
                advice = "if that ran in a container, give its files with --sysroot"
                log.warning("%s has another inode than the file that ran; %s", path, advice)
        if len(listed) > 1:
            log.warning(
                "%s was several files; to tell them apart, record with --buildid-mmap", path
            )
        return path, None
