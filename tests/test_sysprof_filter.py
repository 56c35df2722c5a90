"""`unspool sysprof` on stored captures: what it writes, and what it says."""

import re
import struct
from pathlib import Path

import pytest

from benchmarks import referee
from benchmarks.referee import chains_in, frames_in
from tests.support import PID, ROWS, Program, binutil, output
from tests.support.captures import Capture, filtered
from tests.support.chain import chain, frames, returns
from tests.support.command import completed
from tests.support.executed import stepped
from tests.support.running import SOURCES
from tests.support.tools import sysprof_library

COMPATIBLE = [("i386", "x86_64"), ("arm", "aarch64"), ("thumb", "aarch64")]


@pytest.fixture(scope="module")
def program(tmp_path_factory: pytest.TempPathFactory) -> Program:
    return chain("aarch64", tmp_path_factory.mktemp("chain"))


def _whole(program: Program) -> list[int]:
    return returns(program, "leaf", "middle", "root")


def _of(program: Program, kernel: str | None = None) -> Capture:
    capture = Capture(program.row, kernel)
    capture.add_process(PID, "/bin/program --fast")
    capture.map(program)
    capture.in_leaf(program, time=77, tid=PID + 1)
    return capture


@pytest.mark.parametrize(("row", "kernel"), [*((row, None) for row in ROWS), *COMPATIBLE])
def test_a_copy_becomes_a_chain(row: str, kernel: str | None, tmp_path: Path) -> None:
    program = chain(row, tmp_path)
    out, _ = filtered(_of(program, kernel), "--sysroot", program.sysroot)
    assert list(chains_in(out)) == [(1, PID, 77, PID + 1, _whole(program))]


def test_big_endian_aarch64(tmp_path: Path) -> None:
    program = chain("aarch64", tmp_path, flags="-mbig-endian")
    capture = Capture("ppc64")  # for its byte order
    capture.map(program)
    stack = struct.pack(">24xQ24xQ", *returns(program, "middle", "root"))
    registers = struct.pack(">II200xQQ", 27, 2, 0x7000_0000, program["leaf_return"])
    capture.add_frame(18, PID, struct.pack(">Qi4x", len(stack), PID) + stack + registers)
    assert filtered(capture, "--sysroot", program.sysroot).stacks == [_whole(program)]


@pytest.mark.parametrize("row", ["x86_64", "i386", "arm", "thumb", "aarch64"])
@pytest.mark.rows_take_turns(2)
def test_as_exact_as_from_perf_data(row: str) -> None:
    case = stepped("tour.c", row, lazy=True)
    ours, perfs = (referee.score([case], "bare", completed, kind=k) for k in ("sysprof", "perf"))
    assert ours.counts["exact"] == perfs.counts["exact"] > 100, referee.as_text(ours, 5)


@pytest.mark.parametrize("row", ["arm", "ppc32"])
def test_sysprofs_own_reader_opens_it(row: str, tmp_path: Path) -> None:
    headers, archive = sysprof_library()
    program, reader, result = chain(row, tmp_path), tmp_path / "reader", tmp_path / "out.syscap"
    output(
        binutil("x86_64", "gcc"), "-I", headers, SOURCES / "read_capture.c", archive, "-o", reader
    )
    capture = _of(program)
    capture.add_frame(6, PID)
    filtered(capture, "--sysroot", program.sysroot, "-o", result)
    sample = " ".join(map(str, (2, 1, PID, 77, *_whole(program))))
    expected = ["4", *["3"] * len(program.mappings()), sample, "6"]
    assert output(reader, result).splitlines() == expected


def test_all_else_is_copied_in_order_but_the_index(program: Program) -> None:
    capture = _of(program)
    for kind in (1, 10, 17, 19, 255):
        capture.add_frame(kind, PID, b"anything")
    capture.add_chain(PID, 5, [2**64 - 512, 1, 2, 3])
    plain = bytes(capture)
    indexed = plain[:88] + b"\1" * 8 + plain[96:]
    out = filtered(indexed, "--sysroot", program.sysroot).out
    assert out[:256] == plain[:256]
    pairs = zip(frames_in(plain), frames_in(out), strict=True)
    assert [(before[16], after[16]) for before, after in pairs if before != after] == [(18, 2)]
    assert filtered(indexed, "--mode", "passthru", "--format", "sysprof").out == indexed
    assert filtered(indexed, "-m", "none").out == plain[:256]


def test_the_summary_and_what_is_lost(program: Program) -> None:
    capture = _of(program)
    capture.sample(program["leaf_return"], b"")
    capture.add_frame(18, PID, struct.pack("<Qi4xII4Q", 0, PID, 4, 2, 1, 2, 3, 4))
    capture.add_frame(18, PID, struct.pack("<Q", 2**64 - 8))
    capture.add_chain(PID + 9, 5, [1, 2, 3, 4])
    result = filtered(capture, "--sysroot", program.sysroot)
    assert result.stacks == [_whole(program), _whole(program)[:1], [1, 2, 3, 4]]
    assert result.err.splitlines() == [
        "",
        "=== final summary ===",
        f"{PID} program -- max 3 frames, received 4 samples, lost 3 samples (75.0%) "
        "(last initial, worst eh_frame)",
        f"{PID + 9} <unknown> -- max 4 frames, received 1 samples, lost 0 samples (0.0%) "
        "(last none, worst none)",
        "===",
        "TOTAL -- received 5 samples, lost 3 samples, loaded 2 processes",
    ]


