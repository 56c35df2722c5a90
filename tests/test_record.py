"""`record` finds the chains that the workload's source guarantees."""

import shutil
import struct
import subprocess
from pathlib import Path

import pytest
import zstandard

from tests.support import require, unspool
from tests.support.recording import (
    perfs_stacks,
    require_sampling,
    script,
    serving,
    with_chain,
    workload,
)

pytestmark = pytest.mark.usefixtures("no_hang")

MAIN, THREAD = "main_spin main_work main", "thread_spin thread_work thread_main"
CHILD, PLUGIN = "child_spin child_work main", "plugin_spin plugin_entry use_plugin main"
MOMENT_NS = 60_000_000  # of CPU time, in each of them
PERF_RECORD_COMPRESSED = 81


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    built = {}

    def program(row="x86_64"):
        if row not in built:
            built[row] = workload(row, tmp_path_factory.mktemp(row))
        return built[row]

    return program


@pytest.fixture
def path(tmp_path):
    return tmp_path / "out.data"


def _run(program):
    return "--", program, "run", program.with_name("plugin")


def _nanoseconds(stacks):
    return sum(stack["period"] for stack in stacks)


@pytest.fixture(scope="module", params=["x86_64", "i386"])
def recorded(request, programs):
    program = programs(request.param)
    path = program.with_name("run.data")
    unspool("record", "-o", path, *_run(program))
    return path, script(path)


def test_threads_children_and_plugins(recorded):
    main, thread, child, plugin = (
        with_chain(recorded[1], chain) for chain in (MAIN, THREAD, CHILD, PLUGIN)
    )
    assert main[0]["pid"] == main[0]["tid"] == thread[0]["pid"] != thread[0]["tid"]
    assert child[0]["pid"] != main[0]["pid"]
    for stacks in (main, thread, child, plugin):
        assert _nanoseconds(stacks) > MOMENT_NS / 2
        assert {(stack["comm"], stack["event"]) for stack in stacks} == {("workload", "cpu-clock")}


def test_the_vdso(recorded):
    assert any("[vdso]" in s.column("module") for s in with_chain(recorded[1], "read_clock main"))


def test_kernel_frames_lie_below_the_users(recorded):
    require_sampling(1)
    stacks = with_chain(recorded[1], "read_zeros main")
    assert sum("vfs_read" in stack.functions for stack in stacks) > len(stacks) / 2
    for stack in stacks:
        in_kernel = [kind == "kernel" for kind in stack.column("kind")]
        assert in_kernel == sorted(in_kernel, reverse=True)


def test_perf_reads_the_same_stacks(recorded):
    path, stacks = recorded
    theirs = perfs_stacks(path)
    assert len(theirs) == len(stacks)
    for stack in stacks:
        frames = [f for f in stack["frames"] if f["kind"] != "tail-call"]
        found = theirs[stack["tid"], stack["time_ns"], stack["event"]]
        assert len(found) == len(frames)
        for (address, name), frame in zip(found, frames, strict=True):
            assert hex(address) in (frame["address"], frame["module_address"])
            if frame["module"] and Path(frame["module"]).parent == path.parent:
                assert name == frame["function"] or frame["function"].endswith("@plt")


def test_no_stack_bytes_are_kept_unless_raw(programs, path):
    """The word is in a local too: a copy can stop at an untouched page below the environment."""

    def contents():
        data = path.read_bytes()
        at, length = struct.unpack_from("<QQ", data, 40)  # of the records
        end, inflater, pieces = at + length, zstandard.ZstdDecompressor().decompressobj(), [data]
        while at < end:
            kind, _, size = struct.unpack_from("<IHH", data, at)
            if kind == PERF_RECORD_COMPRESSED:
                pieces.append(inflater.decompress(data[at + 8 : at + size]))
            at += size
        return b"".join(pieces)

    (path.parent / "run").write_text(f"exec env -i WORD=swordfish {programs()} secret")
    command = "--stack-size", 32768, "-o", path, "sh", path.parent / "run"
    unspool("record", *command)
    assert b"workload\0" in contents() and b"swordfish" not in contents()
    unspool("record", "--raw", *command)
    assert b"swordfish" in contents()


def test_raw_is_unwound_later_by_us_and_by_perf(programs, path):
    err = unspool("record", "--raw", "-o", path, *_run(programs())).err
    stacks, theirs = script(path), perfs_stacks(path)
    assert err.startswith(f"{len(stacks):,} samples")
    for chain in (MAIN, THREAD, CHILD, PLUGIN):
        for stack in with_chain(stacks, chain):
            if stack.functions[0] == chain.split()[0]:
                frames = theirs[stack["tid"], stack["time_ns"], stack["event"]]
                assert " ".join(name for _, name in frames).startswith(chain)


def test_perf_unwinds_a_raw_recording_of_a_running_process(programs, path):
    with serving(programs()) as process:
        unspool("record", "--raw", "--pid", process.pid, "-d", 0.2, "-o", path)
    chains = [" ".join(name for _, name in frames) for frames in perfs_stacks(path).values()]
    assert sum(THREAD in chain for chain in chains) == len(with_chain(script(path), THREAD))


@pytest.mark.parametrize("row", ["x86_64", "i386"])
def test_a_running_process_whose_file_is_deleted(row, programs, path):
    copy = Path(shutil.copy(programs(row), path.parent))
    with serving(copy) as process:
        copy.unlink()
        unspool("record", "--pid", process.pid, "--duration", 0.3, "-o", path)
        assert process.poll() is None
    stacks = script(path)
    assert {stack["pid"] for stack in stacks} == {process.pid}
    with_chain(stacks, THREAD)


