"""Go programs, against what their own runtime says of the stack."""

import os
import random
import re
import subprocess
from itertools import pairwise
from pathlib import Path

import pytest

from benchmarks.referee.recording.toolchain import TARGETS
from tests.support import PerfData, Program, output, require, require_row
from tests.support.damage import damaged_copy
from tests.support.faults import dumping, require_native, stack
from unspool.binary.elf import ElfFile
from unspool.binary.go import GoTable
from unspool.binary.image import Binary

_SOURCES = Path(__file__).parent / "programs/go"
_GOARCH = {
    "x86_64": "amd64",
    "arm": "arm",
    "aarch64": "arm64",
    "ppc64le": "ppc64le",
    "mipsel": "mipsle",
    "mips64el": "mips64le",
}
_RESULT = {"x86_64": "ax", "arm": "r0", "aarch64": "x0", "ppc64le": "r3"}  # of a system call
_GOROUTINE = {"x86_64": "r14", "arm": "r10", "aarch64": "x28", "ppc64le": "r30"}
# Each other row takes seconds, to compile the runtime.
_ROWS = os.environ.get("GO_ROWS", "x86_64 aarch64").split()


@pytest.fixture(scope="module", params=_ROWS)
def program(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Program:
    return _built(request.param, tmp_path_factory.mktemp("go"))


def _built(row: str, folder: Path) -> Program:
    """With cgo on this machine, and beside a copy that is stripped."""
    require("go")
    require_native()
    require_row(row)
    settings = f"GOARCH={_GOARCH[row]}", f"CGO_ENABLED={int(row == 'x86_64')}"
    for name, flags in ("named", ""), ("stripped", "-s -w"):
        build = "go", "build", "-buildvcs=false", f"-ldflags={flags}", "-o", folder / name
        output("env", *settings, *build, cwd=_SOURCES)
    return Program(row, folder, "/named")


def _crashed(program: Program, *settings: str) -> tuple[list[tuple], list[tuple]]:
    """The function, file and line of each frame: ours, and Go's from the panic outward."""
    folder, native = program.sysroot, program.row == "x86_64"
    if native and not Path("/proc/sys/kernel/core_pattern").read_text().startswith("core"):
        pytest.skip("needs a kernel.core_pattern that writes core files in place")
    command = ["./stripped"] if native else [TARGETS[program.row].qemu, "./stripped"]
    environment = dict.fromkeys(settings, "1") | {"GOTRACEBACK": "crash", "PATH": os.defpath}
    prepare = dumping(kernel=native)
    done = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, preexec_fn=prepare
    )
    (core,) = folder.glob("core*" if native else "qemu_*.core")
    threads = stack(core, *(() if native else ("--exe", folder / "stripped")))
    core.unlink()
    assert [thread["end"] for thread in threads] == ["outermost"] * len(threads)
    assert "scan" not in [method for thread in threads for method in thread.column("method")]
    (thread,) = (thread for thread in threads if "main.dies" in thread.functions)
    ours = [(f["function"], f["file"], f["line"]) for f in thread["frames"]]
    printed = re.findall(r"^frame (\S+) (\S+) (\d+)$", done.stderr.decode(), re.MULTILINE)
    return ours, [(name, file, int(line)) for name, file, line in printed]


def _names(frames: list[tuple]) -> list[str]:
    return [frame[0] for frame in frames]


def test_a_crash_on_the_system_stack_leads_back_to_the_goroutine(program: Program) -> None:
    ours, theirs = _crashed(program)
    names = _names(ours)
    assert names.index("runtime.systemstack") < names.index("main.dies")
    assert {"main.inlined", "main.(*thing).clone", "runtime.goexit"} < set(_names(theirs))
    left = iter(ours)  # Go hides its wrappers, and has one made-up frame for all those in C
    assert {
        frame[0] for frame in theirs if "_switch" not in frame[0] and frame not in left
    } == set()
    first = names.index("runtime.sigpanic") + 1
    assert names[first : first + 3] == ["main.inlined", "main.(*thing).clone", "main.body"]
    if program.row == "x86_64":
        between = names[names.index("crosscall2") : names.index("runtime.cgocall")]
        assert between[-1] == "runtime.asmcgocall" and len(between) > 2


