"""Opens a recording of any format, which its first bytes tell."""

import codecs
import contextlib
import io
import os
import re
import sys
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, BinaryIO

from unspool.errors import UnspoolError
from unspool.sources.recording import Input, Recording
from unspool.sources.unwinding import Unwinding

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_PERF = "unspool.sources.perf.recording:PerfRecording"
_GZIP = b"\x1f\x8b\x08"
_FOLDED = "unspool.sources.folded:folded_recording"
_CALLGRIND = (b"# callgrind format", b"version: 1\n", b"events: ", b"desc: ")
# (offset, magic, what makes a Recording of an Input and an Unwinding). Of the rest, text is taken
# for folded stacks, and perf's reader takes what is left.
_READERS = [
    (0, b"PERFILE2", _PERF),
    (0, b"\x5e\x97\xca\xfd", "unspool.sources.sysprof.capture:Capture"),
    (0, _GZIP, "unspool.sources.folded:gzipped_recording"),
    *((0, start, "unspool.sources.callgrind:callgrind_recording") for start in _CALLGRIND),
    (257, b"ustar", "unspool.sources.archive:archived_recording"),
]
_COMPRESSIONS = {b"\x28\xb5\x2f\xfd": "zstd", b"\xfd7zX": "xz", b"\x04\x22\x4d\x18": "lz4"}
_ELF, _CORE_TYPES = b"\x7fELF", (b"\4\0", b"\0\4")  # ET_CORE, in either byte order
_START = 512


class _Rewound(io.RawIOBase):
    """A pipe with its first bytes put back."""

    def __init__(self, start: bytes, rest: BinaryIO) -> None:
        self._start, self._rest = io.BytesIO(start), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        assert isinstance(self._rest, io.BufferedIOBase)
        return self._start.readinto(buffer) or self._rest.readinto1(buffer)


def is_recording(start: bytes) -> bool:
    """By its first bytes, for a command that wanted a dump. Folded stacks end in a count."""
    known = (magic for at, magic, _ in _READERS if not at and magic != _GZIP)
    return start.startswith((*known, b"2ELIFREP")) or bool(
        re.match(rb"[^\0\n]+;.* \d+\r?\n", start)
    )


def _refuse_dump(name: str, start: bytes) -> None:
    advice = "read it with `unspool stack`"
    if start.startswith((b"MDMP", b"PMDM")) and b"\0" in start:
        raise UnspoolError(name, "it is a minidump, not a recording", advice)
    if start.startswith(_ELF) and start[16:18] in _CORE_TYPES:
        raise UnspoolError(name, "it is a core, not a recording", advice)


def _refuse_others(source: Input, start: bytes) -> None:
    """What no reader takes, with the command that does."""
    _refuse_dump(source.name, start)
    if start.startswith(_ELF):
        cause = "it is a program or library, not a perf.data recording"
        raise UnspoolError(source.name, cause, "make one with `unspool record` or `unspool trace`")
    if start.startswith((_GZIP, *_COMPRESSIONS)):
        from unspool.sources.dump.unpacking import first_bytes

        if compression := _COMPRESSIONS.get(start[:4]):
            _refuse_dump(source.name, first_bytes(source.file, compression))
            raise UnspoolError(source.name, "it is compressed", "decompress it first")
        _refuse_dump(source.name, first_bytes(io.BytesIO(start), "gzip"))  # it may be folded stacks
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise UnspoolError(source.name, "it is text in UTF-16", "save it as UTF-8")


def recording_from(source: Input, unwinding: Unwinding) -> Recording:
    """The caller closes the file, after the recording. Raises OSError if it cannot be read."""
    start = source.file.read(_START)
    if source.file.seekable():
        source.file.seek(-len(start), os.SEEK_CUR)
    else:
        source = source._replace(file=io.BufferedReader(_Rewound(start, source.file)))
    _refuse_others(source, start)
    found = (reader for at, magic, reader in _READERS if start.startswith(magic, at))
    is_text = start and b"\0" not in start
    recording: Recording = resolve_name(next(found, _FOLDED if is_text else _PERF))(
        source, unwinding
    )
    return recording


def open_recording(path: Path, unwinding: Unwinding) -> Recording:
    """`path` is a file, a pipe, the folder of `perf record --threads`, or "-"."""
    name = "standard input" if str(path) == "-" else str(path)
    try:
        if str(path) == "-":
            return recording_from(Input(name, sys.stdin.buffer), unwinding)
        path = path / "data" if path.is_dir() else path
        with contextlib.ExitStack() as files:
            file, size = files.enter_context(path.open("rb")), path.stat().st_size or None
            recording = recording_from(Input(name, file, path if size else None, size), unwinding)
            recording.push(files.pop_all())
            return recording
    except OSError as error:
        advice = "give a file that `unspool record` or `perf record` wrote"
        raise UnspoolError(name, error.strerror or str(error), advice) from error
