"""An input past a limit of docs/limits.md gets one line, under a cap on memory and time."""

import base64
import gzip
import lzma
import os
import struct
import tarfile
import zlib
from collections.abc import Callable
from itertools import count
from pathlib import Path

import pytest
import zstandard
from click.testing import CliRunner

from benchmarks.referee.inputs.corefile import core
from benchmarks.referee.inputs.levels import Binary
from fuzz.programs import stopped
from tests.support import PID, STACK, PerfData, Program, output, stubs
from tests.support.chain import chain, frames, in_leaf
from tests.support.damage import capped
from unspool import limits
from unspool.cli import main

_MB, _GB = 1 << 20, 1 << 30
Sparse = tuple[bytes, int]  # a file's first bytes, and its size


def _sections(attrs_size: int, ids_size: int = 0) -> Sparse:
    head = b"PERFILE2" + struct.pack("<6Q48x", 104, 80, 104, attrs_size, 0, 0)
    return head + bytes(64) + struct.pack("<2Q", 0, ids_size), 8 * _GB


def _zstd(piece: bytes, times: int) -> bytes:
    return zstandard.compress(piece) * times


def _compressed(records: bytes) -> bytes:
    recording = PerfData()
    pieces = (records[at : at + 60_000] for at in range(0, len(records), 60_000))
    recording.records = [recording.framed(81, piece) for piece in pieces]
    return recording.as_pipe()


def _core(notes: bytes, size: int = 0) -> Sparse:
    head = b"\x7fELF\2\1\1".ljust(16, b"\0") + struct.pack("<HH12xQ14xHH6x", 4, 62, 64, 56, 1)
    size = size or len(notes)
    return head + struct.pack("<I4xQ16xQ16x", 4, 120, size) + notes, 120 + size


def _note(kind: int, body: bytes = b"") -> bytes:
    return struct.pack("<III8s", 5, len(body), kind, b"CORE") + body


def _minidump(kind: int, size: int, streams: int = 2) -> Sparse:
    head = b"MDMP" + struct.pack("<4xII16x6I", streams, 32, 7, 24, 56, kind, size, 80)
    return head + struct.pack("<H18xII", 9, 0x8201, 2**32 - 1), 8 * _GB


def _gzip(piece: bytes, times: int) -> bytes:
    return gzip.compress(piece, 1) * times


def _zlib_of_zeros(megabytes: int) -> bytes:
    packer = zlib.compressobj()
    first, second = (packer.compress(bytes(_MB)) + packer.flush(zlib.Z_FULL_FLUSH) for _ in "ab")
    return first + second * megabytes


def _tar(name: str, size: int) -> Sparse:
    member = tarfile.TarInfo(name)
    member.size = size
    return member.tobuf(tarfile.USTAR_FORMAT), size + 2048


_SKIP_ALL = struct.pack("<IHHQ", 71, 0, 16, 1 << 60)
_CALLGRIND = b"# callgrind format\n# unspool stacks, version 1\n# "
REFUSED: dict[str, tuple[str, Callable[[], bytes | Sparse]]] = {
    "16,384 events": ("report", lambda: _sections(80 * 20_000)),
    "4,194,304 event ids": ("report", lambda: _sections(80, 40 * _MB)),
    "67,108,864 bytes in one part": ("report", lambda: _sections(4 * _GB)),
    "16,384 bytes for each": (
        "report",
        lambda: _compressed(_zstd(_SKIP_ALL, 1) + _zstd(bytes(16 * _MB), 4096)),
    ),
    "4 records for each": (
        "report",
        lambda: _compressed(_zstd(struct.pack("<IHH", 9, 0, 8) * _MB, 1000)),
    ),
    "268,435,456 bytes of notes": ("stack", lambda: _core(b"", 4 * _GB)),
    "1,048,576 notes": ("stack", lambda: _core(b"", 200 * _MB)),
    "100,000 threads": ("stack", lambda: _core(_note(1) * 100_001)),
    "65,536 streams": ("stack", lambda: _minidump(0, 0, streams=2**28)),
    "67,108,864 bytes in one stream": ("stack", lambda: _minidump(3, 3 * _GB)),
    "of 100,000 threads": ("stack", lambda: _minidump(3, 60 * _MB)),
    "10,000 modules": ("stack", lambda: _minidump(4, 60 * _MB)),
    "1,048,576 segments": ("stack", lambda: _minidump(5, 60 * _MB)),
    "67,108,864 characters in one line": ("report", lambda: _gzip(b"a" * _MB, 4096)),
    "1,048,576 frames": ("report", lambda: b"a;" * _MB + b"a 1\n"),
    "536,870,912 bytes of stacks": (
        "report",
        lambda: _CALLGRIND + base64.b64encode(_zlib_of_zeros(4096)),
    ),
    "67,108,864 bytes in its manifest": ("report", lambda: _tar("unspool-archive.json", 4 * _GB)),
    "not a core": ("stack", lambda: _zstd(bytes(16 * _MB), 60_000)),
}