def test_a_stack_overflow_shows_the_recursion(program: Program) -> None:
    names = _names(_crashed(program, "OVERFLOW")[0])
    under = names[names.index("runtime.morestack") + 1 : names.index("main.dies")]
    assert len(under) > 50 and set(under) <= {"main.recurse", "runtime.morestack_noctxt"}
    assert names[-3:] == ["main.main", "runtime.main", "runtime.goexit"]


@pytest.mark.test_all
@pytest.mark.parametrize("row", ["mipsel", "mips64el"])
def test_crashes_on_mips(row: str, tmp_path: Path) -> None:
    """The tests below need Go's objdump, which does not know it."""
    program = _built(row, tmp_path)
    test_a_crash_on_the_system_stack_leads_back_to_the_goroutine(program)
    test_a_stack_overflow_shows_the_recursion(program)


def _listing(program: Program, function: str) -> list[tuple[str, str]]:
    """The address and text of each instruction of one of the runtime's functions."""
    text = output("go", "tool", "objdump", "-s", rf"^runtime\.{function}(\.abi0)?$", program.file)
    return re.findall(r"^ +\S+\s+(0x\w+)\s+\w+\s+(.*)", text, re.MULTILINE)


def test_a_new_thread_has_no_caller(program: Program) -> None:
    """By the source of runtime.clone, the parent returns first, and all the rest is the child's."""
    lines = _listing(program, "clone")
    pcs, words = [int(pc, 16) for pc, _ in lines], [text.split()[0] for _, text in lines]
    call = next(n for n, word in enumerate(words) if word in ("SYSCALL", "SVC", "SWI", "SC"))
    caller = next(
        int(after, 16)
        for (_, text), (after, _) in pairwise(_listing(program, r"newosproc(\.func1)?"))
        if "runtime.clone" in text
    )
    recording, result = PerfData.of(program), _RESULT[program.row]
    for pc, returned in (pcs[call + 1], 0), (pcs[call + 9], 4321), (pcs[call + 1], 4321):
        recording.sample(pc, [caller] * 64, {"link": caller, result: returned})
    *new, parent = recording.unwind("--sysroot", program.sysroot, "--no-inline")
    for each in new:
        assert (each.functions, each["end"]) == (["runtime.clone"], "outermost")
    assert parent.addresses[1] == caller


def test_a_sample_on_the_system_stack_ends_at_the_switch(program: Program) -> None:
    """The copy holds stale return addresses, but not the goroutine's stack."""
    lines = _listing(program, "systemstack")
    calls = [n for n, (_, text) in enumerate(lines) if re.match(r"CALL|BL|BCL", text)]
    resumes = [int(lines[n + 1][0], 16) for n in calls if "(SB)" not in lines[n][1]]
    recording = PerfData.of(program)
    for resume in resumes:
        recording.sample(program["main.dies"], [resume] * 64, {"link": resume})
    stacks = recording.unwind("--sysroot", program.sysroot)
    expected = ["main.dies", "runtime.systemstack"], "unreadable-memory"
    assert expected in [(each.functions, each["end"]) for each in stacks]


def test_a_thread_that_has_put_its_goroutine_aside_begins_at_morestack(program: Program) -> None:
    """As after a preemption. The way to the goroutine then meets a null pointer."""
    resume = next(
        int(after, 16)
        for (_, text), (after, _) in pairwise(_listing(program, "morestack"))
        if "runtime.newstack" in text
    )
    recording = PerfData.of(program)
    registers = {"link": resume, _GOROUTINE[program.row]: 0}
    recording.sample(program["main.dies"], [resume] * 64, registers)
    (found,) = recording.unwind("--sysroot", program.sysroot)
    assert (found.functions, found["end"]) == (["main.dies", "runtime.morestack"], "outermost")


def test_a_damaged_table_raises_nothing(program: Program) -> None:
    table, dice = program.elf.get_section_by_name(".gopclntab"), random.Random(1)
    start, whole = table["sh_offset"], program.file.read_bytes()
    parts = [range(start, start + 72), range(start, start + table["sh_size"])]
    starts = [function for name, function in program.symbols.items() if name.startswith("main.")]
    for _ in range(40):
        elf = ElfFile.from_bytes("damaged", damaged_copy(whole, dice, parts))
        go = GoTable(Binary(elf, elf.arch))
        for function in filter(None, map(go.at, starts)):
            size = go.frame_size(function, function.end - 1)
            assert function.start < function.end and (size is None or size >= 0)
            assert all(len(each) == 3 for each in go.sources(function, function.end - 1))
