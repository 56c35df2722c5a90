"""eu-stackprof's outputs: files that gprof reads, and the table of processes."""

import json
import re
from pathlib import Path

import pytest

from tests.support import (
    DEMO,
    PID,
    ROWS,
    Event,
    PerfData,
    Program,
    binutil,
    output,
    refusal,
    unspool,
)
from tests.support.chain import chain, frames, in_leaf
from tests.support.perfdata import BASIC, IN_KERNEL, KERNEL_MODE


def _gprof(program: Program, recording: PerfData, folder: Path, *flags: str) -> str:
    output(binutil(program.row, "objcopy"), "-w", "-N", "*_return", program.file)  # mere labels
    arguments = "--sysroot", program.sysroot, "--format", "gmon", "-o", folder / "new/gmon"
    unspool("report", recording.write(folder), *arguments)
    stem = folder / f"new/gmon/gmon.{program.build_id.hex()}"
    return output(binutil(program.row, "gprof"), "-b", *flags, f"{stem}.exe", f"{stem}.out")


def _flat(listing: str) -> dict[str, tuple[str, ...]]:
    """By function: the share, the cumulative and own time, and the calls."""
    rows = re.findall(r"^ *(\d+\.\d+ .*) \.?(\w+)$", listing, re.M)
    return {name: tuple(fields.split()[:4]) for fields, name in rows}


@pytest.mark.parametrize("row", [row for row in ROWS if row != "ppc64"])  # it has descriptors
def test_gprof_reads_the_samples_and_their_callers(row: str, tmp_path: Path) -> None:
    program = chain(row, tmp_path, flags="-shared" * (row in ("x86_64", "aarch64")))
    recording = PerfData.of(program, Event(period=10_000_000))
    for _ in range(3):
        recording.sample(program["leaf_return"], frames(program, "middle", "root"))
    recording.sample(program["middle_return"], frames(program, "root"))
    assert _flat(_gprof(program, recording, tmp_path, "-p")) == {
        "leaf": ("75.00", "0.03", "0.03", "3"),
        "middle": ("25.00", "0.04", "0.01", "1"),
    }
    assert re.search(r"3/3 +middle.*\n\[\d\].* leaf", _gprof(program, recording, tmp_path, "-q"))


def test_a_bucket_holds_any_count_and_kernel_time_goes_to_its_caller(tmp_path: Path) -> None:
    program = chain("x86_64", tmp_path)
    recording = PerfData.of(program, Event(fields=BASIC, period=10**9))
    recording.sample(program["leaf_return"])
    recording.records += recording.records[-1:] * 69_999
    assert _flat(_gprof(program, recording, tmp_path, "-p"))["leaf"][2] == "70000.00"
    recording, kernel = PerfData.of(program), [IN_KERNEL, 0xFFFF_FFFF_8100_0000]
    recording.sample(
        program["middle_return"], frames(program, "root"), chain=kernel, mode=KERNEL_MODE
    )
    assert _flat(_gprof(program, recording, tmp_path, "-p"))["middle"][0] == "100.00"


def test_the_three_files(tmp_path: Path) -> None:
    err = unspool("report", *DEMO, "--format", "gmon", "-o", tmp_path).err
    program = Program("ppc32", DEMO[-1], "/bin/sensors")
    exe, facts, out = sorted(tmp_path.iterdir())
    assert exe.name == f"gmon.{program.build_id.hex()}.exe" and exe.readlink() == program.file
    expected = {"buildid": program.build_id.hex(), "mainfile": str(program.file)}
    assert json.loads(facts.read_text()) == expected | {"branch-record": False}
    assert out.read_bytes().startswith(b"gmon\0\0\0\1")
    assert f"buildid {program.build_id.hex()} (/bin/sensors) -- received " in err
    assert "TOTAL -- received 1 buildids" in err


def test_an_archive_gives_a_copy_of_the_binary(tmp_path: Path) -> None:
    unspool("archive", *DEMO, "-o", tmp_path / "all.tar")
    unspool("report", tmp_path / "all.tar", "--format", "gmon", "-o", tmp_path)
    (exe,) = tmp_path.glob("gmon.*.exe")
    assert exe.read_bytes() == (DEMO[-1] / "bin/sensors").read_bytes()


def test_refusals(tmp_path: Path) -> None:
    program = chain("x86_64", tmp_path)
    path, gmon = in_leaf(program).write(tmp_path), ("--format", "gmon", "-o")
    assert "cannot be made a folder" in refusal("report", path, *gmon, program.file)
    assert "--sysroot" in refusal("report", path, *gmon, tmp_path / "gmon")
    assert "folder" in unspool("report", path, *gmon, "-", status=2).err


def test_the_table_of_processes(tmp_path: Path) -> None:
    program = chain("arm", tmp_path)
    recording = in_leaf(program)
    recording.sample(program["middle_return"], frames(program, "root"))
    recording.comm("other", PID + 1)
    recording.sample(0x10, pid=PID + 1)
    err = unspool("report", "-v", recording.write(tmp_path), "--sysroot", program.sysroot).err
    assert err.splitlines()[:5] == [
        "=== pid / sample counts ===",
        f"{PID} program -- max 3 frames, received 2 samples, lost 1 samples (50.0%) "
        "(last eh_frame, worst eh_frame)",
        f"{PID + 1} other -- max 1 frames, received 1 samples, lost 1 samples (100.0%) "
        "(last initial, worst initial)",
        "===",
        "TOTAL -- received 3 samples, lost 2 samples, loaded 2 processes",
    ]