def _refusal(*arguments: object) -> str:
    done = capped(*arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1), done.stderr
    return done.stderr


@pytest.mark.parametrize("cause", REFUSED)
def test_a_file_past_a_limit(cause: str, tmp_path: Path) -> None:
    command, make = REFUSED[cause]
    data, size = made if isinstance(made := make(), tuple) else (made, len(made))
    (path := tmp_path / "input").write_bytes(data)
    os.truncate(path, size)
    assert cause in _refusal(command, path)
    path.unlink()


@pytest.mark.parametrize(
    ("name", "command", "data"),
    [
        ("UNPACKED_DUMP", "stack", _zstd(b"\x7fELF", 1) + _zstd(bytes(_MB), 4)),
        ("GZIPPED_TEXT", "report", _gzip(b"a" * 1000 + b" 1\n", 2)),
        ("GZIPPED_LINES", "report", _gzip(b"\n", 2000)),
    ],
    ids=["dump", "text", "lines"],
)
def test_limits_that_take_seconds_to_reach_are_lowered(
    name: str, command: str, data: bytes, monkeypatch: pytest.MonkeyPatch, tmp_path: Path
) -> None:
    monkeypatch.setattr(limits, name, getattr(limits, name)._replace(most=1500))
    (tmp_path / "input").write_bytes(data)
    result = CliRunner().invoke(main, [command, str(tmp_path / "input")], catch_exceptions=False)
    assert result.exit_code == 1 and "limit of 1,500" in result.stderr
    assert result.stderr.endswith("; decompress it first\n")


def _threads(number: int) -> bytes:
    return b"m" + b",".join(b"%x" % (number << 16 | tid) for tid in range(50_000))


# The requests that get the reply, and the reply by the request's number.
STUBS: dict[str, tuple[bytes, Callable[[int], bytes]]] = {
    "bytes in one packet": (b"qSupported", lambda _: b"0*~" * 300_000),
    "1,048,576 bytes in one packet": (b"qSupported", lambda _: b"0" * 2 * _MB),
    "16,777,216 bytes in one object": (b"qXfer", lambda _: b"m" + b"0*~" * 10_000),
    "100,000 threads": (b"ThreadInfo", _threads),
    "65,536 registers": (
        b"target.xml",
        lambda n: b"ml"[n > 4 :][:1] + b"<reg name='a' bitsize='8'/>" * 30_000,
    ),
    "no auxiliary vector": (b"target.xml", lambda _: b"l" + b"<reg a='<!--" * 70_000),
}


@pytest.mark.parametrize("cause", STUBS)
def test_a_stub_past_a_limit(cause: str) -> None:
    (word, reply), numbers = STUBS[cause], count()

    def answer(request: bytes) -> bytes:
        return stubs.packet(reply(next(numbers)) if word in request else b"S05" * (request == b"?"))

    with stubs.serving(stubs.answering(answer)) as port:
        assert cause in _refusal("stack", "--gdb", f"{stubs.HOST}:{port}")


@pytest.fixture
def program(tmp_path: Path) -> Program:
    return chain("x86_64", tmp_path, first=".cfi_sections .debug_frame")


def _place(program: Program, section: str, data: bytes, size: int = 0, flags: int = 0) -> None:
    """Gives a section other bytes, and then zeros up to `size`."""
    whole = bytearray(program.file.read_bytes())
    header = program.elf["e_shoff"] + 64 * program.elf.get_section_index(section)
    struct.pack_into("<4Q", whole, header + 8, flags, 0, len(whole), size or len(data))
    program.file.write_bytes(whole + data)
    os.truncate(program.file, len(whole) + (size or len(data)))


