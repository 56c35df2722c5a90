"""The small cores of unspool.h and of the agent tell why a program died, and what it waited for."""

import re
import resource
import subprocess

import pytest

from benchmarks.referee.recording import toolchain
from benchmarks.referee.recording.recipes import PROGRAMS, Recipe
from benchmarks.referee.recording.toolchain import TARGETS
from tests.support import LIBC_ROWS, Program, binutil, build, deaths, faults, output, require
from tests.support.agents import agent
from tests.support.deaths import BARE_WAYS, GO_PANICS, RUST_PANICS, died, mistake, ways_on
from tests.support.faults import QEMU_CORE_ROWS, qemu_command, stack
from tests.support.running import INCLUDE
from tests.support.tools import require_row

pytestmark = pytest.mark.usefixtures("shared_cache")

_ALL = pytest.mark.test_all
_FORMS = pytest.mark.parametrize(
    "bare", [False, pytest.param(True, marks=_ALL)], ids=["named", "static-and-stripped"]
)
_REPORTING = f"-I{INCLUDE} -include {deaths.PROGRAMS}/reports_crashes.h"
_NO_PROCESS = "4194304"


def _causes(*arguments):
    return [thread["cause"] for thread in stack(*arguments) if thread["signal"]]


def _by_header(command, folder, to):
    def limit():
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_STACK, (1 << 19,) * 2)

    with faults.running(*command, cwd=folder, stderr=subprocess.PIPE, preexec_fn=limit) as process:
        if process.stdout.readline():
            process.send_signal(11)
        printed = process.communicate(timeout=60)[1].decode(errors="replace")
    return deaths.Death((folder / "small").rename(to), printed.partition("qemu: ")[0].strip())


def _shrunk(words, core, piped=False, options=()):
    """The agent's core, in the place of the full one."""
    command = [*words, "core", _NO_PROCESS, core.with_name("kept"), *options]
    with core.open("rb") as file:
        source = {"input": file.read()} if piped else {"stdin": file}
        subprocess.run(command, check=True, **source)
    (small,) = core.with_name("kept").iterdir()
    return small.replace(core)


def _by_agent(words):
    def die(command, folder, to):
        death = died(command, folder, to)
        _shrunk(words, death.core)
        return death

    return die


def _mistakes(program, ways, die, *, under_qemu=False):
    def command(way):
        return qemu_command(program, way) if under_qemu else [str(program.file), way]

    folder = program.sysroot
    dead = [die(command(way), folder, folder.parent / f"{way}.core") for way in ways]
    options = ("--sysroot", folder, "--exe", program.file) if under_qemu else ()
    found = zip(ways, _causes(*(death.core for death in dead), *options), dead, strict=True)
    mistakes = (mistake(way, cause, death.printed) for way, cause, death in found)
    return "\n".join(filter(None, mistakes))


def _reported_ways(row, under_qemu=False):
    """One way takes the signal from the header, and then dies by it."""
    return [way for way in ways_on(row, under_qemu=under_qemu) if way != "handled_null"]


def _for_qemus_cores(row, source, folder, bare):
    """The kernel keeps a file's first page, but qemu only if that is not code."""
    require_row(row, cxx=True)
    link = "-Wl,-z,separate-code" + " -s" * bare
    flags = "-O2 -w -fstack-protector-explicit"
    recipe = Recipe(deaths.PROGRAMS / source, source.partition(".")[0], flags, link, static=bare)
    return Program(row, folder / "sysroot", toolchain.build(recipe, row, folder / "sysroot"))


@pytest.fixture(scope="module")
def reporting(tmp_path_factory):
    faults.require_native()
    return deaths.built("x86_64", tmp_path_factory.mktemp("deaths"), flags=f"-O2 {_REPORTING}")


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    faults.require_native()
    return [agent("x86_64", tmp_path_factory.mktemp("agent"))]


def test_the_header(reporting):
    assert not _mistakes(reporting, _reported_ways("x86_64"), _by_header)


@pytest.mark.rows_take_turns(1)
@pytest.mark.parametrize("row", LIBC_ROWS)
@_FORMS
def test_the_header_on_each_row(row, bare, tmp_path):
    program = deaths.built(row, tmp_path, bare=bare, flags=f"-O2 {_REPORTING}")
    assert not _mistakes(program, _reported_ways(row, True), _by_header, under_qemu=True)


