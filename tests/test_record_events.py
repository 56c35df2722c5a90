"""Recording several events at once."""

from pathlib import Path

import pytest

from tests.support import build, output, refusal, require, unspool
from tests.support.recording import perfs_stacks, require_sampling, script

_SOURCE = """
#include <sys/mman.h>
#include <time.h>
volatile long sum;
__attribute__((noinline)) void spin(void) { for (long n = 0; n < 1000000; n++) sum += n; }
__attribute__((noinline)) void touch(void) {
    volatile char *pages = mmap(0, 1 << 18, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int at = 0; at < 1 << 18; at += 4096) pages[at] = 1;
    munmap((void *)pages, 1 << 18);
}
/* Each runs for a time, as the kernel needs several ticks to fit a period to the frequency. */
int main(void) {
    sum = 0; /* so that spin has no fault of its own */
    while (clock() < CLOCKS_PER_SEC / 4) spin();
    while (clock() < CLOCKS_PER_SEC * 3 / 8) touch();
    return 0;
}
"""
_EVENTS = "cpu-clock:u", "page-faults:u"


@pytest.fixture(scope="module")
def program(tmp_path_factory: pytest.TempPathFactory) -> Path:
    require_sampling()
    return build("x86_64", tmp_path_factory.mktemp("events"), _SOURCE, "-O1").file


@pytest.mark.parametrize(
    "options",
    [("-e", _EVENTS[0], "-e", _EVENTS[1]), ("--raw", "-e", ",".join(_EVENTS), "-e", _EVENTS[0])],
)
def test_each_event_has_its_own_samples(options, program: Path, tmp_path: Path) -> None:
    unspool("record", *options, "-o", path := tmp_path / "out.data", program)
    stacks = script(path)

    def total(event: str, function: str) -> int:
        return sum(s["period"] for s in stacks if s["event"] == event and function in s.functions)

    assert total("cpu-clock:u", "spin") > total("cpu-clock:u", "touch")
    assert total("page-faults:u", "touch") > 10 * total("page-faults:u", "spin")
    assert {event for _, _, event in perfs_stacks(path)} == set(_EVENTS)


def test_the_event_that_is_refused_is_named(program: Path, tmp_path: Path) -> None:
    if list(Path("/sys/bus/event_source/devices").glob("cpu*")):
        pytest.skip("needs a machine with no hardware counters")
    words = "record", "-e", "cpu-clock,cycles", "-o", tmp_path / "out.data", program
    assert "cannot sample cycles" in refusal(*words)


def test_perf_is_told_how_many_cpus_there_are(program: Path, tmp_path: Path) -> None:
    require("perf")
    unspool("record", "-o", path := tmp_path / "out.data", program)
    count = output("getconf", "_NPROCESSORS_ONLN").strip()
    assert f"nrcpus avail : {count}\n" in output("perf", "report", "--header-only", "-i", path)
