"""The waits of `perf record --off-cpu`, after perf's bpf_off_cpu.c and off_cpu.bpf.c."""

from pathlib import Path

import pytest

from tests.support import PID, Event, PerfData, Program, script, unspool
from tests.support import perfdata as perf
from tests.support.chain import chain, returns

_FIELDS = perf.IDENTIFIER | perf.BASIC | perf.CPU | perf.CALLCHAIN
_BPF_OUTPUT, _MADE_UP_TIME, _MS = 10, 2**64 - 2**32, 10**6
_WORKER, _NAMES = PID + 1, ["leaf", "middle", "root"]


def _recording(program: Program, in_raw: bool) -> PerfData:
    """1 ms of running, and short waits of 30 ms in all, which perf sums and writes last."""
    waits = Event("offcpu-time", _FIELDS | perf.RAW * in_raw, id=2, config=_BPF_OUTPUT)
    recording = PerfData.of(program, Event("cpu-clock/freq=1000/", _FIELDS), waits)
    recording.fork(PID, _WORKER)
    recording.comm("worker", tid=_WORKER)
    stack = returns(program, *_NAMES)
    recording.sample(stack[1], chain=[perf.IN_USER, *stack[1:]], time=1000 * _MS, period=_MS)
    recording.exit()
    summed = {"event": 1, "time": _MADE_UP_TIME}
    if in_raw:
        parts = recording.raw_wait((PID, _WORKER), 30 * _MS, stack)
        recording.sample(0, pid=0, parts=parts, **summed)
    else:
        entries = [perf.IN_USER, *stack]
        recording.sample(stack[0], chain=entries, tid=_WORKER, period=30 * _MS, **summed)
    return recording


@pytest.mark.parametrize("row", ["x86_64", "ppc32"])
@pytest.mark.parametrize("in_raw", [False, True])
def test_summed_waits_have_a_length_and_no_time(row: str, in_raw: bool, tmp_path: Path) -> None:
    program = chain(row, tmp_path)
    recording, sysroot = (
        _recording(program, in_raw),
        ("--sysroot", program.sysroot, "--methods=cfi"),
    )
    path, small = recording.write(tmp_path), tmp_path / "small.data"
    unspool("report", path, *sysroot, "-o", small)
    for data in recording.as_file(), recording.as_pipe(), small.read_bytes():
        _, wait = script("-", *sysroot, stdin=data)
        keys = "event", "comm", "pid", "tid", "period", "time_ns", "cpu"
        assert [wait[key] for key in keys] == [
            "off-cpu",
            "worker",
            PID,
            _WORKER,
            30 * _MS,
            None,
            None,
        ]
        assert wait.functions == _NAMES


@pytest.mark.parametrize("ids", [(PID, _WORKER), (_WORKER, PID)])
def test_a_long_wait_is_written_by_whatever_ran_when_it_ended(
    ids: tuple[int, int], tmp_path: Path
) -> None:
    """perf's BPF program puts the thread first, and perf itself the process."""
    program = chain("x86_64", tmp_path)
    recording, idle = _recording(program, in_raw=True), 0xFFFF_FFFF_8100_0010
    parts = recording.raw_wait(ids, 700 * _MS, returns(program, *_NAMES))
    when = {"time": 1800 * _MS, "chain": [perf.IN_KERNEL, idle], "mode": perf.KERNEL_MODE}
    recording.sample(idle, event=1, pid=0, parts=parts, **when)
    arguments = recording.write(tmp_path), "--sysroot", program.sysroot
    _, wait, _ = script(*arguments)
    assert (wait["pid"], wait["tid"], wait["time_ns"]) == (PID, _WORKER, 1800 * _MS)
    assert (wait["period"], wait.functions) == (700 * _MS, _NAMES)
    assert [s["period"] for s in script(*arguments, "--time", "0.3-0.5")] == [200 * _MS]

    out, err = unspool("report", *arguments, "--format", "folded")
    weights = {line.partition(";")[0]: int(line.split()[-1]) for line in out.splitlines()}
    assert weights == {"program": _MS, "worker": 730 * _MS}
    assert "unspool record --off-cpu" in err


def test_a_wait_with_no_stack_and_one_that_is_damaged(tmp_path: Path) -> None:
    recording = _recording(chain("x86_64", tmp_path), in_raw=True)
    recording.sample(0, event=1, pid=0, parts=recording.raw_wait((PID, PID), 5, []))
    recording.sample(0, event=1, pid=0)
    (stackless,) = [stack for stack in recording.unwind() if stack["period"] == 5]
    assert (stackless["frames"], stackless["end"]) == ([], "no-stack")
    assert "left out 1 damaged" in unspool("script", recording.write(tmp_path)).err