@_ALL
@pytest.mark.parametrize("way", BARE_WAYS)
def test_the_header_with_no_c_library(way, tmp_path):
    """Nothing runs its constructors."""
    flags = f"-O2 {_REPORTING} -DTHE_WAY=(report_crashes(),{way})"
    program = deaths.built("riscv32", tmp_path, flags=flags)
    assert not _mistakes(program, [way], _by_header, under_qemu=True)


@_ALL
@pytest.mark.parametrize("flags", ["-O0", "-no-pie -fno-pie", "-static -s", "-m32"])
def test_other_ways_to_build_it(flags, own, tmp_path):
    """With no PIE, the loader copies a library's vtables into the program."""
    row = "i386" if flags == "-m32" else "x86_64"
    options = f"-O2 -w -fstack-protector-explicit {_REPORTING} -I{PROGRAMS} {flags}".split()
    options += ["-static"] * (row == "i386")
    output(binutil(row, "g++"), *options, deaths.PROGRAMS / "deaths.cpp", "-o", tmp_path / "deaths")
    (tmp_path / "work").mkdir()
    program = Program(row, tmp_path / "work", "/../deaths")
    assert not _mistakes(program, _reported_ways(row), _by_header)
    ways = [way for way in ways_on(row) if way not in deaths.KILLED]  # the header sends those anew
    assert not _mistakes(program, ways, _by_agent(own))


def test_the_agent(own, tmp_path):
    assert not _mistakes(deaths.built("x86_64", tmp_path), ways_on("x86_64"), _by_agent(own))


@_ALL
@pytest.mark.parametrize("row", QEMU_CORE_ROWS)
@_FORMS
def test_the_agent_on_each_row(row, bare, tmp_path):
    program = _for_qemus_cores(row, "deaths.cpp", tmp_path, bare)
    die = _by_agent([TARGETS[row].qemu, agent(row, tmp_path)])
    assert not _mistakes(program, ways_on(row, under_qemu=True), die, under_qemu=True)


def test_the_header_lists_the_mappings_beside_a_fault(reporting, tmp_path):
    """A core with no note that says so, as earlier releases wrote, names no nearest mapping."""
    core = _by_header([reporting.file, "past_the_end"], tmp_path, tmp_path / "core").core
    (cause,) = _causes(core)
    found = re.fullmatch(r"a read of (\w+), 24 bytes past the end of .*-(\w+)\)", cause["message"])
    assert int(found[1], 16) == int(found[2], 16) + 24
    core.write_bytes(core.read_bytes().replace(b"UNSPOOL\0", b"UNKNOWN\0"))
    assert _causes(core) == [{"kind": "bad-address", "message": f"a read of {found[1]}"}]
    core = _by_header([reporting.file, "poisoned_read"], tmp_path, tmp_path / "core").core
    core.write_bytes(core.read_bytes().replace(b"UNSPOOL\0", b"UNKNOWN\0"))
    assert _causes(core) == [{"kind": "bad-address", "message": f"a read of 0x{'6c' * 8}"}]


def test_no_other_part_of_the_heap_is_kept(own, tmp_path):
    source = (deaths.PROGRAMS / "private_heap.cpp").read_text()
    program = build("x86_64", tmp_path, source, f"-O1 -static {_REPORTING}", name="heap.cpp")
    messages = {
        "exception": "std::runtime_error: the books do not balance",
        "long": f"Long: {'x' * 4096}...",
        "assertion": None,
    }
    for way, message in messages.items():
        full = died([str(program.file), way], tmp_path, tmp_path / "full")
        assert b"SECRETSECRET" in full.core.read_bytes()
        for small in tmp_path / "small", _shrunk(own, full.core):
            assert _causes(small)[0]["message"] == (message or full.printed)
            assert b"SECRET" not in small.read_bytes() and small.stat().st_size < 100_000
    core = _by_header([program.file, "device"], tmp_path, tmp_path / "core").core
    assert b"SECRET" not in core.read_bytes()


