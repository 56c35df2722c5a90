"""Opens a recording of any format, which its first bytes tell."""

import codecs
import contextlib
import io
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple, cast

from unspool.errors import UnspoolError
from unspool.files import name_of
from unspool.sources.recording import Input, Recording
from unspool.sources.unwinding import Unwinding

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_GZIP = b"\x1f\x8b\x08"
_CALLGRIND = (b"# callgrind format", b"version: 1\n", b"events: ", b"desc: ")
_COMPRESSIONS = {b"\x28\xb5\x2f\xfd": "zstd", b"\xfd7zX": "xz", b"\x04\x22\x4d\x18": "lz4"}
_ELF, _CORE_TYPES = b"\x7fELF", (b"\4\0", b"\0\4")  # ET_CORE, in either byte order
_START = 512


def _perf(source: Input, unwinding: Unwinding) -> Recording:
    from unspool.sources.perf.recording import PerfRecording

    return PerfRecording(source, unwinding)


def _sysprof(source: Input, unwinding: Unwinding) -> Recording:
    from unspool.sources.sysprof.capture import Capture

    return Capture(source, unwinding)


def _folded(source: Input, unwinding: Unwinding) -> Recording:
    from unspool.sources.folded import folded_recording

    return folded_recording(source)


def _pprof(source: Input, unwinding: Unwinding) -> Recording:
    from unspool.sources.pprof.recording import pprof_recording

    return pprof_recording(source, unwinding)


def _is_pprof(start: bytes) -> bool:
    """Another format's magic can pass for fields."""
    from unspool.sources.pprof.message import is_pprof

    return not _has_magic(start) and is_pprof(start)


def _gzipped(source: Input, unwinding: Unwinding) -> Recording:
    """pprof, or else folded stacks."""
    import gzip
    import zlib

    from unspool.sources.folded import folded_recording

    try:
        with gzip.open(source.file) as file:
            start = file.read(_START)
            rewound = _Rewound(start, cast("BinaryIO", file))
            inflated = Input(source.name, io.BufferedReader(rewound))
            if _is_pprof(start):
                return _pprof(inflated, unwinding)
            return folded_recording(inflated, gzipped=True)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UnspoolError(source.name, "its gzip data is damaged", "copy it again") from error


def _callgrind(source: Input, unwinding: Unwinding) -> Recording:
    from unspool.sources.callgrind import callgrind_recording

    return callgrind_recording(source, unwinding)


def _archive(source: Input, unwinding: Unwinding) -> Recording:
    from unspool.sources.archive import archived_recording

    return archived_recording(source, unwinding)


class _Reader(NamedTuple):
    magic: bytes
    read: Callable[[Input, Unwinding], Recording]
    offset: int = 0  # of the magic


# pprof has no magic, and is known by its first fields. Of the rest, text is taken for folded
# stacks, and perf's reader takes what is left.
_READERS = [
    _Reader(b"PERFILE2", _perf),
    _Reader(b"\x5e\x97\xca\xfd", _sysprof),
    _Reader(_GZIP, _gzipped),
    *(_Reader(start, _callgrind) for start in _CALLGRIND),
    _Reader(b"ustar", _archive, offset=257),
]


class _Rewound(io.RawIOBase):
    """A pipe with its first bytes put back."""

    def __init__(self, start: bytes, rest: BinaryIO) -> None:
        self._start, self._rest = io.BytesIO(start), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        assert isinstance(self._rest, io.BufferedIOBase)
        return self._start.readinto(buffer) or self._rest.readinto1(buffer)


def _has_magic(start: bytes) -> bool:
    known = (each.magic for each in _READERS if not each.offset and each.magic != _GZIP)
    return start.startswith((*known, b"2ELIFREP"))


def is_recording(start: bytes) -> bool:
    """By its first bytes, for a command that wanted a dump. Folded stacks end in a count."""
    is_folded = bool(re.match(rb"[^\0\n]+;.* \d+\r?\n", start))
    return _has_magic(start) or is_folded or _is_pprof(start)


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
        _refuse_dump(source.name, first_bytes(io.BytesIO(start), "gzip"))  # it may be a profile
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
    found = (each.read for each in _READERS if start.startswith(each.magic, each.offset))
    if not (read := next(found, None)):
        is_text = start and b"\0" not in start
        read = _pprof if _is_pprof(start) else _folded if is_text else _perf
    recording = read(source, unwinding)
    recording.locator = recording.locator or unwinding.locator  # an archive has its own
    return recording


def open_recording(path: Path, unwinding: Unwinding, name: str | None = None) -> Recording:
    """`path` is a file, a pipe, the folder of `perf record --threads`, or "-".

    `name` is what the user calls it, if that is not `path`.
    """
    name = name or name_of(path)
    try:
        if str(path) == "-":
            return recording_from(Input(name, sys.stdin.buffer), unwinding)
        if path.is_dir() and not (path := path / "data").exists():
            advice = (
                f"name one of its recordings, or sum them: unspool report {name} -o sum.callgrind"
            )
            raise UnspoolError(name, "it is a folder", advice)
        with contextlib.ExitStack() as files:
            file, size = files.enter_context(path.open("rb")), path.stat().st_size or None
            recording = recording_from(Input(name, file, path if size else None, size), unwinding)
            recording.push(files.pop_all())
            return recording
    except OSError as error:
        advice = "give a file that `unspool record` or `perf record` wrote"
        raise UnspoolError(name, error.strerror or str(error), advice) from error
