"""--ssh, on real kernels under qemu-system that have busybox and dropbear alone."""

import os
import re
import shlex
import signal
import subprocess
from itertools import groupby
from pathlib import Path

import pytest

from tests.support import binutil, faults, output, refusal, unspool
from tests.support.agents import agent, counts, without_perf
from tests.support.board import BOARDS, Board, booted
from tests.support.command import UNSPOOL
from tests.support.faults import CHAINS, chain, stack, until
from tests.support.programs import build
from tests.support.recording import children, script, with_chain
from tests.support.running import SOURCES, functions, link

_XZ = "while :; do cat /usr/lib/*/lib*.so*; done | xz -T1 >/dev/null"
_ON_BOARD = "--ssh", "root@board"


def _state(board: Board) -> bytes:
    """Its files, and its processes with whether each is stopped or traced."""
    files = "find /tmp /run /var /root /home /dev/shm /dev/.[a-z]* 2>/dev/null | sort"
    listed = "set -- /proc/[0-9]*"  # before this shell starts any process of its own
    running = 'for p in "$@"; do [ -e $p/exe ] && [ $p != /proc/$$ ] && cat $p/comm; done'
    held = r"cat /proc/[0-9]*/task/*/status | grep -E '^(State:.[Tt]|TracerPid:.[1-9])'"
    # That of the last connection may or may not have ended yet.
    return board.run(f"{listed}; {running} | grep -v dropbear; {files}; {held}").stdout


def _start(board: Board, command: str, name: str) -> int:
    board.run(f"setsid sh -c {shlex.quote(command)} </dev/null >/dev/null 2>&1 &")
    until(lambda: board.run(f"pidof {name}").stdout)
    return int(board.run(f"pidof {name}").stdout)


def _profiles_a_stripped_program(board: Board, pid: int, folder: Path) -> None:
    page, options = folder / "profile.html", ("-d", 2, "--stack-size", 32768)
    said = unspool("record", *_ON_BOARD, "--pid", pid, *options, "-o", page).err
    samples, whole = counts(said)
    print(said)
    assert samples > 100 and whole >= 0.95 * samples and page.stat().st_size


def _names_outlast_the_connection(board: Board, folder: Path) -> None:
    """Of the program, its plugin, the vDSO and the kernel."""
    source = (SOURCES / "workload.c").read_text()
    if board.row.startswith("mips"):  # on a busy host, its timer mostly fires as the clock is read
        source = f"#define MOMENT_MS 1000\n{source}"
    for name, flags in ("plugin", "-shared -fPIC -DPLUGIN"), ("workload", "-pthread"):
        built = build(board.row, folder, source, f"-O2 {flags}", name=f"{name}.c").file
        board.put(built, f"/{name}")
        built.unlink()
    path = folder / "workload.data"
    unspool("record", *_ON_BOARD, "-o", path, "--", "/workload", "run", "/plugin")
    stacks = script(path)
    with_chain(stacks, "thread_spin thread_work thread_main")
    with_chain(stacks, "child_spin child_work main")
    with_chain(stacks, "plugin_spin plugin_entry use_plugin main")
    assert any("vfs_read" in each.functions for each in with_chain(stacks, "read_zeros main"))
    assert not any("text_end" in (name or "") for each in stacks for name in each.functions)
    assert any("[vdso]" in each.column("module") for each in with_chain(stacks, "read_clock main"))


def _says_why_the_kernel_has_no_names(board: Board) -> None:
    board.run("echo 2 >/proc/sys/kernel/kptr_restrict")
    said = unspool("record", *_ON_BOARD, "--all", "-d", 0.5, "--format", "top").err
    board.run("echo 0 >/proc/sys/kernel/kptr_restrict")
    assert "kernel.kptr_restrict" in said


def _samples_by_ptrace(board: Board, pid: int, folder: Path) -> None:
    board.put(without_perf(board.agent_row, folder, "-static"), "/without_perf")
    for seconds in 2, 20:  # on a busy host, the emulated board takes very few samples a second
        options = "--pid", pid, "-d", seconds, "--stack-size", 32768, "--format", "top"
        said = unspool("record", "--via", "ssh root@board /without_perf", *options).err
        samples, whole = counts(said)
        print(said)
        if samples > 5:
            break
    assert "by ptrace" in said and samples > 5 and whole >= 0.95 * samples


def _shows_a_sleeping_process(board: Board) -> None:
    pid = _start(board, "sleep 1000 | /faults wait", "faults")
    until(lambda: len(board.run(f"ls /proc/{pid}/task").stdout.split()) == 3)
    threads = stack(*_ON_BOARD, "--pid", pid)
    assert list(map(chain, threads)) == [["echo", "main"], ["idle"], ["idle"]]
    assert [thread["comm"] for thread in threads] == ["faults", "idler", "idler"]
    assert "belongs to another user" in refusal("stack", "--ssh", "user@board", "--pid", pid)


