"""Which process, name and mapping a sample belongs to, as these change over time."""

import pytest

from tests.support import DEMO, PID, Event, PerfData, demo_program
from tests.support import perfdata as perf


def _modules(recording: PerfData) -> list[str | None]:
    return [stack.column("module")[0] for stack in recording.unwind()]


def test_records_are_put_in_order_across_one_round() -> None:
    recording = PerfData()
    recording.mmap("/old", 0x1000, 0x1000, time=1)
    for time in (10, 50):
        recording.sample(0x1000, time=time)
    recording.round()
    recording.mmap("/new", 0x1000, 0x1000, time=30)  # from another CPU's buffer
    for time in (20, 40, 70):
        recording.sample(0x1000, time=time)
    recording.round()
    recording.sample(0x1000, time=60)
    recording.round()
    found = [(stack["time_ns"], *stack.column("module")) for stack in recording.unwind()]
    assert found == [(t, "/old" if t < 30 else "/new") for t in (10, 20, 40, 50, 60, 70)]


def test_without_times_on_mappings_the_order_is_the_files() -> None:
    recording = PerfData("x86_64", Event(sample_id_all=False))
    for path, time in (("/first", 9), ("/second", 5)):
        recording.mmap(path, 0x1000, 0x1000)
        recording.sample(0x1000, time=time)
    assert _modules(recording) == ["/first", "/second"]


def test_fork_copies_and_exec_forgets() -> None:
    recording = PerfData()
    recording.comm("parent")
    recording.mmap("/parent", 0x1000, 0x1000)
    recording.fork(7)
    recording.mmap("/later", 0x1000, 0x1000)
    recording.sample(0x1000, pid=7)
    recording.comm("child", 7, execs=True)
    recording.sample(0x1000, pid=7)
    recording.exit()
    recording.sample(0x1000)
    found = [(stack["comm"], *stack.column("module")) for stack in recording.unwind()]
    assert found == [("parent", "/parent"), ("child", None), ("parent", "/later")]


def test_threads_share_mappings_and_have_their_own_names() -> None:
    recording = PerfData()
    recording.comm("main")
    recording.fork(PID, tid=101)
    recording.mmap("/late", 0x1000, 0x1000)
    recording.sample(0x1000, tid=101)
    recording.comm("worker", tid=101)
    recording.sample(0x1000, tid=101)
    recording.sample(0x1000)
    found = [(stack["tid"], stack["comm"], *stack.column("module")) for stack in recording.unwind()]
    assert found == [(101, "main", "/late"), (101, "worker", "/late"), (PID, "main", "/late")]


@pytest.mark.pitfall("processes already running")
def test_a_fork_that_perf_made_up_copies_nothing() -> None:
    recording = PerfData()
    recording.mmap("/parent", 0x1000, 0x2000)
    recording.mmap("/child", 0x1000, 0x1000, pid=7)
    recording.fork(7, made_up=True)
    recording.sample(0x1000, pid=7)
    recording.sample(0x2000, pid=7)
    assert _modules(recording) == ["/child", None]


@pytest.mark.parametrize("old", [False, True])
def test_a_mapping_replaces_what_lay_under_it(old: bool) -> None:
    recording = PerfData()
    recording.mmap("/wide", 0x1000, 0x5000, old=old)
    recording.mmap("/narrow (deleted)", 0x2000, 0x1000, old=old)
    recording.mmap("/data", 0x4000, 0x1000, executable=False, old=old)
    for page in range(1, 7):
        recording.sample(page * 0x1000)
    assert _modules(recording) == ["/wide", "/narrow", "/wide", None, "/wide", None]


def test_the_rest_of_a_split_mapping_keeps_its_offset() -> None:
    program, recording = demo_program(), PerfData("ppc32")
    start, size, offset, _ = next(mapping for mapping in program.mappings() if mapping[3])
    recording.mmap(program.path, start, size, offset)
    recording.mmap("/other", start, program["main"] - start)
    recording.sample(program["main"])
    (stack,) = recording.unwind(*DEMO[1:])
    assert (stack.functions, stack.column("function_offset")) == (["main"], [0])


def test_a_mappings_own_build_id_counts_before_the_tables() -> None:
    recording = PerfData()
    recording.build_ids["/lib"] = b"\x01" * 20
    recording.mmap("/lib", 0x1000, 0x1000)
    recording.mmap("/lib", 0x2000, 0x1000, build_id=b"\x02" * 8)
    recording.sample(0x1000)
    recording.sample(0x2000)
    assert [stack.column("build_id") for stack in recording.unwind()] == [["01" * 20], ["02" * 8]]


def test_what_was_not_recorded_is_null() -> None:
    recording = PerfData("x86_64", Event(fields=perf.IP))
    recording.sample(0x1000)
    (stack,) = recording.unwind()
    assert [stack[key] for key in ("pid", "tid", "comm", "time_ns", "cpu")] == [None] * 5
    assert (stack.addresses, stack["period"], stack["end"]) == ([0x1000], 1000, "no-stack")
