"""The digest of a file's contents, which names what is known of it in the cache.

A build-id will not do: stripping or patching a file keeps it. But a digest costs a read of the
whole file, so there are two short cuts:

- It is remembered under the file's stamp: its device, inode, size and times.
- The cache lists the stamps by *likeness*, which is the file's size and a checksum of its two ends.
  If no file like this one was ever seen, nothing can be known of it. So the digest is needed only
  for saving, and until then another core works on it.
"""

import contextlib
import os
import threading
import zlib
from collections.abc import Iterable
from pathlib import Path

from unspool.background import start_thread
from unspool.binary.elf import ElfFile
from unspool.cache import can_be_written
from unspool.table.records import Records

FOLDER = "digests-2"
_END = 4096  # bytes; the ends hold the headers and, as a rule, the build-id
_DIGITS = 32
_MOST_STAMPS = 1000  # of one likeness, to which every copy of a file adds one
_PIECE = 4 << 20  # large, as a thread waits for the GIL twice for each
_SECOND, _TICK = 10**9, 20_000_000  # in ns; no kernel's clock for files is coarser than this tick

_in_background = threading.Lock()  # one file at a time, which leaves the other core to the caller


def _free_in_fork() -> None:
    """The thread that may hold the lock stays behind in the parent."""
    global _in_background
    _in_background = threading.Lock()


os.register_at_fork(after_in_child=_free_in_fork)


class Digest:
    def __init__(self, elf: ElfFile, cache_folder: Path) -> None:
        self._elf, self._stamp = elf, _telling_stamp(elf)
        ends = zlib.crc32(elf.read(0, _END) + elf.read(elf.size - _END, _END))
        likeness = cache_folder / FOLDER / f"{elf.size}-{ends:08x}"
        self._likeness = Records(likeness, most_names=_MOST_STAMPS)
        self.is_new = self._likeness.is_empty()
        self._text = next(self._likeness.named(self._stamp), b"").decode() if self._stamp else ""
        self._pieces = dict[int, bytes]()  # the digest of each, by its offset
        if not self._text and elf.size > _PIECE and can_be_written(cache_folder):
            with contextlib.suppress(OSError):  # `text` does whatever is left
                start_thread(self._work_in_background)

    def text(self) -> str:
        """It never waits for the other thread, which a fork leaves behind, but meets it halfway."""
        if not self._text:
            import hashlib

            offsets = range(0, self._elf.size, _PIECE)
            self._work(reversed(offsets))
            whole = hashlib.sha256(b"".join(self._pieces[at] for at in offsets))
            self._text = whole.hexdigest()[:_DIGITS]
            if (self._stamp or self.is_new) and self.holds():
                self._likeness.add({self._stamp: self._text.encode()})
        return self._text

    def holds(self) -> bool:
        """What is learned of a file that is written to meanwhile belongs to neither contents."""
        return not self._elf.was_touched()

    def _work_in_background(self) -> None:
        with _in_background, contextlib.suppress(OSError):  # `text` will meet the error itself
            self._work(range(0, self._elf.size, _PIECE))

    def _work(self, offsets: Iterable[int]) -> None:
        import hashlib

        for at in offsets:
            if at not in self._pieces:
                self._pieces[at] = hashlib.sha256(self._elf.read(at, _PIECE)).digest()


def _telling_stamp(elf: ElfFile) -> str:
    """Empty if other contents could have the same stamp."""
    if not (stamp := elf.stamp):
        return ""
    # Whole seconds are the mark of an image such as a squashfs, in which two builds can have the
    # same inode and a fixed time; or of FAT, whose clock moves every two seconds.
    is_coarse = not stamp.changed_ns % _SECOND
    if is_coarse and not elf.build_id:
        return ""
    # A second write within one tick of the clock would leave the times as they are.
    if stamp.taken_ns - stamp.changed_ns < (2 * _SECOND if is_coarse else _TICK):
        return ""
    return f"{tuple(stamp.version)} {stamp.changed_ns} {elf.build_id}"