def _small_core_is_as_the_full_one(board: Board, program: faults.Program, folder: Path) -> None:
    """Two crashes, at the same addresses."""
    board.put(agent(board.agent_row, folder), "/unspool-agent")
    board.run("echo 0 >/proc/sys/kernel/randomize_va_space")
    full, small = _cores_of_both_sizes(board, "/faults threads", folder)
    print(f"{small.stat().st_size:,} bytes of core, from {full.stat().st_size:,}")
    assert 0 < small.stat().st_size < 200_000

    def threads(core: Path) -> list[faults.Stack]:
        found = stack(core, "--sysroot", board.sysroot, "--exe", program.file)
        return sorted(found, key=lambda thread: thread["tid"])

    ours, theirs = threads(small), threads(full)
    assert list(map(chain, ours)) == [["main"], ["idle"], ["idle"], CHAINS["threads"]]
    # The first thread may or may not have got as far as waiting for the one that crashes.
    assert [t["frames"] for t in ours[1:]] == [t["frames"] for t in theirs[1:]]
    assert ours[-1]["signal"] == faults.SEGV
    steps = [f"set sysroot {board.sysroot}", f"file {program.file}", f"core {small}", "bt"]
    printed = faults.gdb(commands=[*steps, "info shared"])
    assert re.findall(r"^#\d+ .*?(level_\d|worker) ", printed, re.M)[-9:] == CHAINS["threads"]
    assert re.search(r"Yes.*libc.so", printed)


def _cores_of_both_sizes(board: Board, command: str, folder: Path) -> list[Path]:
    cores = [folder / "full.core", folder / "small.core"]
    board.run("rm -rf /full.core /cores")
    for pattern in "/full.core", "|/unspool-agent core %P /cores":
        board.run(
            f"echo '{pattern}' >/proc/sys/kernel/core_pattern; ulimit -c unlimited; {command}"
        )
    until(lambda: board.run("ls /cores").stdout)
    cores[0].write_bytes(board.get("/full.core"))
    cores[1].write_bytes(board.run("cat /cores/unspool-*-faults.core").stdout)
    return cores


def _unwinds_through_handlers(board: Board, program: faults.Program, folder: Path) -> None:
    """The kernel's own frames and trampolines, also on an alternate stack."""
    for mode in "nested", "stack-below":
        for core in _cores_of_both_sizes(board, f"/faults {mode}", folder):
            (thread,) = stack(core, "--sysroot", board.sysroot, "--exe", program.file)
            assert (chain(thread), thread["signal"]) == (CHAINS[mode], faults.SEGV)


def _a_fault_in_a_delay_slot(board: Board, program: faults.Program, folder: Path) -> None:
    """The kernel gives the pc of the branch, which here is the function's return."""
    listing = output(binutil(board.row, "objdump"), "--disassemble=level_8", program.file)
    (branch,) = re.findall(r"(\w+):.*\tjr\tra\n.*\tsw\t", listing)
    for core in _cores_of_both_sizes(board, "/faults", folder):
        (thread,) = stack(core, "--sysroot", board.sysroot, "--exe", program.file)
        assert (chain(thread), thread["signal"]) == (CHAINS[""], faults.SEGV)
        assert int(thread["frames"][0]["module_address"], 16) - int(branch, 16) in (0, 4)
        assert "write" in str(thread["cause"])


def _the_header_reports_an_overflow(board: Board, folder: Path) -> None:
    """Its other tests have qemu-user's signals, and not the kernel's."""
    program = link(board.row, folder / "crashes", "-O1 -DOVERFLOW -static", SOURCES / "crashes.c")
    board.put(program, "/crashes")
    done = board.run("ulimit -s 256; /crashes")
    (core := folder / "header.core").write_bytes(done.stdout)
    (thread,) = stack(core, "--exe", program)
    assert [name for name, _ in groupby(thread.functions)][:3] == ["foo", "bar", "main"]
    assert (thread["signal"]["name"], thread["end"]) == ("SIGSEGV", "outermost")
    named = unspool("symbolize", "--debug-dir", folder, stdin=done.stderr).out
    assert functions(named)[0] == "foo"


