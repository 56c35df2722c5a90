"""Cores and minidumps of a program that was stepped under qemu-user, against the calls that ran."""

import re
from collections.abc import Iterator
from pathlib import Path

import pytest

from benchmarks import referee
from benchmarks.referee.corpus import Snapshot, Truth
from benchmarks.referee.inputs.corefile import core
from benchmarks.referee.inputs.levels import write_sysroot
from tests.support import ROWS, Stack, output, refusal, require, unspool
from tests.support.command import completed
from tests.support.executed import stepped
from tests.support.faults import parsed, stack
from tests.support.minidump import CRASHED, OTHER, PID, bus_error, minidump
from tests.support.placing import moved


def recorded(row: str) -> referee.Case:
    return stepped("tour.c", row, lazy=True)


def _deepest(case: referee.Case) -> Snapshot:
    """Of those under no signal."""
    depths = [0 if r.truth.trampolines else len(r.truth.frames) for r in case.records]
    return next(s for s in case.snapshots() if s.number == depths.index(max(depths)))


def _spread(case: referee.Case) -> Iterator[Snapshot]:
    """Some of those in the program, and every one on a trampoline."""
    for snapshot in case.snapshots():
        is_own = case.module_at(snapshot.truth.frames[0]) == case.modules[0]
        if (is_own and snapshot.number % 3 == 0) or 0 in snapshot.truth.trampolines:
            yield snapshot


def _agrees(thread: Stack, truth: Truth) -> bool:
    real = [int(f["address"], 16) for f in thread["frames"] if f["kind"] in ("call", "signal")]
    return real[: len(truth.frames)] == truth.frames and thread["end"] == "outermost"


@pytest.mark.parametrize("row", ROWS)
def test_cores(row: str, tmp_path: Path) -> None:
    case, truths = recorded(row), {}
    binaries = write_sysroot([case], "full", tmp_path / "root")
    for snapshot in _spread(case):
        (path := tmp_path / f"{snapshot.number}.core").write_bytes(
            core(case, snapshot, binaries, 7)
        )
        truths[str(path)] = snapshot.truth
    threads = stack("--sysroot", tmp_path / "root", *truths)
    assert len(threads) == len(truths) > 10 and any(t.trampolines for t in truths.values())
    assert [t["source"] for t in threads if not _agrees(t, truths[t["source"]])] == []
    assert referee.score([case], "full", completed, kind="core", count=2).share("exact") == 1


@pytest.mark.parametrize("row", ROWS)
def test_minidumps(row: str, tmp_path: Path) -> None:
    case, root, truths = recorded(row), tmp_path / "root", {}
    write_sysroot([case], "full", root)
    for snapshot in _spread(case):
        if not snapshot.truth.trampolines:
            for style in ("breakpad", "crashpad", "old"):
                data = minidump(
                    case, snapshot, root, crashpad=style == "crashpad", old=style == "old"
                )
                (path := tmp_path / f"{snapshot.number}.{style}").write_bytes(data)
                truths[str(path)] = snapshot.truth
    out, err = unspool("stack", "--json", "--sysroot", root, *truths)
    threads = parsed(out)
    assert [(t["pid"], t["tid"]) for t in threads] == [(PID, CRASHED), (PID, OTHER)] * len(truths)
    assert [t["source"] for t in threads[::2] if not _agrees(t, truths[t["source"]])] == []
    assert threads[0]["signal"] == {"number": bus_error(row), "name": "SIGBUS", "address": "0x1234"}
    assert (threads[2]["comm"], threads[1]["signal"], err) == ("tourist", None, "")


@pytest.mark.parametrize("row", ["arm", "thumb", "aarch64"])
def test_lldb_reads_the_same_registers(row: str, tmp_path: Path) -> None:
    require("lldb")
    case, path = recorded(row), tmp_path / "dump"
    write_sysroot([case], "full", tmp_path / "root")
    snapshot = _deepest(case)
    path.write_bytes(minidump(case, snapshot, tmp_path / "root", old=row == "aarch64"))
    ours = stack(path, "--registers", "--sysroot", tmp_path / "root")[0]["registers"]
    said = output("lldb", "-x", "-b", "-c", path, "-o", f"register read {' '.join(ours)}")
    theirs = [int(value, 16) for value in re.findall(r"^ +\w+ = (0x\w+)", said, re.M)]
    assert theirs == [int(v, 16) for v in ours.values()] == [snapshot.registers[n] for n in ours]
    assert len(theirs) > 16


def test_a_minidump_and_its_files(tmp_path: Path) -> None:
    case, root, path = recorded("thumb"), tmp_path / "root", tmp_path / "dump"
    write_sysroot([case], "full", root)
    snapshot = _deepest(case)
    path.write_bytes(minidump(case, snapshot, root, crashpad=True))
    moved(root / "lib/libc.so.6", root / "usr/lib/arm-linux-gnueabihf/libc.so.6")
    exe = moved(root / case.program[1:], tmp_path / "exe")
    assert _agrees(stack(path, "--sysroot", root, "--exe", exe)[0], snapshot.truth)
    err = unspool("stack", path, "--sysroot", root).err
    assert re.search(rf"{case.program} \(build-id \w+\) was not found in {root}", err)


def test_a_minidump_that_is_cut_off_or_foreign(tmp_path: Path) -> None:
    case, root, path = recorded("thumb"), tmp_path / "root", tmp_path / "dump"
    write_sysroot([case], "full", root)
    data = minidump(case, snapshot := _deepest(case), root)
    path.write_bytes(data[:-20])
    out, err = unspool("stack", "--json", path, "--sysroot", root)
    assert "is cut off" in err and _agrees(parsed(out)[0], snapshot.truth)
    path.write_bytes(data.replace(b"\x01\x82\0\0", b"\x02\0\0\0", 1))
    assert "not from Linux" in refusal("stack", path)
