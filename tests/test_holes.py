"""Recordings with a hole in the middle."""

import random
from pathlib import Path

import pytest

from tests.support import PerfData, refusal, script, unspool
from tests.support.captures import Capture, filtered
from tests.support.chain import chain

_PCS = [0x1000 + 4 * n for n in range(400)]


def _recording(row: str = "x86_64", stack: bytes = bytes(2000)) -> PerfData:
    recording = PerfData(row)
    for pc in _PCS:
        recording.sample(pc, stack)
    return recording


def _holed(data: bytes, start: int, filling: bytes) -> bytes:
    return data[:start] + filling + data[start + len(filling) :]


def _read(data: bytes) -> tuple[list[int], str]:
    err = unspool("script", "-", stdin=data).err
    return [stack.addresses[0] for stack in script("-", stdin=data)], err


@pytest.mark.parametrize("row", ["x86_64", "ppc32"])
@pytest.mark.parametrize("form", ["as_file", "as_pipe"])
@pytest.mark.parametrize("filling", [bytes, random.Random(1).randbytes], ids=["zeros", "noise"])
def test_the_samples_after_a_hole_are_read(row: str, form: str, filling) -> None:
    recording = _recording(row)
    data, size = getattr(recording, form)(), len(recording.records[0])
    start = data.index(recording.records[100])
    pcs, err = _read(_holed(data, start, filling(2 * size + 500)))
    assert pcs == _PCS[:100] + _PCS[103:]
    assert f"is damaged ({3 * size:,} bytes from byte {start:,} on were skipped)" in err
    assert "its other 397 samples" in err and "cut short" not in err


def test_several_holes_and_the_samples_that_they_begin_in() -> None:
    recording = _recording(stack=bytes(9000))
    data, size = recording.as_file(), len(recording.records[0])
    for first, count in (10, 1), (100, 250), (397, 1):  # the second is longer than two reads
        data = _holed(data, data.index(recording.records[first]) + 40, bytes(count * size))
    pcs, err = _read(data)
    assert pcs == _PCS[:10] + _PCS[12:100] + _PCS[351:397] + _PCS[399:]
    assert f"{255 * size:,} bytes were skipped in 3 places" in err


def test_old_records_inside_a_stack_copy_are_not_taken_for_the_next() -> None:
    (stale := PerfData()).sample(0xBAD)
    recording = _recording(stack=bytes(64) + stale.records[0] * 20)
    data = recording.as_file()
    pcs, _ = _read(_holed(data, data.index(recording.records[100]), bytes(64)))
    assert pcs == _PCS[:100] + _PCS[101:]


def test_compressed_records_end_at_a_hole() -> None:
    recording = _recording()
    recording.compress(piece=100 * len(recording.records[0]))
    data = recording.as_file()
    pcs, err = _read(_holed(data, data.index(recording.records[2]), bytes(16)))
    assert pcs == _PCS[:200] and "cut short" not in err
    assert f"{len(b''.join(recording.records[2:])):,} bytes" in err and "compressed" in err


def test_a_hole_that_takes_every_sample(tmp_path: Path) -> None:
    recording = _recording()
    recording.records = [bytes(4096)]
    assert "no samples, and 4,096 bytes" in refusal("script", recording.write(tmp_path))


@pytest.mark.parametrize("row", ["x86_64", "ppc32"])
def test_a_hole_in_a_sysprof_capture(row: str, tmp_path: Path) -> None:
    program, capture, ends = chain(row, tmp_path), Capture(row), []
    for time in range(1, 11):
        capture.in_leaf(program, time=time)
        ends.append(len(bytes(capture)))
    capture.map(program)  # which is found by reading ahead
    path, sysroot = tmp_path / "capture.syscap", ("--sysroot", program.sysroot)
    path.write_bytes(_holed(bytes(capture), ends[2], bytes(ends[3] - ends[2] + 40)))
    stacks = script(path, *sysroot)
    assert [stack["time_ns"] for stack in stacks] == [1, 2, 3, 6, 7, 8, 9, 10]
    assert {tuple(stack.functions) for stack in stacks} == {("leaf", "middle", "root")}
    told = f"is damaged ({ends[4] - ends[2]:,} bytes from byte {ends[2]:,} on were skipped)"
    assert told in unspool("script", path, *sysroot).err
    result = filtered(path.read_bytes(), *sysroot, status=2)
    assert told in result.err and len(result.stacks) == 8