def _profiles_stripped_mips16(board: Board, folder: Path) -> None:
    """By perf events and by ptrace. nm names the frames, from a copy that unspool never sees."""
    source, flags = (SOURCES / "workload.c").read_text(), "-Os -mips16 -fno-pie -no-pie -pthread"
    program = build(board.row, folder, source, flags, name="router.c").file
    symbols = re.findall(r"(\w+) (\w+) [Tt] (\w+)", output(binutil(board.row, "nm"), "-S", program))
    output(binutil(board.row, "strip"), program)
    board.put(program, "/router")
    program.unlink()

    def names(sample: faults.Stack) -> str:
        addresses = (int(address, 16) for address in sample.column("address"))
        return " ".join(
            name
            for address in addresses
            for start, size, name in symbols
            if 0 <= address - 1 - int(start, 16) < int(size, 16)
        )

    pid = _start(board, "sleep 1000 | /router serve", "router")
    until(lambda: len(board.run(f"ls /proc/{pid}/task").stdout.split()) == 2)
    for via, seconds in ("ssh root@board", 2), ("ssh root@board /without_perf", 4):
        path = folder / "router.data"
        said = unspool("record", "--via", via, "--pid", pid, "-d", seconds, "-o", path).err
        print(said)
        samples = script(path)
        assert ("by ptrace" in said) == ("without" in via) and len(samples) > 5
        assert {each["end"] for each in samples} == {"outermost"}
        assert all(names(each).endswith("thread_main") for each in samples)
        assert any(names(each) == "thread_spin thread_work thread_main" for each in samples)
    waiting, _ = stack(*_ON_BOARD, "--pid", pid)
    assert "wait_for_input main" in names(waiting) and waiting["end"] == "outermost"
    board.run(f"kill {pid}")


def _large_core_is_not_read(board: Board) -> None:
    """Its process lives on, and cannot be started again, until the reader has ended."""
    reader = "#!/bin/sh\n/unspool-agent core $1 /large\nhead -c 1000 >/unread\nls /large >/done\n"
    board.run("cat >/reader; chmod +x /reader", reader.encode())
    board.run("echo '|/reader %P' >/proc/sys/kernel/core_pattern")
    pid = _start(board, "dd if=/dev/zero of=/dev/null bs=16M", "dd")
    until(lambda: board.run(f"grep -E '^VmRSS:.*[0-9]{{5}}' /proc/{pid}/status").stdout)
    board.run(f"kill -SEGV {pid}")
    until(lambda: board.run("cat /done").stdout)
    assert len(board.get("/unread")) == 1000


def _outlives_its_connection(board: Board, folder: Path) -> None:
    path = folder / "cut.data"
    words = *UNSPOOL, "record", *_ON_BOARD, "-o", path, "--", "sh", "-c", _XZ
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as recorder:
        until(lambda: path.exists() and path.stat().st_size > 10_000)
        (ssh,) = children(recorder.pid)
        os.kill(ssh, signal.SIGKILL)
        said = recorder.communicate()[1]
    assert recorder.returncode == 1 and "the connection to root@board was lost" in said
    assert any(each["comm"] == "xz" and each["end"] == "outermost" for each in script(path))


@pytest.mark.on_turns("even")
@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.test_all] * (name != "armhf")) for name in BOARDS],
)
def test_a_board_with_nothing_on_it(
    name: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    """One test, since a boot takes longer than most of its steps."""
    with booted(name, tmp_path / "board") as board:
        monkeypatch.setenv("PATH", str(board.bin), prepend=os.pathsep)
        clean = _state(board)
        _outlives_its_connection(board, tmp_path)
        until(lambda: _state(board) == clean)
        _names_outlast_the_connection(board, tmp_path)
        assert _state(board) == clean

        pid = _start(board, _XZ, "xz")
        _profiles_a_stripped_program(board, pid, tmp_path)
        _says_why_the_kernel_has_no_names(board)
        _samples_by_ptrace(board, pid, tmp_path)
        said = refusal("record", "--ssh", "user@board", "--pid", pid, "-o", tmp_path / "none")
        assert "perf_event_paranoid is 3" in said and "log in as" in said
        board.run("killall xz; kill $(ps | grep '[w]hile :' | cut -c1-6)")
        until(lambda: _state(board) == clean)

        source = faults.SOURCE.read_text()
        program = build(board.row, tmp_path, source, "-O2 -g", name="faults.c")
        board.put(program.file, "/faults")
        _shows_a_sleeping_process(board)
        _small_core_is_as_the_full_one(board, program, tmp_path)
        if board.row.startswith("mips"):
            _unwinds_through_handlers(board, program, tmp_path)
            _a_fault_in_a_delay_slot(board, program, tmp_path)
            _the_header_reports_an_overflow(board, tmp_path)
        if name == "mipsel":  # whose processor has MIPS16
            _profiles_stripped_mips16(board, tmp_path)
        _large_core_is_not_read(board)