def _script(program: Program) -> tuple[str, str]:
    path = in_leaf(program).write(program.sysroot)
    done = capped("script", path, "--sysroot", program.sysroot, "--methods", "cfi")
    assert done.returncode == 0
    return done.stdout, done.stderr


def test_a_section_takes_only_the_memory_that_it_states(program: Program) -> None:
    table = program.elf.get_section_by_name(".debug_frame").data()
    packed = _zstd(table, 1) + _zstd(bytes(16 * _MB), 256)
    _place(program, ".debug_frame", struct.pack("<3Q", 2, len(table), 1) + packed, flags=0x800)
    assert "root" in _script(program)[0]


@pytest.mark.parametrize("kind", ["zlib", "zstd"])
def test_a_section_that_inflates_too_far_is_left_out(kind: str, program: Program) -> None:
    packed = _zlib_of_zeros(4096) if kind == "zlib" else _zstd(bytes(16 * _MB), 256)
    head = struct.pack("<3Q", 1 + (kind == "zstd"), 4 * _GB, 1)
    _place(program, ".debug_frame", head + packed, flags=0x800)
    out, err = _script(program)
    assert "leaf" in out and "left out .debug_frame, as it is past the limit of 536,870,912" in err


def test_minidebuginfo_that_inflates_too_far_is_left_out(program: Program) -> None:
    """A real one would take seconds to make. This has one block of zeros over and over."""
    raw = {"format": lzma.FORMAT_RAW, "filters": [{"id": lzma.FILTER_LZMA2, "preset": 0}]}
    start = lzma.compress(b"", preset=0)[:12] + lzma.compress(b"a", preset=0)[12:24]
    (packed := program.sysroot / "xz").write_bytes(
        start + lzma.compress(bytes(_MB), **raw)[:-1] * 4096
    )
    output("objcopy", f"--add-section=.gnu_debugdata={packed}", program.file)
    out, err = _script(program)
    assert "root" in out and "left out .gnu_debugdata, as it is past the limit" in err


# Every byte of a binary is read for its digest, so the larger size takes many seconds.
_TABLE_SIZES = [144 * _MB, pytest.param(6 * _GB, marks=pytest.mark.test_all)]


@pytest.mark.parametrize("size", _TABLE_SIZES)
def test_too_many_symbols_are_left_out(size: int, program: Program) -> None:
    assert program.symbols
    _place(program, ".symtab", b"", size)
    assert "left out .symtab, as it is past the limit of 4,194,304" in _script(program)[1]


@pytest.mark.parametrize("size", _TABLE_SIZES)
def test_too_many_sections_are_left_out(size: int, program: Program) -> None:
    whole = bytearray(program.file.read_bytes())
    struct.pack_into("<H", whole, 60, 0)
    struct.pack_into("<Q", whole, program.elf["e_shoff"] + 32, size // 96)  # of 64 bytes each
    program.file.write_bytes(whole)
    os.truncate(program.file, size)
    assert "left out its section table, as it is past the limit of 1,048,576" in _script(program)[1]


@pytest.mark.parametrize("padding", [b"\0" + b"\x80" * _MB, b"z" * _MB], ids=["number", "letters"])
def test_a_cie_that_is_slow_to_read_is_not_read_for_each_fde(
    padding: bytes, program: Program
) -> None:
    cie = struct.pack("<IiB", 5 + len(padding), -1, 1) + padding
    _place(program, ".debug_frame", cie + struct.pack("<II2Q", 20, 0, 1, 1) * 200_000)
    assert "no-rule" in _script(program)[0]


def test_a_stack_and_an_expression_with_no_end(tmp_path: Path) -> None:
    looping = "func spin; .cfi_startproc; .cfi_escape 15, 3, 0x2f, 0xfd, 0xff; nop; .cfi_endproc"
    program = chain("x86_64", tmp_path, looping)
    case, snapshot = stopped(program)
    snapshot.memory[STACK] = bytearray(frames(program, "middle") * (_MB + 9))
    binaries, options = {program.path: Binary(b"", [])}, ("--sysroot", program.sysroot)
    (path := tmp_path / "core").write_bytes(core(case, snapshot, binaries, PID))
    assert "too-deep" in capped("stack", path, *options).stdout
    snapshot.registers["pc"] = program["spin"]
    path.write_bytes(core(case, snapshot, binaries, PID))
    assert "bad-frame" in capped("stack", path, *options, "--methods", "cfi").stdout
