"""`record --via` and `stack --via`, with this machine for the board."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import faults, refusal, unspool
from tests.support.agents import Marked, counts, via_script, with_own_mounts, without_perf
from tests.support.command import UNSPOOL
from tests.support.faults import chain, require_native, require_ptrace, running, stack, until
from tests.support.recording import (
    children,
    let_run,
    perfs_stacks,
    require_sampling,
    script,
    serving,
    with_chain,
    workload,
)
from tests.support.tools import output, require, require_python_for_perf

pytestmark = pytest.mark.usefixtures("shared_cache")

HERE = "--via", "sh -c"


@pytest.fixture
def program(tmp_path: Path) -> Path:
    require_native()
    return workload("x86_64", tmp_path)


@pytest.fixture(params=["events", "ptrace"])
def via(request: pytest.FixtureRequest, tmp_path: Path) -> str:
    if request.param == "events":
        return "sh -c"
    require_ptrace()
    return f"{without_perf('x86_64', tmp_path)} sh -c"


def _is_traced_or_stopped(pid: int) -> bool:
    states = "".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/status"))
    return bool(re.search(r"^State:\t[Tt]|^TracerPid:\t[1-9]", states, re.M))


@pytest.mark.parametrize("row", ["x86_64", "i386"])
def test_a_command(row: str, via: str, tmp_path: Path) -> None:
    """With its thread, its child and its plugin. ptrace needs longer for each."""
    require_native()
    moment = 60 if via == "sh -c" else 250
    program, path = workload(row, tmp_path, f"-DMOMENT_MS={moment}"), tmp_path / "out.data"
    words = program, "run", program.with_name("plugin")
    said = unspool("record", "--via", via, "-o", path, "--", *words).err
    assert ("sampled by ptrace, 99 times a second" in said) == (via != "sh -c")
    stacks = script(path)
    with_chain(stacks, "main_spin main_work main")
    with_chain(stacks, "thread_spin thread_work thread_main")
    with_chain(stacks, "child_spin child_work main")
    with_chain(stacks, "read_clock main")
    assert via != "sh -c" or with_chain(stacks, "plugin_spin plugin_entry use_plugin main")


def test_a_stripped_program_of_debians(via: str, tmp_path: Path) -> None:
    require("xz")
    require_sampling()
    with (
        Path("/dev/urandom").open("rb") as noise,
        subprocess.Popen(["xz"], stdin=noise, stdout=subprocess.DEVNULL) as xz,
    ):
        try:
            options = "-d", 0.5, "--stack-size", 32768, "-o", tmp_path / "profile.html"
            said = unspool("record", "--via", via, "--pid", xz.pid, *options).err
            assert xz.poll() is None and not _is_traced_or_stopped(xz.pid)
        finally:
            xz.kill()
    samples, whole = counts(said)
    assert whole >= 0.95 * samples > 0


_SWAPS = """
#include <dlfcn.h>
#include <time.h>
#ifdef NAME
void NAME(void) {
    for (long end = clock() + 700000; clock() < end;)
        for (volatile int n = 99999; n--;);
}
#else
static inline __attribute__((always_inline)) void run(const char *path, const char *name) {
    void *library = dlopen(path, RTLD_NOW);
    ((void (*)(void))dlsym(library, name))();
    dlclose(library);
}
__attribute__((noipa)) void with_one(void) { run("./one.so", "one"); __asm__(""); }
__attribute__((noipa)) void with_two(void) { run("./two.so", "two"); __asm__(""); }
int main(void) { with_one(), with_two(); return 0; }
#endif
"""


def test_a_library_in_the_place_of_another(via: str, tmp_path: Path) -> None:
    require_sampling()
    (tmp_path / "swaps.c").write_text(_SWAPS)
    for name in "one", "two":
        output(
            "cc", "-shared", "-fPIC", f"-DNAME={name}", "swaps.c", "-o", f"{name}.so", cwd=tmp_path
        )
    output("cc", "-O2", "swaps.c", "-o", "swaps", cwd=tmp_path)
    command = "sh", "-c", f"cd {tmp_path} && exec ./swaps"
    unspool("record", "--via", via, "-o", tmp_path / "out.data", "--", *command)
    stacks = script(tmp_path / "out.data")
    with_chain(stacks, "one with_one main")
    with_chain(stacks, "two with_two main")


def test_waits(via: str, program: Path, tmp_path: Path) -> None:
    """They last 0.1 and 0.3 s."""
    require_sampling(1)
    unspool("record", "--via", via, "--off-cpu", "-o", tmp_path / "out.data", program, "sleep")
    waits = [each for each in script(tmp_path / "out.data") if each["event"] == "off-cpu"]
    for name, least in ("short_wait", 0.05), ("long_wait", 0.2):
        assert least < sum(each["period"] for each in with_chain(waits, f"{name} main")) / 1e9


def test_a_thread_that_is_blocked_already(program: Path, tmp_path: Path) -> None:
    require_sampling(1)
    with serving(program) as server:
        unspool(
            "record", *HERE, "--off-cpu", "-p", server.pid, "-d", 0.2, "-o", tmp_path / "a.data"
        )
    with_chain(script(tmp_path / "a.data"), "wait_for_input main")


def test_every_process(via: str, program: Path, tmp_path: Path) -> None:
    require_sampling(0)
    options = "--all", "-d", 0.5, "--comm", "workload", "--format", "folded", "--no-inline"
    with serving(program):
        folded = unspool("record", "--via", via, *options).out
    assert "thread_main;thread_work;thread_spin" in folded


def test_several_events_and_raw(program: Path, tmp_path: Path) -> None:
    path, events = tmp_path / "raw.data", ("-e", "task-clock:u,faults")
    unspool("record", *HERE, "--raw", *events, "-F", 2000, "-o", path, program, "sleep")
    stacks = script(path)
    assert {each["event"] for each in stacks} == {"task-clock:u", "faults"}
    with_chain(stacks, "main_spin main_work main")
    theirs = ([name for _, name in frames[:3]] for frames in perfs_stacks(path).values())
    assert ["main_spin", "main_work", "main"] in theirs


def test_names_of_generated_code(tmp_path: Path) -> None:
    require_sampling()
    source = (
        "import os\ndef busy_in_python():\n sum(range(10**7))\nbusy_in_python()\nprint(os.getpid())"
    )
    words = require_python_for_perf(), "-X", "perf", "-c", source
    pid = int(unspool("record", *HERE, "-o", tmp_path / "jit.data", "--", *words).out)
    Path(f"/tmp/perf-{pid}.map").unlink()
    assert (
        "py::busy_in_python" in unspool("report", tmp_path / "jit.data", "--format", "folded").out
    )


def test_arguments_are_text_and_the_status_is_the_commands(tmp_path: Path) -> None:
    require_sampling()
    words = ["a b", f"$(touch {tmp_path}/ran)", "'\"`;", "", "*", "new\nline", "é", "--pid=1"]
    source = 'printf "[%s]" "$@"; echo complaint >&2; exit 7'
    command = "sh", "-c", source, "name", *words
    out, err = unspool("record", *HERE, "-o", tmp_path / "out.data", "--", *command, status=7)
    assert out == "".join(f"[{word}]" for word in words) and err.startswith("complaint\n")
    assert not (tmp_path / "ran").exists()


def test_a_reader_that_pauses_and_then_leaves(tmp_path: Path) -> None:
    """Samples go on while the command waits for it."""
    require_sampling()
    path, source = tmp_path / "out.data", "(while :; do :; done) & exec yes"
    with running(*UNSPOOL, "record", *HERE, "-o", path, "--", "sh", "-c", source) as recorder:
        until(path.exists)
        size = path.stat().st_size
        until(lambda: path.stat().st_size > size + 1000)
        assert recorder.stdout.read(4) == b"y\ny\n"
        recorder.stdout.close()
        assert recorder.wait(60) == 128 + signal.SIGPIPE


def test_all_of_a_long_output_comes(tmp_path: Path) -> None:
    require_sampling()
    printed = unspool("record", *HERE, "-o", tmp_path / "out.data", "seq", 500_000).out
    assert printed.split() == list(map(str, range(1, 500_001)))


def _elsewhere(program: Path) -> str:
    """A board on which the program's folder is at /mnt."""
    return with_own_mounts(f"mount --bind {program.parent} /mnt")