@pytest.mark.pitfall("processes already running")
def test_all_processes(programs, path):
    require_sampling(0)
    with serving(programs()) as first, serving(programs("i386")) as second:
        unspool("record", "--all", "-d", 0.2, "--methods", "cfi", "-o", path)
    stacks = script(path)
    for process in (first, second):
        with_chain([stack for stack in stacks if stack["pid"] == process.pid], THREAD)


@pytest.mark.pitfall("containers")
def test_a_program_that_is_gone_with_its_mount_namespace(programs, path):
    require("unshare")
    inside = path.parent / "inside"
    inside.mkdir()
    unshare = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("needs the right to make namespaces")
    steps = f"mount -t tmpfs none {inside} && cp {programs()} {inside} && {inside}/workload sleep"
    unspool("record", "-o", path, *unshare, "sh", "-c", steps)
    assert not list(inside.iterdir())
    assert with_chain(script(path), MAIN)[0].column("module").count(f"{inside}/workload") >= 3


def test_short_lives_of_two_builds_at_one_path(programs, path):
    place = path.parent / "brief"
    steps = [f"cp {programs(row)} {place}; {place} deep; rm {place}" for row in ("x86_64", "i386")]
    unspool("record", "--stack-size", 32768, "-o", path, "sh", "-c", "; ".join(steps))
    stacks = with_chain(script(path), "deep_spin " + "descend " * 21 + "main")
    assert len({stack["pid"] for stack in stacks}) == 2


@pytest.mark.pitfall("short stack copy")
def test_the_stack_size_and_the_advice_to_raise_it(programs, path):
    options = "--methods", "cfi", "--stack-size", 4096, "-o", path
    err = unspool("record", *options, programs(), "deep").err
    assert "4096 bytes of stack were copied; record with --stack-size 16384" in err
    assert unspool("report", path, "--no-inline").err == err
    assert {s["end"] for s in script(path) if "deep_spin" in s.functions} == {"stack-truncated"}


@pytest.mark.parametrize("row", ["x86_64", "i386"])
def test_a_cut_copy_goes_on_by_the_kernels_frame_pointers(row, path):
    """Every sample is as deep as the next, so that none can lend the others its callers."""
    program = workload(row, path.parent, "-fno-omit-frame-pointer")
    unspool("record", "-o", path, program, "deep")
    stacks = [stack for stack in script(path) if stack.functions[0] == "deep_spin"]
    assert stacks
    for stack in stacks:
        assert stack.functions[:23] == ["deep_spin", *["descend"] * 21, "main"]
        assert (stack.column("method")[2], stack.column("method")[22]) == ("cfi", "stitched")
    for stack in script(path, "--methods", "cfi"):
        assert "stitched" not in stack.column("method")
        assert "deep_spin" not in stack.functions or stack["end"] == "stack-truncated"


def test_the_frequency_and_the_event(programs, path):
    unspool("record", "-F", 4000, "-e", "task-clock:u", "-o", path, programs(), "sleep")
    stacks = script(path)
    assert {(stack["event"], stack["period"]) for stack in stacks} == {("task-clock:u", 250_000)}
    assert "kernel" not in {kind for stack in stacks for kind in stack.column("kind")}
    assert len(with_chain(stacks, MAIN)) > MOMENT_NS / 250_000 / 2


def test_the_default_file_and_other_formats(programs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    unspool("record", "--no-inline", "-o", "out.folded", programs(), "sleep")
    assert ";main;main_work;main_spin " in Path("out.folded").read_text()
    assert not Path("unspool.data").exists()
    unspool("record", programs(), "sleep")
    with_chain(script("unspool.data"), MAIN)


@pytest.mark.parametrize("raw", [(), ("--raw",)])
def test_waits_are_weighted_by_their_length(raw, programs, path):
    require_sampling(1)
    unspool("record", "--off-cpu", *raw, "-o", path, programs(), "sleep")
    stacks = script(path)
    waits = [stack for stack in stacks if stack["event"] == "off-cpu"]
    short, long = (_nanoseconds(with_chain(waits, f"{n}_wait main")) for n in ("short", "long"))
    assert short > 0.099e9 and long > 0.299e9
    assert _nanoseconds(waits) < stacks[-1]["time_ns"] - stacks[0]["time_ns"] + short
    assert not [stack for stack in waits if "main_spin" in stack.functions]  # if it was preempted

    lines = unspool("report", path, "--no-inline", "--format", "folded").out.splitlines()

    def weight(*parts):
        return sum(int(line.split()[-1]) for line in lines if all(part in line for part in parts))

    assert weight(";long_wait;", ";[off-cpu] ") == long
    assert weight(";main_spin") == _nanoseconds(with_chain(stacks, MAIN))
    assert f"off-cpu: {_nanoseconds(waits):,} ns" in unspool("report", path, "--no-inline").out


def test_a_wait_that_outlasts_the_recording(programs, path):
    require_sampling(1)
    with serving(programs()) as process:
        unspool("record", "--off-cpu", "-p", process.pid, "-d", 0.3, "-o", path)
    waits = [stack for stack in script(path) if stack["event"] == "off-cpu"]
    assert _nanoseconds(with_chain(waits, "wait_for_input main")) > 0.29e9