@_ALL
@pytest.mark.parametrize("flags", ["-O -C strip=symbols", "-g", "-O -C lto"])
def test_rust(flags, own, tmp_path):
    unit = tmp_path / "reports.o"
    output("cc", "-O2", "-c", "-fPIC", *_REPORTING.split(), "-x", "c", "/dev/null", "-o", unit)
    program = str(deaths.built_rust(tmp_path, f"{flags} -C link-arg={unit}"))
    for way in RUST_PANICS:
        full = died([program, way], tmp_path, tmp_path / "full")
        for small in tmp_path / "small", _shrunk(own, full.core):
            (cause,) = _causes(small)
            text, place = re.fullmatch(r"(.+) \(at (.*)\)", cause["message"]).groups()
            said = f"panicked at {place}:\n{text}\n", f"panicked at '{text}', {place}\n"
            assert cause["kind"] == "panic" and any(each in full.printed for each in said)


@pytest.mark.parametrize(
    "machine", ["amd64", *(pytest.param(m, marks=_ALL) for m in ("386", "arm", "arm64", "ppc64"))]
)
def test_go(machine, own, tmp_path):
    program = str(deaths.built_go(tmp_path, "-ldflags=-s -w", machine))
    command, words = ["env", "GOTRACEBACK=crash", program], own
    if row := {"arm": "arm", "arm64": "aarch64", "ppc64": "ppc64"}.get(machine):
        command = [TARGETS[row].qemu, "-E", *command[1:]]
        words = [TARGETS[row].qemu, agent(row, tmp_path)]
    ways = GO_PANICS if machine == "amd64" else ["formatted", "number", "indexes", "unlocks"]
    for way in ways[: -1 if machine == "386" else None]:  # no core of it tells the goroutine
        death = _by_agent(words)([*command, way], tmp_path, tmp_path / "full")
        message = re.search(r"^(?:panic|fatal error): (.*)", death.printed, re.M)[1]
        assert _causes(death.core, "--exe", program) == [{"kind": "panic", "message": message}]


def _deadlocked(command, program):
    """Its core, and by tid what each of three threads waits for: the mutex that the next holds."""
    under_qemu = command[0].startswith("qemu")
    options = {"cwd": program.sysroot, "stdin": subprocess.DEVNULL, "capture_output": True}
    done = subprocess.run(command, preexec_fn=faults.dumping(not under_qemu), timeout=60, **options)
    (core,) = program.sysroot.glob("qemu_*.core" if under_qemu else "core*")
    words, names = done.stdout.decode().split(), ("accounts", "journal+0x{:x}", None)
    held = [
        {"lock": lock, "name": name and name.format(program.elf.elfclass // 2), "owner": int(tid)}
        for tid, lock, name in zip(words[::2], words[1::2], names, strict=True)
    ]
    waits = {own["owner"]: other for own, other in zip(held, held[1:] + held[:1], strict=True)}
    return core.rename(program.sysroot.parent / "full"), waits


def _waits(*arguments):
    return {each["tid"]: each["waits_for"] for each in stack(*arguments) if each["waits_for"]}


@pytest.mark.parametrize("compiler", ["cc", "musl-gcc"])
def test_the_agent_keeps_the_mutexes_that_are_waited_for(compiler, own, tmp_path):
    require("musl-gcc")
    faults.require_kernel_cores()
    (folder := tmp_path / "sysroot").mkdir()
    output(compiler, "-O2", f"-I{PROGRAMS}", deaths.PROGRAMS / "locks.c", "-o", folder / "locks")
    program = Program("x86_64", folder, "/locks")
    for kind, piped in ("recursive", False), ("robust", True), ("inherit", False):
        core, waits = _deadlocked([str(program.file), "3", kind], program)
        assert _waits(_shrunk(own, core, piped)) == waits


@_ALL
@pytest.mark.parametrize("row", QEMU_CORE_ROWS)
def test_the_mutexes_on_each_row(row, tmp_path):
    program = _for_qemus_cores(row, "locks.c", tmp_path, bare=False)
    core, waits = _deadlocked(qemu_command(program, "3"), program)
    small = _shrunk([TARGETS[row].qemu, agent(row, tmp_path)], core)
    assert _waits(small, "--sysroot", program.sysroot) == waits


@pytest.mark.parametrize("way", ["null_write", "thread_assertion", "recursion"])
def test_the_agent_keeps_the_whole_command_line(way, reporting, own, tmp_path):
    """The stack that has overflowed is cut to fit the folder, and so lacks its top."""
    command = [str(reporting.file), way, *(f"argument-{n}" for n in range(30))]
    core = died(command, tmp_path, tmp_path / "full").core
    small = _shrunk(own, core, options=["--max-size=200K"])
    assert {thread["command"] for thread in stack(small)} == {" ".join(command)}