@pytest.mark.parametrize("flags", ["", "-Wl,--build-id=none"])
def test_a_binary_is_fetched_once(flags: str, tmp_path: Path, home: Path, monkeypatch) -> None:
    require_native()
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / ".cache"))
    program, path = workload("x86_64", tmp_path, flags), tmp_path / "out.data"
    options = "--via", _elsewhere(program), "--no-inline"

    def fetched() -> dict[Path, int]:
        folded = unspool("record", *options, "--format", "folded", "/mnt/workload", "sleep").out
        assert "main;main_work;main_spin" in folded
        return {copy: copy.stat().st_ino for copy in home.glob(".cache/unspool/boards-*/*")}

    first = fetched()
    assert [copy.read_bytes() for copy in first] == [program.read_bytes()] and fetched() == first
    unspool("record", *options, "-o", path, "/mnt/workload", "sleep")
    shutil.rmtree(next(iter(first)).parent)
    with_chain(script(path), "main_spin main_work main")
    assert {folder.name for folder in (home / ".debug").iterdir()} == {".build-id", "[board]"}


@pytest.mark.parametrize("first", ["a.folded", "a.data"])
def test_a_stripped_copy_does_not_hide_the_same_builds_names(
    first: str, program: Path, tmp_path: Path, home: Path, monkeypatch
) -> None:
    """The perf format leaves a second copy, in ~/.debug."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / ".cache"))
    whole, board = program.read_bytes(), ("--via", _elsewhere(program), "--no-inline")
    output("strip", program)
    unspool("record", *board, "-o", tmp_path / first, "/mnt/workload", "sleep")
    program.write_bytes(whole)
    unspool("record", *board, "-o", tmp_path / "b.data", "/mnt/workload", "sleep")
    with_chain(script(tmp_path / "b.data"), "main_spin main_work main")
    folded = unspool("record", *board, "--format", "folded", "/mnt/workload", "sleep").out
    assert "main;main_work;main_spin" in folded


def test_a_rebuild_of_the_same_size_and_time(tmp_path: Path) -> None:
    require_native()
    program = workload("x86_64", tmp_path, "-Wl,--build-id=none")
    words = "record", *HERE, "--no-inline", "--format", "folded", program, "deep"
    assert ";deep_spin" in unspool(*words).out
    before = program.stat()
    program.write_bytes(program.read_bytes().replace(b"deep_spin", b"deep_turn"))
    os.utime(program, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert ";deep_turn" in unspool(*words).out


def test_a_sysroot_names_a_stripped_file_with_no_build_id(tmp_path: Path, monkeypatch) -> None:
    """With no cache, too."""
    require_native()
    program = workload("x86_64", tmp_path, "-Wl,--build-id=none")
    (tmp_path / "root/mnt").mkdir(parents=True)
    shutil.copy(program, tmp_path / "root/mnt")
    output("strip", program)
    monkeypatch.setenv("XDG_CACHE_HOME", "/proc/none")
    options = "--via", _elsewhere(program), "--sysroot", tmp_path / "root", "--no-inline"
    out = unspool("record", *options, "--format", "folded", "/mnt/workload", "sleep").out
    assert "main;main_work;main_spin" in out


def test_a_file_that_was_never_fetched_is_not_ours_later(tmp_path: Path) -> None:
    """It has no build-id, and seems to be overwritten all the time."""
    require_native()
    program, path = workload("x86_64", tmp_path, "-Wl,--build-id=none"), tmp_path / "out.data"
    command = f"while :; do touch {program}; done & {program} sleep"
    assert "overwritten" in unspool("record", *HERE, "-o", path, "--", "sh", "-c", command).err
    assert not any("main_spin" in each.functions for each in script(path))


def test_a_local_build_comes_first(program: Path, tmp_path: Path, home: Path, monkeypatch) -> None:
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / ".cache"))
    (tmp_path / "build").mkdir()
    shutil.copy(program, tmp_path / "build/renamed")
    output("strip", program)
    options = "--via", _elsewhere(program), "--debug-dir", tmp_path / "build"
    folded = unspool("record", *options, "--format", "folded", "/mnt/workload", "sleep").out
    assert "main;main_work;main_spin" in folded and not list(home.glob(".cache/unspool/boards-*/*"))


def test_our_file_at_the_same_path_is_not_taken(tmp_path: Path) -> None:
    """Neither has a build-id. The board's has been deleted by the time that it is fetched."""
    require_native()
    program = workload("x86_64", tmp_path, "-Wl,--build-id=none")
    board = with_own_mounts(
        f"mount -t tmpfs none /mnt && cp {program} /mnt/sh && mount --bind /mnt {program.parent}"
    )
    shutil.copy("/bin/true", program.with_name("sh"))
    command = f"{program.with_name('sh')} sleep; rm /mnt/sh"
    folded = unspool("record", "--via", board, "--format", "folded", "sh", "-c", command).out
    assert "main;main_work;main_spin" in folded