def test_the_worst_source(tmp_path: Path) -> None:
    program = chain("x86_64", tmp_path, first=".cfi_sections .debug_frame")
    arguments = _of(program), "--sysroot", program.sysroot
    assert "(last dwarf, worst dwarf)" in filtered(*arguments).err
    assert "worst ebl)" in filtered(*arguments, "--methods", "code,scan").err


def test_a_chain_is_cut_at_its_outer_end(program: Program) -> None:
    capture, callers = Capture(program.row), ["middle"] * 300
    capture.map(program)
    capture.sample(program["leaf_return"], frames(program, *callers, "root"))
    result = filtered(capture, "--sysroot", program.sysroot)
    assert result.stacks == [returns(program, "leaf", *callers)[:257]]
    assert "max 257 frames" in result.err


def test_another_build_is_not_used(program: Program) -> None:
    capture = Capture(program.row)
    for pid, build_id in ((PID, program.build_id.hex()), (PID + 1, "ab" * 20)):
        capture.map(program, pid, build_id)
        capture.in_leaf(program, pid=pid)
    result = filtered(capture, "--sysroot", program.sysroot)
    assert result.stacks == [_whole(program), _whole(program)[:1]]
    assert "does not match" in result.err


def test_frames_out_of_order(program: Program, tmp_path: Path) -> None:
    """As when a process moves between CPUs, whose buffers are emptied in turn."""
    capture = Capture(program.row)
    capture.in_leaf(program)
    capture.in_leaf(program, pid=PID + 1)
    capture.map(program)
    capture.add_fork(PID, PID + 1)
    capture.map(program, PID + 2)
    capture.add_fork(1, PID + 2)
    capture.in_leaf(program, pid=PID + 1)
    capture.in_leaf(program, pid=PID + 2)
    capture.add_frame(6, PID + 2)
    capture.add_fork(1, PID + 2)  # the number is used again
    capture.in_leaf(program, pid=PID + 2)
    (tmp_path / "in").write_bytes(bytes(capture))
    stacks = filtered(b"", "-i", tmp_path / "in", "--sysroot", program.sysroot).stacks
    assert stacks[:4] == [_whole(program)] * 4 and len(stacks[4]) == 1


@pytest.mark.parametrize(
    ("flags", "variable", "samples", "frames"),
    [
        ([], "0", 0, 0),
        (["-v"], "", 1, 0),
        (["--debug"], "", 1, 3),
        ([], "true", 1, 0),
        ([], "2", 1, 3),
    ],
)
def test_verbosity(program, monkeypatch, flags, variable, samples, frames) -> None:
    monkeypatch.setenv("ELFUTILS_STACKTRACE_VERBOSE", variable)
    err = filtered(_of(program), "--sysroot", program.sysroot, *flags).err
    assert err.count(f"pid {PID} (program): unwound 3 frames") == samples
    assert re.findall(r"\* frame \d: pc=\w+ (\w+)", err) == ["leaf", "middle", "root"][:frames]


@pytest.mark.parametrize("rest", [b"\x40\0\0", b"\x40" + bytes(40), bytes(24), b"\x1c" * 9000])
def test_a_cut_stream_keeps_its_frames(program: Program, rest: bytes, tmp_path: Path) -> None:
    whole, path = bytes(_of(program)), tmp_path / "out"
    path.write_bytes(bytes(9999))
    err = filtered(whole + rest, "--sysroot", program.sysroot, "-o", path, status=2).err
    assert [found.addresses for found in chains_in(path.read_bytes())] == [_whole(program)]
    assert "TOTAL -- received 1 samples" in err and f"byte {len(whole)}" in err.splitlines()[-1]


def test_refusals(program: Program, tmp_path: Path) -> None:
    whole, kept = bytes(_of(program)), tmp_path / "kept"
    kept.write_bytes(whole)
    for given, arguments, cause in (
        (b"", ["-o", kept], "it is empty"),
        (b"PERFILE2" * 99, ["-o", tmp_path / "new"], "not a Sysprof capture"),
        (whole[:200], [], "cut off in its header"),
        (b"", ["-i", tmp_path / "absent"], "No such file"),
        (b"", ["-i", kept, "-o", kept], "the input itself"),
        (whole, ["-o", "/dev/full"], "cannot be written"),
        (whole, ["--sysroot", tmp_path / "absent"], "no such folder"),
    ):
        out, err = filtered(given, *arguments, status=2)
        assert (out, err.count("\n")) == (b"", 1) and cause in err
    assert list(tmp_path.iterdir()) == [kept] and kept.read_bytes() == whole
    for arguments in (["-m", "fast"], ["-f", "perf"], ["--what"], ["stray"], ["-i"]):
        assert "Error" in filtered(whole, *arguments, status=64).err
