"""The compiled parts between a sample and an output, against the same done in plain Python."""

import json
from array import array
from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from unspool.frames import End
from unspool.outputs.numbers import json_indexes, json_milliseconds
from unspool.profile.samples import Sample, Timeline
from unspool.profile.stacks import StackTree
from unspool.profile.tally import Tally

STACKS = StackTree()
LEAVES = [STACKS.add([step], End.OUTERMOST) for step in range(3)]
SAMPLES = st.lists(
    st.builds(
        Sample,
        pid=st.just(1),
        tid=st.sampled_from([None, 1, 1000]),
        comm=st.sampled_from(["sh", "app"]),
        time_ns=st.none() | st.integers(1, 9),
        cpu=st.none(),
        event=st.sampled_from(["cycles", "faults"]),
        period=st.sampled_from([1, 2**63, 2**64 - 1, 2**70]),
        stack=st.sampled_from(LEAVES),
    )
)


def compact(value):
    return json.dumps(value, separators=(",", ":")).encode()


@given(st.lists(st.integers(-(2**31), 2**31 - 1)))
def test_indexes_are_written_as_json_writes_them(indexes):
    assert json_indexes(array("i", indexes)) == compact([None if n < 0 else n for n in indexes])


@given(st.lists(st.integers(0, 10**18) | st.integers(0, 10**7)))
def test_times_are_written_as_json_writes_them(times):
    written = json_milliseconds(array("Q", [500 + time for time in times]), 500)
    assert written == compact([time // 1000 / 1000 for time in times])


@given(SAMPLES)
def test_periods_add_up_exactly_however_large(samples):
    tally, expected = Tally(STACKS), Counter()
    tally.add(samples)
    for sample in samples:
        expected[sample.task, sample.stack] += sample.period
    sums = tally.by_task(by_period=True)
    assert {(task, s): n for task in sums for s, n in sums[task].items()} == expected


@given(SAMPLES)
def test_a_timeline_is_split_and_sorted_with_each_sample_whole(samples):
    timeline = Timeline()
    timeline.add(samples)
    parts = timeline.split(lambda task: task.tid)
    assert list(parts) == list(dict.fromkeys(sample.tid for sample in samples))
    for tid, unsorted in parts.items():
        part = unsorted.in_order(5)
        tasks = [part.tasks[n] for n in part.task_numbers]
        own = sorted((s for s in samples if s.tid == tid), key=lambda s: s.time_ns or 5)
        assert list(zip(tasks, part.times, part.periods, part.stacks, strict=True)) == [
            (s.task, s.time_ns or 5, s.period, s.stack) for s in own
        ]