@pytest.mark.parametrize("row", ["x86_64", "i386"])
def test_a_sleeping_process(row: str, tmp_path: Path) -> None:
    """Its program has been deleted, and has no build-id."""
    require_ptrace()
    program = faults.native(tmp_path, "-O2 -g -static -Wl,--build-id=none", row)
    with running(program.file, "wait") as process:
        tids = list(map(int, process.stdout.readline().split()))
        until(lambda: Path(f"/proc/{process.pid}/stat").read_text().split()[2] == "S")
        program.file.unlink()
        threads = stack(*HERE, "--pid", tids[1])
        assert not _is_traced_or_stopped(process.pid)
    assert [(each["pid"], each["tid"]) for each in threads] == [(tids[0], tid) for tid in tids]
    assert list(map(chain, threads)) == [["echo", "main"], ["idle"], ["idle"]]


def test_ptrace_loses_no_signal(tmp_path: Path) -> None:
    require_ptrace()
    with running(faults.native(tmp_path).file, "pester") as process:
        process.stdout.readline()
        options = "--pid", process.pid, "-d", 1, "--format", "top", "--no-inline"
        unspool("record", "--via", f"{without_perf('x86_64', tmp_path)} sh -c", *options)
        assert process.poll() is None


def _recording(via: str, path: Path, *target: object) -> subprocess.Popen[str]:
    """Once it has written samples."""
    words = *UNSPOOL, "record", "--via", via, "--no-inline", "-o", path, *map(str, target)
    recorder = subprocess.Popen(words, stderr=subprocess.PIPE, text=True, start_new_session=True)
    until(lambda: path.exists() or recorder.poll() is not None)
    return recorder


