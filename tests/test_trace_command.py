"""What `unspool trace` does around the count: its options, its outputs, and bad ends."""

import gzip
import json
import os
import re
import shutil
import signal
import subprocess
from collections import Counter

import pytest

from tests.support import (
    UNSPOOL,
    Program,
    binutil,
    build,
    library,
    output,
    refusal,
    require_row,
    unspool,
)
from tests.support.tracing import SOURCES, folded, link, trace, without_plugins
from tests.support.viewers import callgrind_calls, callgrind_costs, pprof_costs

pytestmark = pytest.mark.usefixtures("shared_cache")


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("traced")
    return link("ppc32", folder / "traced", SOURCES / "traced.c", "-Wl,--build-id", "-static")


@pytest.fixture(scope="module")
def dynamic(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dynamic")
    return link("ppc32", folder / "traced", SOURCES / "traced.c", "-Wl,-z,lazy")


def calls_of(stacks):
    found = Counter()
    for path, count in stacks.items():
        found[path[-1]] += count
    return found


def test_the_program_keeps_its_streams_arguments_environment_and_status(program, monkeypatch):
    monkeypatch.setenv("GREETING", "a,b")
    monkeypatch.setenv("LD_GREETING", "c d")
    monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")
    out, err = unspool("trace", "traced", "echo", "-o", "", status=42, stdin=b"x")
    own, _, table = out.partition("instructions: ")
    assert own == "traced\necho\n-o\n\na,b c d x"
    assert err.startswith("first free descriptor 3\n")
    assert "calls" in table.splitlines()[1]


def test_collection_starts_and_stops_at_functions(program, tmp_path):
    options = "--event", "calls", "--start-at", "begin", "--stop-at", "end", "--stop-at", "stepz"
    calls, _, err = trace(tmp_path, *options, program, "phases")
    assert calls_of(calls) == {"begin": 2, "steps": 4, "step": 202}
    assert "--stop-at stepz matches no function that ran; did you mean step" in err


def test_the_c_library_is_the_sysroot_s_though_this_machine_has_one(tmp_path):
    """The loader would find ours through our ld.so.cache."""
    require_row("x86_64")
    source = """
        #define _GNU_SOURCE
        #include <dlfcn.h>
        #include <stdio.h>
        int main(void) { Dl_info file; dladdr(dlsym(0, "puts"), &file); puts(file.dli_fname); }
    """
    program = build("x86_64", tmp_path, source)
    (folder := program.sysroot / "lib64").mkdir()
    for name in ("ld-linux-x86-64.so.2", "libc.so.6"):
        shutil.copy(library("x86_64", name), folder)
    out = trace(tmp_path, "--sysroot", program.sysroot, "--", program.file).out
    assert out == f"{folder}/libc.so.6\n"


def test_stubs_can_be_kept(dynamic, tmp_path):
    kept = trace(tmp_path, "--keep-stubs", dynamic, "steps", 1).stacks
    hidden = trace(tmp_path, dynamic, "steps", 1).stacks
    ours = [path[path.index("main") + 1 :] for path in kept if "main" in path]
    assert {path[:2] for path in ours if path[:1] == ("strtol@plt",)} == {
        ("strtol@plt",),
        ("strtol@plt", "strtol"),
        ("strtol@plt", "[lazy binder]"),
    }
    seen_through = Counter()
    for path, count in kept.items():
        if "main" in path:
            seen_through[tuple(name for name in path if not name.endswith("@plt"))] += count
    assert seen_through.total() == sum(n for path, n in hidden.items() if "main" in path)
    main = min(seen_through, key=len)
    assert seen_through[main] == hidden[main] > kept[main]


def test_a_crash_gives_the_profile_so_far_and_the_stack(program, tmp_path):
    calls, _, err = trace(tmp_path, "--event", "calls", program, "crash", status=139)
    assert calls_of(calls).items() >= {"step": 10, "fall": 3, "crash": 1}.items()
    assert "was ended by SIGSEGV" in err
    frames = re.findall(r"#\d+ +\w+ (\w+)", err)
    assert frames[:5] == ["crash", "fall", "fall", "fall", "main"]


def test_a_function_that_faults_has_made_no_tail_call_to_the_handler(tmp_path):
    source = """
        #include <signal.h>
        #include <stdlib.h>
        __attribute__((noipa)) void faults(int *cell) { *cell = 1; }
        void on_fault(int number) { raise(SIGKILL); abort(); }
        int main(void) { signal(SIGSEGV, on_fault); faults(0); return 0; }
    """
    program = build("ppc32", tmp_path, source, "-O2 -static")
    err = trace(tmp_path, program.file, status=128 + signal.SIGKILL).err
    assert re.search(r" on_fault\+.*\)\n.* faults\+.*\)\n.* main\+", err)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_so_does_an_interruption(number, program, tmp_path):
    file = tmp_path / "out.folded"
    command = [*UNSPOOL, "trace", "--event", "calls", "-o", file, program, "idle"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(command, preexec_fn=restore, **pipes) as running:
        assert running.stdout.readline() == "ready\n"
        qemu = int(output("cat", f"/proc/{running.pid}/task/{running.pid}/children"))
        os.kill(qemu if number == signal.SIGKILL else running.pid, number)
        err = running.stderr.read()
    assert running.returncode == 128 + number
    assert calls_of(folded(file.read_text()))["step"] == 10
    assert re.search(rf"ended by {number.name}\n.* idle\+.* main\+", err, re.S)


@pytest.mark.pitfall("call graphs")
def test_recursion_and_loops_of_tail_calls_add_no_paths(program, tmp_path):
    short = trace(tmp_path, "--event", "calls", program, "recur", 10).stacks
    long = trace(tmp_path, "--event", "calls", program, "recur", 25).stacks
    assert short.keys() == long.keys()
    calls = calls_of(long)
    assert calls["branch"] == 2 * 121393 - 1  # by the 26th Fibonacci number
    assert calls["tick"] + calls["tock"] == 10 * 75025 + 1


def test_a_longjmp_that_addresses_cannot_place_is_reported(program, tmp_path):
    calls, _, err = trace(tmp_path, "--event", "calls", program, "guard")
    assert sum(n for path, n in calls.items() if path[-2:] == ("guard", "step")) == 1
    assert "1 jumps out of functions could have reached more than one frame" in err


def test_every_format_has_the_same_figures(program, tmp_path):
    arguments = "--start-at", "main", "--stop-at", "exit", program, "phases"
    stored = tmp_path / "out.callgrind"
    unspool("trace", "-o", stored, *arguments)
    assert callgrind_calls(stored)["steps", "step"] == 2212
    own, total = callgrind_costs(stored, "Ir")["step"]
    listing = output(binutil("ppc32", "objdump"), "--disassemble=step", program)
    assert own == total == 2212 * len(re.findall(r"^ *\w+:\t", listing, re.M))

    assert re.search(rf" {own:,} +2,212 +traced +step\n", unspool("report", stored).out)
    for name in ("out.pprof", "out.json.gz"):
        unspool("trace", "-o", tmp_path / name, *arguments)
    assert pprof_costs(tmp_path / "out.pprof", "-sample_index=instructions")["step"] == (own, own)
    threads = json.loads(gzip.decompress((tmp_path / "out.json.gz").read_bytes()))["threads"]
    whole = sum(cost for cost, _ in callgrind_costs(stored, "Ir").values())
    assert whole in [sum(thread["samples"]["weight"]) for thread in threads]

    unspool("trace", "--format", "gmon", "-o", tmp_path, *arguments)
    stem = tmp_path / f"gmon.{Program('ppc32', program.parent, '/traced').build_id.hex()}"
    flat = output(binutil("ppc32", "gprof"), "-b", "-p", f"{stem}.exe", f"{stem}.out")
    assert re.search(rf" {own}\.00 +2212 .* step\n", flat)


def test_a_diff_of_traces_has_no_noise(program, tmp_path):
    a, b, c = files = [tmp_path / f"{name}.callgrind" for name in "abc"]
    for file, count in zip(files, (5000, 5000, 5001), strict=True):
        unspool("trace", "-o", file, program, "steps", count)
    assert a.read_bytes() == b.read_bytes()
    unspool("diff", "--fail-over", "0", a, b)
    assert " step\n" in unspool("diff", "--fail-over", "0", a, c, status=3).out


def test_the_log_gives_the_same_result_as_the_plugin(dynamic, tmp_path):
    fast = trace(tmp_path, dynamic, "crash", status=139)
    slow = trace(
        tmp_path, "--qemu", without_plugins("ppc32", tmp_path), dynamic, "crash", status=139
    )
    own = lambda stacks: {path: n for path, n in stacks.items() if "main" in path}  # noqa: E731
    assert own(slow.stacks) == own(fast.stacks) != {}
    assert "loads no plugin" in slow.err and " crash+" in slow.err


def test_what_cannot_be_traced_is_named(dynamic, tmp_path, monkeypatch):
    assert "No such file" in refusal("trace", tmp_path / "absent")
    assert "not an ELF file" in refusal("trace", SOURCES / "traced.c")
    assert "check --qemu" in refusal("trace", "--qemu", tmp_path / "absent", dynamic)
    assert "not qemu-user" in refusal("trace", "--qemu", shutil.which("true"), dynamic)
    assert "its loader /lib/ld.so.1" in refusal("trace", "--sysroot", tmp_path, dynamic)
    assert "cannot be written" in refusal("trace", "-o", "/absent/out.txt", dynamic, "echo")
    assert "did not start" in unspool("trace", "--qemu", "qemu-arm", dynamic, status=1).err
    assert "needs samples" in unspool("trace", "--format", "perf", dynamic, status=2).err
    monkeypatch.setenv("PATH", str(tmp_path))
    assert re.search("qemu-ppc: .* qemu-user", refusal("trace", dynamic))
