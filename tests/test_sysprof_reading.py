"""Sysprof captures in `script`, `report` and the library."""

import gzip
import random
import struct
from pathlib import Path

import pytest
from click.testing import CliRunner

import unspool as api
from tests.support import DEMO, PID, ROWS, Program, demo_program, refusal, script, unspool
from tests.support.captures import Capture, filtered
from tests.support.chain import chain, frames, is_whole, returns
from tests.support.damage import damaged_copy
from tests.support.perfdata import IN_KERNEL, IN_USER
from unspool.cli import main

_TEXT = 0xFFFF_FFFF_8100_0000
_MIPS = [pytest.param(row, marks=pytest.mark.test_all) for row in ROWS if row.startswith("mips")]
_NAMES = ["leaf", "middle", "root"]


@pytest.fixture(scope="module")
def program(tmp_path_factory: pytest.TempPathFactory) -> Program:
    return chain("x86_64", tmp_path_factory.mktemp("chain"))


def _of(program: Program) -> Capture:
    capture = Capture(program.row)
    capture.add_process(PID, "/bin/program --fast")
    capture.map(program)
    return capture


def _stored(capture: Capture | bytes, folder: Path) -> Path:
    (path := folder / "capture.syscap").write_bytes(bytes(capture))
    return path


@pytest.mark.parametrize("row", ["x86_64", "i386", "thumb", "aarch64", "ppc32", *_MIPS])
def test_before_and_after_the_filter(row: str, tmp_path: Path) -> None:
    program = chain(row, tmp_path)
    capture, sysroot = _of(program), ("--sysroot", program.sysroot)
    capture.in_leaf(program, time=9, tid=PID + 1)
    (before,) = script(_stored(capture, tmp_path), *sysroot)
    (after,) = script("-", *sysroot, stdin=filtered(capture, *sysroot).out)
    assert is_whole(program, before) and after["end"] == "callchain"
    for stack in (before, after):
        fields = [stack[key] for key in ("pid", "tid", "comm", "time_ns", "cpu")]
        assert (fields, stack.functions) == ([PID, PID + 1, "program", 9, 1], _NAMES)


def test_report_and_the_library(program: Program, tmp_path: Path) -> None:
    capture = _of(program)
    capture.in_leaf(program)
    capture.add_chain(PID, 2, returns(program, "middle", "root"))
    capture.sample(program["leaf_return"], frames(program, *["middle"] * 32))
    path = _stored(capture, tmp_path)
    out, err = unspool("report", path, "--sysroot", program.sysroot, "--format", "folded")
    assert {"program;root;middle;leaf 1", "program;root;middle 1"} < set(out.splitlines())
    assert "3 samples, 1 with a whole stack" in err
    stacks = list(api.open(path, sysroot=program.sysroot))
    assert [stack.end for stack in stacks] == ["outermost", "callchain", "stack-truncated"]
    assert [frame.function for frame in stacks[0].frames] == _NAMES


def test_a_copy_that_stops_at_an_untouched_page(tmp_path: Path) -> None:
    program = chain("x86_64", tmp_path)
    (capture := Capture("x86_64")).map(program)
    capture.add_sample(PID, 1, {"pc": program["leaf_return"], "sp": 0x7000 - 16}, bytes(16))
    (stack,) = api.open(_stored(capture, tmp_path), sysroot=program.sysroot)
    assert stack.end == "stack-truncated"


@pytest.mark.parametrize("name", ["/proc/kallsyms", "/proc/kallsyms.gz"])
def test_kernel_names_come_from_the_capture(program: Program, name: str, tmp_path: Path) -> None:
    capture, listing = _of(program), f"{_TEXT:x} T sys_read\n".encode()
    capture.add_chain(PID, 1, [IN_KERNEL, _TEXT + 4, IN_USER, *returns(program, *_NAMES)])
    arguments = "--sysroot", program.sysroot
    assert "--kallsyms" in unspool("script", _stored(capture, tmp_path), *arguments).err
    data = gzip.compress(listing) if name.endswith(".gz") else listing
    capture.add_file(name, data[:9], is_last=False)
    capture.add_file(name, data[9:])
    (stack,) = script(_stored(capture, tmp_path), *arguments)
    assert stack.functions == ["sys_read", *_NAMES] and stack.column("kind")[0] == "kernel"


def test_jit_names(program: Program, tmp_path: Path) -> None:
    capture = _of(program)
    capture.add_map(PID, 0x5000_0000, 0x5001_0000, 0, "//anon")
    capture.add_chain(PID, 1, [0x5000_0010, program["root_return"]])
    (tmp_path / f"perf-{PID}.map").write_text("50000000 20 compiled\n")
    (stack,) = script(_stored(capture, tmp_path), "--sysroot", program.sysroot)
    assert stack.functions == ["compiled", "root"]


def test_as_perf_data_and_in_an_archive(tmp_path: Path) -> None:
    program = chain("ppc32", tmp_path)
    capture, sysroot = Capture(program.row), ("--sysroot", program.sysroot)
    capture.in_leaf(program)  # before its mappings
    only_pc = struct.pack(">H2xiQ", 1, PID, program["leaf_return"])
    capture.add_frame(2, PID, only_pc, time=10**12, cpu=-1)  # unlike the first, it has no CPU
    capture.map(program)
    capture.add_map(PID, 0, 1 << 32, 0, "/bin/next")
    path = _stored(capture, tmp_path)
    unspool("report", path, *sysroot, "-o", tmp_path / "small.data")
    unspool("archive", path, *sysroot, "-o", tmp_path / "all.tar")
    for arguments in ((tmp_path / "small.data", *sysroot), (tmp_path / "all.tar",)):
        assert [stack.functions for stack in script(*arguments)] == [_NAMES, ["leaf"]]


def test_empty_and_cut(program: Program, tmp_path: Path) -> None:
    capture = _of(program)
    assert "holds no samples" in refusal("script", _stored(capture, tmp_path))
    capture.in_leaf(program)
    capture.in_leaf(program)
    err = unspool("script", "-", "--sysroot", program.sysroot, stdin=bytes(capture)[:-8]).err
    assert "is cut short" in err and "1 samples, 1 with a whole stack" in err


@pytest.mark.usefixtures("no_hang")
def test_damage(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr("signal.signal", lambda *_: None)  # the filter runs in this process
    program, statuses = demo_program(), set()
    capture = _of(program)
    capture.add_fork(PID, PID + 1)
    capture.add_file("/proc/kallsyms.gz", gzip.compress(b"c0000000 T start\n"))
    capture.sample(program["main"] + 8, bytes(32), pid=PID + 1)
    capture.add_chain(PID, 1, [IN_KERNEL, 0xC000_0010, IN_USER, *[program["main"] + 4] * 3])
    data, commands = bytes(capture), (["script"], ["sysprof", "--debug", "-o", "/dev/null", "-i"])
    for trial in range(300):
        spans = [range(8), *[range(256, len(data))] * 9]
        path = _stored(damaged_copy(data, random.Random(trial), spans), tmp_path)
        arguments = list(map(str, (*commands[trial % 2], path, *DEMO[1:])))
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == 0 or result.stderr.splitlines()[-1].startswith("unspool: ")
        statuses.add(result.exit_code)
    assert statuses == {0, 1, 2}