@pytest.mark.parametrize("victim", ["connection", "agent", "unspool", "ctrl-c", "timeout"])
def test_the_board_is_left_clean(victim: str, via: str, program: Path, tmp_path: Path) -> None:
    """The command is a shell whose child does the work."""
    board, path, scratch = Marked(), tmp_path / "out.data", tmp_path / "scratch"
    scratch.mkdir()
    command = "sh", "-c", f"sleep 1000 | {program} serve >/dev/null; true"
    with _recording(board.via(f"TMPDIR={scratch} {via}"), path, *command) as recorder:
        processes = board.processes()
        let_run(next(pid for pid, name in processes.items() if name == "workload"), 0.6)
        assert list(scratch.iterdir()) == []
        if victim in ("ctrl-c", "timeout"):
            os.killpg(recorder.pid, signal.SIGINT if victim == "ctrl-c" else signal.SIGTERM)
        else:
            agent = min(pid for pid, name in processes.items() if name == "unspool-agent")
            pids = {
                "connection": children(recorder.pid)[0],
                "agent": agent,
                "unspool": recorder.pid,
            }
            os.kill(pids[victim], signal.SIGKILL)
        said = recorder.communicate()[1]
    assert recorder.returncode == {"ctrl-c": 130, "timeout": 143, "unspool": -9}.get(victim, 1)
    assert ("was lost" in said) == (victim in ("connection", "agent")) and "Traceback" not in said
    until(lambda: not board.processes())
    with_chain(script(path), "main_spin main_work main")


def test_a_process_runs_on_when_the_agent_is_killed(
    via: str, program: Path, tmp_path: Path
) -> None:
    board = Marked()
    with serving(program) as server:
        with _recording(board.via(via), tmp_path / "out.data", "--pid", server.pid) as recorder:
            os.kill(max(board.processes()), signal.SIGKILL)
            recorder.communicate()
        let_run(server.pid, 0.05)
        assert not _is_traced_or_stopped(server.pid)


def test_a_command_that_ignores_the_end_of_the_duration_is_killed(tmp_path: Path) -> None:
    require_sampling()
    board, command = Marked(), ("sh", "-c", "trap '' TERM; sleep 1000")
    unspool(
        "record", "--via", board.via(), "-d", 0.3, "-o", tmp_path / "a.data", *command, status=137
    )
    assert not board.processes()


_SLOW_LINK = """
import os, time
while data := os.read(0, 4096):
    os.write(1, data)
    time.sleep(len(data) / 150_000)
"""


