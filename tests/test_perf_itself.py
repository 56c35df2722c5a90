"""Recordings by this machine's perf, against what `perf script` makes of them."""

import subprocess
from pathlib import Path

import pytest

from tests.support import output, require, script
from tests.support.recording import perfs_stacks

_SOURCE = """
#include <stdlib.h>
#include <time.h>
#include <unistd.h>
#include <sys/wait.h>
static volatile int sink;
__attribute__((noipa)) void spin(void) { for (int i = 0; i < 1000000; i++) sink++; }
__attribute__((noipa)) void work(void) {
    while (clock() < CLOCKS_PER_SEC / 8) {
        *(volatile char *)malloc(4096) = 1; /* a page fault on whichever CPU it is sampled */
        spin();
    }
}
int main(void) { fork(); work(); wait(0); return 0; }
"""
_RECORD = ["perf", "record", "--no-bpf-event", "-F", "499", "-e", "cpu-clock:u"]


@pytest.fixture(scope="module")
def program(tmp_path_factory: pytest.TempPathFactory) -> Path:
    require("perf")
    folder = tmp_path_factory.mktemp("perf")
    if subprocess.run([*_RECORD, "-o", folder / "trial", "true"], capture_output=True).returncode:
        pytest.skip("needs the right to run perf record (sysctl kernel.perf_event_paranoid=2)")
    (folder / "busy.c").write_text(_SOURCE)
    output("cc", "-O0", "-g", "busy.c", "-o", "busy", cwd=folder)
    return folder / "busy"


@pytest.mark.parametrize(
    "options",
    [
        "--call-graph dwarf",
        "--call-graph dwarf -o -",
        "--call-graph dwarf -z -e task-clock:u",
        "--call-graph dwarf --buildid-mmap",
        "--call-graph dwarf --threads",
        "-g",
    ],
)
@pytest.mark.pitfall("compressed events")
def test_samples_and_stacks_equal_perfs(options: str, program: Path, tmp_path: Path) -> None:
    path, piped = tmp_path / "perf.data", options.endswith("-o -")
    command = [*_RECORD, "-o", path, *options.split(), program]
    done = subprocess.run(command, capture_output=True, check=True)
    if piped:
        path.write_bytes(done.stdout)
    theirs = {key: [name for _, name in frames] for key, frames in perfs_stacks(path).items()}
    ours = {(s["tid"], s["time_ns"], s["event"]): s for s in script(path, "--no-inline")}
    assert ours.keys() == theirs.keys()
    spinning = [key for key, names in theirs.items() if names[:1] == ["spin"] and "main" in names]
    assert len({tid for tid, _, _ in spinning}) == 2
    for key in spinning:
        depth = theirs[key].index("main") + 1
        assert ours[key].functions[:depth] == theirs[key][:depth]
        assert ours[key]["end"] == ("callchain" if options == "-g" else "outermost")


def test_each_member_of_a_group_that_its_leader_samples(program: Path, tmp_path: Path) -> None:
    group, path = "{cpu-clock:u,task-clock:u,page-faults:u}:S", tmp_path / "perf.data"
    output(*_RECORD[:-1], group, "-o", path, program)
    lines = output("perf", "script", "-i", path, "-F", "tid,period,event").splitlines()
    theirs = [(int(tid), int(period), event[:-1]) for tid, period, event in map(str.split, lines)]
    assert [(s["tid"], s["period"], s["event"]) for s in script(path)] == theirs
    assert len({event for *_, event in theirs}) == 3
