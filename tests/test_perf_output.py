"""The `perf` output format, as docs/record.md defines it."""

import subprocess
from pathlib import Path

import pytest

from tests.fixtures.chains import recording
from tests.support import DEMO, PID, UNSPOOL, Event, PerfData, script, unspool
from tests.support.chain import JUNK
from tests.support.perfdata import BASIC, CALLCHAIN, IN_USER, RAW
from tests.support.recording import perfs_stacks

_METHODS = "context cfi exidx signal code frame-pointer callchain scan stitched"
_ENDS = (
    "outermost stack-truncated missing-binary binary-mismatch unreadable-memory no-rule bad-frame "
    "too-deep callchain no-stack guessed"
)


def _samples(*arguments, **options):
    return [{**stack, "source": None} for stack in script(*arguments, **options)]


@pytest.mark.parametrize("row", ["thumb", "ppc64", "riscv64"])
def test_a_converted_recording_reads_as_its_source_did(row, tmp_path):
    source, *sysroot = recording(row, tmp_path)
    unspool("report", source, *sysroot, "-o", path := tmp_path / "small.data")
    stacks = _samples(path, *sysroot)
    assert stacks == _samples(source, *sysroot)
    assert [stack["end"] for stack in stacks[:3]] == ["outermost", "outermost", "stack-truncated"]
    whole = perfs_stacks(path, "--symfs", sysroot[1])[PID, 10_000, "cpu-clock"]
    assert [name for _, name in whole] == ["leaf_return", "middle_return", "root_return"]


def test_perf_shows_the_demos_powerpc_stacks(tmp_path):
    unspool("report", *DEMO, "-o", path := tmp_path / "small.data")
    stacks, theirs = _samples(*DEMO), perfs_stacks(path, "--symfs", DEMO[-1])
    assert _samples(path, *DEMO[1:]) == stacks and len(theirs) == len(stacks)
    for stack in stacks:
        real = [frame["function"] for frame in stack["frames"] if frame["kind"] == "call"]
        found = theirs[stack["tid"], stack["time_ns"], stack["event"]]
        assert [name.partition(".")[0] for _, name in found] == real


def test_a_pipe_gets_perfs_format_for_pipes(tmp_path):
    source, *sysroot = recording("x86_64", tmp_path)
    command = [*UNSPOOL, "report", source, *sysroot, "--format", "perf"]
    data = subprocess.run(command, capture_output=True, check=True).stdout
    assert _samples("-", *sysroot, stdin=data) == _samples(source, *sysroot)
    (path := tmp_path / "piped.data").write_bytes(data)
    assert len(perfs_stacks(path)) == 4


def test_a_stack_that_no_record_can_hold_is_cut(tmp_path):
    data = PerfData("x86_64", Event(fields=BASIC | CALLCHAIN))
    data.sample(0x1000, chain=[IN_USER, *range(0x1000, 0x1000 + 7000)])
    unspool("report", data.write(tmp_path), "-o", path := tmp_path / "small.data")
    (stack,) = script(path)
    assert (stack.addresses, stack["end"]) == (list(range(0x1000, 0x1000 + 5999)), "too-deep")


def test_every_code_and_those_of_a_later_release():
    data, methods, ends = PerfData("x86_64", Event(fields=BASIC | CALLCHAIN | RAW)), 10, 12
    for end in range(ends):
        notes = b"UNSP\1" + bytes([end, 2, 0]) + b"".join(bytes([n, 0]) for n in range(methods))
        chain = [IN_USER, *range(0x1000, 0x1000 + methods)]
        data.sample(0x1000, chain=chain, parts={RAW: data.pack("I", len(notes)) + notes})
    stacks = data.unwind()
    assert [stack["end"] for stack in stacks] == [*_ENDS.split(), "callchain"]
    assert stacks[0].column("method") == [*_METHODS.split(), "callchain"]


def test_the_file_that_version_1_wrote():
    whole, in_kernel, cut, astray = script(Path(__file__).parent / "fixtures/chains-1.data")
    assert [s["time_ns"] for s in (whole, in_kernel, cut, astray)] == [
        10_000,
        20_000,
        30_000,
        40_000,
    ]
    assert (whole["pid"], whole["comm"], whole["event"]) == (PID, "program", "cpu-clock")
    assert (whole.column("method"), whole["end"]) == (["context", "cfi", "cfi"], "outermost")
    assert whole.column("module") == ["/bin/program"] * 3
    assert in_kernel.addresses == [0xC000_1000, 0xC000_2000, *whole.addresses]
    assert in_kernel.column("kind") == ["kernel"] * 2 + ["call"] * 3
    assert (cut.addresses, cut["end"]) == (whole.addresses[:1] * 2, "stack-truncated")
    assert (astray.addresses, astray["end"]) == ([JUNK], "no-stack")