def test_a_slow_link_loses_samples_and_counts_them(tmp_path: Path) -> None:
    """The program has noise on its stack, and uses one second of CPU time."""
    require_sampling()
    source = """
        #include <time.h>
        int main(void) {
            volatile unsigned noise[1500], next = 1;
            while (clock() < CLOCKS_PER_SEC)
                for (int n = 0; n < 150000; n++) noise[n % 1500] = next = next * 69069 + 1;
        }"""
    (tmp_path / "noisy.c").write_text(source)
    output("cc", "-O2", "noisy.c", "-o", "noisy", cwd=tmp_path)
    slow = via_script(f'sh -c "$1" | {shlex.join([sys.executable, "-c", _SLOW_LINK])}')
    options = "-e", "cpu-clock:u", "--format", "top", "--no-inline"
    said = unspool("record", "--via", slow, *options, tmp_path / "noisy").err
    samples, whole = counts(said)
    lost = int(re.search(r"([\d,]+) samples were lost", said)[1].replace(",", ""))
    assert whole >= samples - 5 > 0 and lost > samples and 800 < samples + lost < 1300


def test_a_banner(program: Path) -> None:
    banner = via_script('printf "Welcome\\0\\377\\nno newline"; echo Notice >&2; exec sh -c "$1"')
    out, err = unspool("record", "--via", banner, "--format", "folded", program, "sleep")
    assert "main_spin" in out and "Welcome" not in out + err


@pytest.mark.parametrize("shell", ["bash", "busybox sh"])
def test_other_shells(shell: str, tmp_path: Path) -> None:
    """busybox has links for sh and cat alone."""
    require("busybox")
    for name in "sh", "cat", *(("chmod", "rm") if shell == "bash" else ()):
        real = shutil.which("busybox" if shell != "bash" else name.replace("sh", "bash"))
        (tmp_path / name).symlink_to(real)
    via = f"env -i PATH={tmp_path} TMPDIR={tmp_path} sh -c"
    before = set(tmp_path.iterdir())
    assert "no such process" in refusal("stack", "--via", via, "--pid", 4194304)
    assert set(tmp_path.iterdir()) == before


@pytest.mark.parametrize("options", ["noexec", "ro", "size=4k"])
def test_a_tmp_that_will_not_do(options: str) -> None:
    board = with_own_mounts(f"unset TMPDIR; mount -t tmpfs -o {options} none /tmp")
    assert "no such process" in refusal("stack", "--via", board, "--pid", 4194304)


def test_no_folder_will_do() -> None:
    folders = "/tmp /dev/shm /run /var/tmp"
    mounts = f"for at in {folders}; do mount -t tmpfs -o noexec none $at; done"
    board = with_own_mounts(
        f"export TMPDIR= HOME=/tmp; {mounts}; cd /tmp; mount -o remount,bind,ro /dev"
    )
    assert "read-only, full or noexec; set TMPDIR" in refusal("stack", "--via", board, "--pid", 1)


def test_an_unknown_architecture(tmp_path: Path) -> None:
    (tmp_path / "uname").write_text("#!/bin/sh\necho 's390x\033[2J'\n")
    (tmp_path / "uname").chmod(0o755)
    said = refusal("stack", "--via", f"env PATH={tmp_path}:/bin sh -c", "--pid", 1)
    assert "its architecture is s390x" in said and "\033" not in said


def test_no_right_to_sample(tmp_path: Path) -> None:
    require_native()
    denied = without_perf("x86_64", tmp_path, "-DREFUSAL=EPERM -DNOR_PTRACE")
    said = refusal("record", "--via", f"{denied} sh -c", "-o", tmp_path / "out.data", "true")
    assert "seccomp" in said and "SYS_PTRACE" in said and not (tmp_path / "out.data").exists()


@pytest.mark.parametrize(
    ("via", "target", "said"),
    [
        ("no-such-ssh", "true", "no-such-ssh cannot be run"),
        (via_script("echo 'No route to host' >&2; exit 255"), "true", "(No route to host)"),
        ("true", "true", "no shell answers"),
        ("yes", "true", "past the limit"),
        (via_script('sh -c "$1" | sed -u "s/$/\\r/"'), "true", "has a terminal"),
        ("sh -c", "no-such-command", "no-such-command cannot be run"),
        ("sh -c", "--pid=4194304", "there is no such process"),
    ],
)
def test_refusals(via: str, target: str, said: str, tmp_path: Path) -> None:
    require_sampling()
    assert said in refusal("record", "--via", via, "-o", tmp_path / "out.data", target)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "words",
    [
        "stack --ssh board core",
        "stack --ssh=-oProxyCommand=true --pid 1",
        "record --ssh board --via sh true",
        "record --via= true",
        'record --via=" true',
    ],
)
def test_bad_usage(words: str) -> None:
    assert "Usage:" in unspool(*words.split(), status=2).err
