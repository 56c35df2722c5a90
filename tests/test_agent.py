"""`unspool agent`, and what the agent does by itself on a board."""

import os
import re
import shutil
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from benchmarks.referee.recording.toolchain import TARGETS
from tests.support import PerfData, refusal, unspool
from tests.support.agents import agent, without_perf
from tests.support.chain import chain, frames
from tests.support.faults import require_native, until
from tests.support.programs import library
from tests.support.recording import let_run, require_sampling, script, serving, with_chain, workload
from tests.support.tools import LIBC_ROWS, ROWS, binutil, output, require, require_perf, require_row
from unspool.arch.freestanding import freestanding
from unspool.board import login
from unspool.board.reading import copy_file, read_file, stamp_of
from unspool.selftest.toolchains import TOOLCHAINS

# The call that serves for ours on a machine of 32 bits, where it has that.
_WIDER = {"llseek": "_llseek", "mmap": "mmap2", "geteuid": "geteuid32"}


def _qemu(row: str) -> list[str]:
    """The oldest processor that the agent is for."""
    require_row(row)
    oldest = {"arm": "arm926", "thumb": "arm926", "i386": "486", "ppc32": "e500v2"}
    oldest |= {"mips": "4Kc", "mipsel": "4Kc", "mips16": "4Kc", "mips64el": "5Kc"}  # with no FPU
    return [TARGETS[row].qemu, *(("-cpu", oldest[row]) if row in oldest else ())]


def _is_small_and_runs(row: str, program: Path) -> None:
    assert program.stat().st_size < 120_000
    with program.open("rb") as file:
        assert not {"PT_INTERP", "PT_DYNAMIC"} & {
            s["p_type"] for s in ELFFile(file).iter_segments()
        }
    assert "unspool-agent core PID FOLDER" in output(*_qemu(row), program, "--help")


@pytest.mark.parametrize("row", ROWS)
@pytest.mark.rows_take_turns(3)
def test_it_is_built_for_every_row(row: str, tmp_path: Path) -> None:
    _is_small_and_runs(row, agent(row, tmp_path))


@pytest.mark.parametrize("row", ROWS)
@pytest.mark.rows_take_turns(1)
@pytest.mark.usefixtures("empty_cache")
def test_clang_builds_it_with_no_warning(row: str, tmp_path: Path) -> None:
    require("clang", "ld.lld")
    _is_small_and_runs(row, agent(row, tmp_path, "--cc", "clang -Wall -Wextra -Werror"))


@pytest.mark.test_all
@pytest.mark.parametrize("row", ROWS)
@pytest.mark.usefixtures("empty_cache")
def test_the_extra_builds_it(row: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    assert find_spec("ziglang"), "python -m tests.install --test-all brings it"
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(tmp_path))
        program = agent(row, tmp_path)
    _is_small_and_runs(row, program)


@pytest.mark.usefixtures("empty_cache")
def test_the_flags_of_a_yocto_sdk(tmp_path: Path) -> None:
    require_row("thumb")
    flags = "-mthumb -mfpu=neon -mfloat-abi=hard -mcpu=cortex-a7 -fstack-protector-strong -O2"
    checks = "-D_FORTIFY_SOURCE=2 -Wformat -Wformat-security -Werror=format-security"
    program = agent("arm", tmp_path, "--cc", f"{binutil('arm', 'gcc')} {flags} {checks}")
    assert "unspool-agent core" in output("qemu-arm", "-cpu", "cortex-a7", program, "--help")


def test_the_arm_one_is_for_armv5_with_no_fpu(tmp_path: Path) -> None:
    attributes = output(binutil("arm", "readelf"), "-A", agent("arm", tmp_path))
    assert "Tag_CPU_arch: v5T\n" in attributes and "FP_arch" not in attributes


@pytest.mark.parametrize("row", ROWS)
def test_the_numbers_of_system_calls_are_the_kernels(row: str, tmp_path: Path) -> None:
    ours = freestanding(TOOLCHAINS[row].arch).calls
    names = {name: name for name in ours} | ({"fcntl": "fcntl64"} if row == "riscv32" else {})
    lines = ["#include <asm/unistd.h>"]
    for name, number in ours.items():
        wider = f"__NR_{_WIDER.get(name, names[name])}"
        lines += [f"#if defined({wider}) ? {wider} != {number} : __NR_{names[name]} != {number}"]
        lines += [f"#error {name}", "#endif"]
    (tmp_path / "calls.c").write_text("\n".join(lines) + "\n")
    compiler = [binutil(row, "gcc")]
    if row == "riscv32":
        compiler = [binutil("riscv64", "gcc"), "-march=rv32imac", "-mabi=ilp32"]
    output(*compiler, "-E", tmp_path / "calls.c")


