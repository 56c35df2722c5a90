"""The filters that `report`, `script`, `diff` and `record` share."""

from collections import Counter

import pytest

from tests.support import DEMO, Event, PerfData, demo_program, refusal, script, unspool
from tests.support import perfdata as perf
from tests.support.profiles import profile_of
from tests.support.recording import require_sampling

STACKS = """\
app;main;eval;apply;eval;ns::add(int, int) 3
app;main;parse;next_[i];read;sys_read_[k] 5
app;main;sort;sort;sort 2
cron;main;parse 1
"""


def _folded(*arguments, stdin=b""):
    out = unspool("report", *arguments, "--format=folded", stdin=stdin).out
    return {path: int(n) for path, _, n in (line.rpartition(" ") for line in out.splitlines())}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--comm=cr*", {"cron;main;parse": 1}),
        ("--focus=sort --focus=parse --comm=app --no-inline --no-kernel",
         {"app;main;parse;read": 5, "app;main;sort;sort;sort": 2}),
        ("--focus=ns::add --hide=eval", {"app;main;apply;ns::add(int, int)": 3}),
        ("--focus=next --hide=next --hide=*read", {"app;main;parse": 5}),
        ("--focus=apply --focus=sort --fold-recursion",
         {"app;main;eval;ns::add(int, int)": 3, "app;main;sort": 2}),
    ],
)  # fmt: skip
def test_functions_and_frames(options, expected):
    assert _folded("-", *options.split(), stdin=STACKS.encode()) == expected


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    """A sample a second from 100 s on. Each has its number as its period."""
    fields = perf.BASIC | perf.IDENTIFIER
    recording = PerfData("x86_64", Event("cycles:u", fields), Event("faults:u", fields, id=2))
    threads = [(7, 7, "app"), (7, 8, "worker"), (9, 9, "cron")]
    for pid, tid, comm in threads:
        recording.comm(comm, pid, tid)
    for n in range(6):
        pid, tid, _ = threads[n % 3]
        time = (100 + n) * 10**9
        recording.sample(0x1000, pid=pid, tid=tid, time=time, period=n + 1, event=int(n == 5))
    return recording.write(tmp_path_factory.mktemp("tasks"))


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ("--pid=7", [1, 2, 4, 5]),
        ("--tid=8,9", [2, 3, 5, 6]),
        ("--comm=worker --time=2-", [5]),
        ("--time=0.5-3", [2, 3]),
        ("--time=@104-", [5, 6]),
        ("--event=faults", [6]),
    ],
)
def test_tasks_times_and_events(options, kept, tasks):
    assert [stack["period"] for stack in script(tasks, *options.split())] == kept


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--pid=8", "--pid 8 matches nothing; give one of 7, 9"),
        ("--comm=work", "--comm work matches nothing; did you mean worker?"),
        ("--time=9-", "span 5.000 seconds"),
        ("--focus-module=libc*", "--focus-module libc* matches nothing"),
        ("--pid=9 --comm=app", "no sample passes all the filters"),
    ],
)
def test_a_filter_that_leaves_nothing_says_so(options, message, tasks, tmp_path):
    assert message in refusal("report", tasks, *options.split(), "-o", tmp_path / "out.data")
    assert not list(tmp_path.iterdir())


def test_a_miss_that_leaves_something_is_a_warning():
    options = "--focus=sort", "--focus=prase", "--hide=mian"
    err = unspool("report", "-", *options, stdin=STACKS.encode()).err
    assert "did you mean parse?" in err and "--hide mian matches nothing" in err
    assert "kept 2 of 11 samples" in err


@pytest.mark.parametrize("option", ["--time=3-2", "--time=soon", "--time=-", "--pid=x"])
def test_wrong_usage(option):
    assert "Invalid value" in unspool("script", *DEMO, option, status=2).err


def test_modules(tmp_path):
    program = demo_program()
    recording = PerfData.of(program, Event(fields=perf.BASIC))
    recording.mmap("/lib/libz.so.1", 0x1000, 0x1000)
    for pc in (program["main"] + 4, 0x1004, 0x1004):
        recording.sample(pc)
    arguments = recording.write(tmp_path), *DEMO[1:], "--no-inline"
    assert _folded(*arguments, "--focus-module=/bin/sensors") == {"sensors;main": 1}
    assert _folded(*arguments, "--hide-module=libz*") == {"sensors;main": 1, "sensors": 2}


def test_every_output_gets_the_same_stacks(tmp_path):
    options = "--focus=find_median", "--hide=merge", "--fold-recursion", "--no-inline"
    expected = Counter()
    for stack in script(*DEMO, "--no-inline"):
        if "find_median" in stack.functions:
            names = dict.fromkeys(name for name in stack.functions[::-1] if name != "merge")
            expected[";".join(["sensors", *names])] += 1
    assert expected.total() > 100 and _folded(*DEMO, *options) == expected
    listed = Counter(";".join(["sensors", *s.functions[::-1]]) for s in script(*DEMO, *options))
    unspool("report", *DEMO, *options, "-o", tmp_path / "less.data")
    assert listed == expected == _folded(tmp_path / "less.data", *DEMO[1:], "--no-inline")


def test_a_kernel_stack_stays_the_kernels_without_its_first_frame(tmp_path):
    path, *kallsyms = profile_of(tmp_path, {"entry read copy": 2})
    unspool("report", path, *kallsyms, "--hide=copy", "-o", tmp_path / "less.data")
    assert _folded(tmp_path / "less.data", *kallsyms) == {"app;entry;read": 2}


def test_record_filters_as_it_runs():
    require_sampling()
    busy = "sh", "-c", "i=0; while [ $i -lt 30000 ]; do i=$((i+1)); done; exit 7"
    out = unspool("record", "--format=folded", "--hide=*", "--", *busy, status=7).out
    assert "sh" in [line.split()[0] for line in out.splitlines()] and "main" not in out
    out, err = unspool("record", "--format=folded", "--comm=other", "--", *busy, status=7)
    assert out == "" and "--comm other matches nothing" in err