@pytest.mark.parametrize("row", LIBC_ROWS)
def test_its_other_numbers_are_the_kernels(row: str, tmp_path: Path) -> None:
    ours = freestanding(TOOLCHAINS[row].arch)
    facts = [f"{name} == {number}" for name, number in {**ours.numbers, **ours.errors}.items()]
    facts += [
        f"sizeof(sigset_t) == {ours.signals.set_bytes} || IS_THE_OLD_SET",
        f"offsetof(struct sigaction, sa_handler) == {ours.signals.handler_word} * sizeof(long)",
        f"offsetof(stack_t, ss_size) == {ours.signals.stack_size_word} * sizeof(long)",
    ]
    lines = [
        f"#include <asm/{name}.h>" for name in ("errno", "fcntl", "mman", "resource", "signal")
    ]
    # The headers of x86 and ARM show programs the sigset_t of the first system calls.
    lines += ["#include <stddef.h>", "#define IS_THE_OLD_SET (sizeof(sigset_t) == 4)"]
    lines += [f'_Static_assert({fact}, "{fact}");' for fact in facts]
    (tmp_path / "facts.c").write_text("\n".join(lines) + "\n")
    output(binutil(row, "gcc"), "-fsyntax-only", tmp_path / "facts.c")


@pytest.mark.parametrize("row", ROWS)
@pytest.mark.rows_take_turns(3)
def test_each_rows_agent_serves_files(
    row: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    """It is run by qemu-user, in place of the shell's dialogue."""
    large, text = tmp_path / "large", Path(__file__).read_bytes() * 40 + os.urandom(100_000)
    with large.open("wb") as file:
        file.seek(5 << 30)
        file.write(text)
    os.utime(large, (1, 2))
    (tmp_path / "link").symlink_to(large)
    monkeypatch.setattr(login, "_find_arch", lambda *_: TOOLCHAINS[row].arch)
    monkeypatch.setattr(login.script, "starting", lambda *_: b"")
    with login.logged_in("board", [*_qemu(row), str(agent(row, tmp_path)), "serve"]) as link:
        stamp, status = stamp_of(link, str(large)), large.stat()
        assert stamp == (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        assert read_file(link, str(tmp_path / "link"), 1 << 30, offset=5 << 30) == text
        with pytest.raises(OSError, match="Too many levels"):
            copy_file(link, str(tmp_path / "link"), len, 1, follow_link=False)
        with pytest.raises(OSError, match="Invalid argument"):
            read_file(link, "/dev/zero", 10)


@pytest.mark.parametrize(
    ("machine", "shell", "expected"),
    [
        ("mips", "mips", "mips"),
        ("mips", "mipsel", "mipsel"),
        ("mips64", "mips", "mips64"),
        ("mips64", "mipsel", "mips64el"),
        ("mips64", "mips64el", "mips64el"),
        ("", "mips", "mips"),
        ("", "mips64el", "mips64el"),
    ],
)
@pytest.mark.parametrize("abi_version", [0, 1])  # 1 marks a program with a PLT
def test_the_byte_order_is_the_shells_and_the_width_the_kernels(
    machine: str, shell: str, expected: str, abi_version: int
) -> None:
    start = bytearray(library(shell, "libc.so.6").read_bytes()[:64])
    start[8] = abi_version
    assert login.script.arch_of(machine, bytes(start).replace(b"\0", b"")).name == expected


@pytest.mark.usefixtures("empty_cache")
def test_a_build_is_kept(tmp_path: Path, home: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    built = agent("aarch64", tmp_path, "--cc", binutil("aarch64", "gcc")).read_bytes()
    monkeypatch.setenv("PATH", str(tmp_path))
    assert agent("aarch64", tmp_path).read_bytes() == built
    (kept,) = home.glob(".cache/unspool/agents-*/*")
    kept.write_bytes(kept.read_bytes()[:-100])
    hidden = "import sys; sys.modules['ziglang'] = None; from unspool.__main__ import run; run()"
    words = sys.executable, "-c", hidden, "agent", "--arch", "aarch64", "-o", tmp_path / "again"
    done = subprocess.run(words, capture_output=True, text=True)
    assert re.fullmatch(r"unspool: .* no compiler .*unspool\[agent\].*\n", done.stderr)
    assert done.returncode == 1 and not (tmp_path / "again").exists()


@pytest.mark.parametrize("cc", ["no-such-compiler", "true", "x86_64-linux-gnu-gcc", "'"])
def test_a_wrong_compiler(cc: str, tmp_path: Path) -> None:
    assert cc in refusal("agent", "--arch", "arm", "--cc", cc, "-o", tmp_path / "agent")
    assert list(tmp_path.iterdir()) == []


@pytest.fixture
def own(tmp_path: Path) -> Path:
    require_native()
    return agent("x86_64", tmp_path)


@pytest.mark.usefixtures("shared_cache")
@pytest.mark.parametrize("row", ["x86_64", "i386"])
def test_a_recording_made_there_is_read_here(row: str, own: Path, tmp_path: Path) -> None:
    """The i386 process has a vDSO that nothing but the recording holds."""
    program, path = workload(row, tmp_path), tmp_path / "board.data"
    output(own, "record", "-o", path, "--", program, "run", program.with_name("plugin"))
    stacks = script(path)
    with_chain(stacks, "thread_spin thread_work thread_main")
    with_chain(stacks, "child_spin child_work main")
    with_chain(stacks, "plugin_spin plugin_entry use_plugin main")
    assert any("[vdso]" in each.column("module") for each in with_chain(stacks, "read_clock main"))


def test_a_stored_vdso_as_the_manual_has_it(tmp_path: Path) -> None:
    """Users keep these files. A program stands in for the vDSO."""
    program, recording = chain("x86_64", tmp_path), PerfData("x86_64")
    image = program.file.read_bytes()
    program.file.unlink()
    poke = recording.pack("QHH", program.bias, 0, len(image)) + image
    recording.record(20, poke + bytes(-len(poke) % 8), misc=2)
    for mapping in program.mappings():
        recording.mmap("[vdso]", *mapping, build_id=program.build_id)
    recording.sample(program["leaf_return"], frames(program, "middle", "root"))
    (tmp_path / "board.data").write_bytes(recording.as_pipe())
    assert [each.functions for each in script(tmp_path / "board.data")] == [
        ["leaf", "middle", "root"]
    ]


def test_perf_reads_it_too(own: Path, tmp_path: Path) -> None:
    require_perf()
    program, path = workload("x86_64", tmp_path), tmp_path / "board.data"
    output(own, "record", "-o", path, "--for-perf", "--stack-size", 65528, program, "sleep")
    printed = output("perf", "script", "-i", path, "--no-inline", "-F", "ip,sym")
    assert re.search(r"main_spin\n\s+\w+ main_work\n\s+\w+ main\n", printed)
    assert path.stat().st_size < 32768 * printed.count("\n\n")  # the copies are trimmed


@pytest.mark.usefixtures("shared_cache")
@pytest.mark.parametrize("has_events", [True, False])
def test_a_process_until_ctrl_c(has_events: bool, own: Path, tmp_path: Path) -> None:
    before = [] if has_events else [without_perf("x86_64", tmp_path)]
    program, path = workload("x86_64", tmp_path), tmp_path / "board.data"
    with serving(program) as server:
        words = [*before, own, "record", f"--output={path}", "-F500", "--pid", str(server.pid)]
        with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as recorder:
            while not path.exists():
                let_run(server.pid, 0.01)
            let_run(server.pid, 0.3)
            recorder.send_signal(signal.SIGINT)
            said = recorder.communicate()[1]
        assert server.poll() is None and recorder.returncode == 0
    stacks = script(path)
    assert f"{len(stacks)} samples" in said and ("ptrace" in said) != has_events
    with_chain(stacks, "thread_spin thread_work thread_main")


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        ("", 2, "give `record` or `core`"),
        ("record -- true", 2, "with -o"),
        ("record -o old", 2, "give one of"),
        ("record -o old --pid 1 --all", 2, "give one of"),
        ("record -o old -F 0 true", 2, "out of range: 0"),
        ("record -o old -d soon true", 2, "seconds: soon"),
        ("record -o old -e rain true", 2, "no event rain"),
        ("record -o old --stack-size", 2, "must follow --stack-size"),
        ("record -o old --pid 4194304", 1, "no such process"),
        ("record -o old no-such-command", 1, "no-such-command cannot be run"),
        ("record -o absent/new true", 1, "absent/new cannot be written"),
        ("record -o /dev/full true", 1, "No space left"),
        ("core 1", 2, "a pid and a folder"),
        ("core 1 cores --max-size much", 2, "such as 500K"),
        ("core 1 cores", 1, "is not a core"),
    ],
)
def test_mistakes(words: str, status: int, said: str, own: Path, tmp_path: Path) -> None:
    (folder := tmp_path / "board").mkdir()
    shutil.copy(__file__, folder / "old")
    done = subprocess.run([own, *words.split()], cwd=folder, input=b"text", capture_output=True)
    assert (done.returncode, done.stderr.count(b"\n")) == (
        status,
        1,
    ) and said.encode() in done.stderr
    assert {file.name: file.read_text() for file in folder.iterdir()} == {
        "old": Path(__file__).read_text()
    }


def test_a_link_is_written_through(own: Path, tmp_path: Path) -> None:
    require_sampling()
    (tmp_path / "link").symlink_to("elsewhere")
    output(own, "record", "-o", tmp_path / "link", "true")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "elsewhere").read_bytes()[:4] == b"PERF"


def test_a_hang_up_ends_the_command(own: Path, tmp_path: Path) -> None:
    """As under `ssh -t`, where the agent leads the terminal's session."""
    require_sampling()
    ours, theirs = os.openpty()
    before = "env", "--default-signal=HUP", "setsid", "--ctty"  # the tests may run under nohup
    words = *before, own, "record", "-o", tmp_path / "board.data", "sleep", "30"
    with subprocess.Popen(words, stdin=theirs) as recorder:
        until((tmp_path / "board.data").exists)
        os.close(ours)
        os.close(theirs)
        assert recorder.wait(60) == 128 + signal.SIGHUP


def test_the_summary_advises_the_agents_options(own: Path, tmp_path: Path) -> None:
    program, path = workload("x86_64", tmp_path), tmp_path / "board.data"
    output(own, "record", "-o", path, "--stack-size", 1024, program, "deep")
    assert "record with --stack-size 8192" in unspool("report", path, "--no-inline").err
