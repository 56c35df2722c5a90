"""The cause of a crash, against the source of a program that dies in each way."""

import shutil
import signal
import subprocess
from pathlib import Path

import pytest

import unspool as library
from benchmarks.referee.recording.recipes import PROGRAMS
from tests.support import ROWS, Program, build, deaths, faults, output, require, unspool
from tests.support.deaths import BARE_WAYS, C_WAYS, KILLED, PRINTED, WAYS, died, mistake, ways_on
from tests.support.faults import QEMU_CORE_ROWS, qemu_command, stack
from tests.support.stubs import HOST, qemu_stub

_FORMS = pytest.mark.parametrize("bare", [False, True], ids=["named", "static-and-stripped"])


def _causes(*arguments):
    return [thread["cause"] for thread in stack(*arguments) if thread["signal"]]


def _mistakes(program, ways, *, under_qemu=False):
    def command(way):
        return qemu_command(program, way) if under_qemu else [str(program.file), way]

    folder = program.sysroot
    dead = [died(command(way), folder, folder.parent / f"{way}.core") for way in ways]
    options = ("--sysroot", folder) if under_qemu else ()
    found = zip(ways, _causes(*(death.core for death in dead), *options), dead, strict=True)
    mistakes = [mistake(way, cause, death.printed) for way, cause, death in found]
    for death in dead:
        death.core.unlink()
    return list(filter(None, mistakes))


@pytest.fixture(scope="module")
def native(tmp_path_factory):
    faults.require_native()
    return deaths.built("x86_64", tmp_path_factory.mktemp("deaths"))


def _core(program, way, folder, *arguments, **options):
    return died([str(program.file), way, *arguments], folder, folder / "dump", **options).core


def test_the_kernels_cores(native):
    assert _mistakes(native, ways_on("x86_64")) == []


@pytest.mark.parametrize(
    ("row", "flags"),
    [("x86_64", "-O2"), pytest.param("i386", "-O2", marks=pytest.mark.test_all)]
    + [pytest.param(row, "-O0", marks=pytest.mark.test_all) for row in ("x86_64", "i386")],
)
def test_the_kernels_cores_with_no_names(row, flags, tmp_path):
    faults.require_native()
    assert _mistakes(deaths.built(row, tmp_path, bare=True, flags=flags), ways_on(row)) == []


@pytest.mark.rows_take_turns(1)
@pytest.mark.parametrize("row", QEMU_CORE_ROWS)
@_FORMS
def test_the_cores_of_qemu_user(row, bare, tmp_path):
    """They tell neither the fault's address nor who sent the signal."""
    program = deaths.built(row, tmp_path, bare=bare)
    assert _mistakes(program, ways_on(row, under_qemu=True), under_qemu=True) == []


def _through_stub(program, argument):
    with qemu_stub(program, argument) as port:
        options = "--gdb", f"{HOST}:{port}", "--continue", "--sysroot", program.sysroot
        (cause,) = _causes(*options)
    return cause


@pytest.mark.test_all
@pytest.mark.parametrize("row", [row for row in ROWS if row != "riscv32"])
@_FORMS
def test_the_stub_of_qemu_user(row, bare, tmp_path):
    """It tells of no mappings either. For RISC-V, QEMU 7.2 writes no core."""
    program = deaths.built(row, tmp_path, bare=bare)
    mistakes = []
    for way in set(ways_on(row, under_qemu=True)) - {*KILLED, "handled_null", "handled_recursion"}:
        printed = ""
        if WAYS[way].message == PRINTED:
            command = "prlimit", "--core=0", *qemu_command(program, way)
            done = subprocess.run(command, cwd=program.sysroot, capture_output=True, text=True)
            printed = done.stderr.partition("\n")[0]
        mistakes.append(mistake(way, _through_stub(program, way), printed))
    assert list(filter(None, mistakes)) == []


@pytest.mark.parametrize(
    "way",
    [pytest.param(w, marks=pytest.mark.test_all if n % 4 else ()) for n, w in enumerate(BARE_WAYS)],
)
@_FORMS
def test_a_program_with_no_c_library(way, bare, tmp_path):
    program = deaths.built("riscv32", tmp_path, bare=bare, flags=f"-O2 -DTHE_WAY={way}")
    assert mistake(way, _through_stub(program, "")) is None


def test_musl_keeps_no_message_but_its_functions_tell_the_kind(tmp_path):
    require("musl-gcc")
    faults.require_native()
    source, file = deaths.PROGRAMS / "deaths.c", tmp_path / "sysroot/bin/deaths"
    file.parent.mkdir(parents=True)
    flags = "-O2", "-w", "-static", "-fstack-protector-explicit", f"-I{PROGRAMS}"
    output("musl-gcc", *flags, source, "-o", file)
    program = Program("x86_64", tmp_path / "sysroot", "/bin/deaths")
    silent = [way for way in C_WAYS if C_WAYS[way].message != PRINTED]
    assert _mistakes(program, silent) == []
    for way in "assertion", "protector":
        assert _causes(_core(program, way, tmp_path))[0]["kind"] == WAYS[way].kind


def test_a_missing_c_library_costs_no_message(native, tmp_path):
    for way in "assertion", "protector", "double_free", "gives_up", "null_in_library":
        libc = Path(shutil.copy(native.sysroot / "lib/libc.so.6", tmp_path))
        command = ["env", f"LD_LIBRARY_PATH={tmp_path}", str(native.file), way]
        death = died(command, tmp_path, tmp_path / "dump")
        libc.unlink()
        (cause,) = _causes(death.core, "--sysroot", tmp_path)
        if way == "null_in_library":  # only its code could say that this is a read
            assert cause == {"kind": "null-pointer", "message": "an access to 0x0"}
        else:
            assert mistake(way, cause, death.printed) is None


@pytest.mark.parametrize("name", ["SIGABRT", "SIGILL", "SIGFPE", "SIGBUS", "SIGTRAP"])
def test_no_signal_from_outside_is_called_a_bug(name, native, tmp_path):
    number = signal.Signals[name]
    for way in KILLED:
        kernels = _core(native, way, tmp_path, kill=number)
        qemus = died(qemu_command(native, way), native.sysroot, tmp_path / "qemus", number).core
        assert _causes(kernels)[0]["kind"] == "signal"
        assert _causes(qemus, "--sysroot", native.sysroot) == [{"kind": "signal", "message": None}]


def test_the_text_has_the_cause_under_the_signal_and_no_control_code(native, tmp_path):
    words = "a long argument " * 10
    text = unspool("stack", _core(native, "throws", tmp_path, words.strip())).out
    _, command, _, heading, cause, *_ = text.splitlines()
    assert command == f"Command: {native.file} throws {words.strip()}"
    assert heading.endswith(": SIGABRT") and "\x1b" not in text
    assert cause == r"  Cause: uncaught exception: std::runtime_error: no such account: \x1b[2J7"


def test_a_long_message_is_cut(tmp_path):
    faults.require_native()
    source = """#include <stdexcept>
        int main() { throw std::runtime_error(std::string(100000, 'x')); }"""
    program = build("x86_64", tmp_path, source, name="long.cpp")
    (cause,) = _causes(faults.kernel_core(program, "", tmp_path / "dump").core)
    assert cause["message"] == f"std::runtime_error: {'x' * 4096}..."


def test_the_library_has_the_cause(native, tmp_path):
    (thread,) = library.open(_core(native, "null_write", tmp_path))
    assert thread.cause == library.Cause(library.CauseKind.NULL_POINTER, "a write to 0x0")
    assert thread.waits_for is None and thread.command == f"{native.file} null_write"


def test_gcore_and_an_archive_have_the_cause(native, tmp_path):
    core = faults.gdb_core(native, "throws_derived", tmp_path / "dump")
    unspool("archive", core, "-o", tmp_path / "all.tar")
    (tmp_path / "nothing").mkdir()
    for arguments in [core], [tmp_path / "all.tar", "--sysroot", tmp_path / "nothing"]:
        assert mistake("throws_derived", *_causes(*arguments)) is None


def test_a_program_that_is_let_go_has_been_read_first(native):
    with qemu_stub(native, "throws_derived") as port:
        options = "--continue", "--detach", "--sysroot", native.sysroot
        (cause,) = _causes("--gdb", f"{HOST}:{port}", *options)
    assert mistake("throws_derived", cause) is None


def test_the_message_of_an_abort_that_was_survived_is_not_shown(native, tmp_path):
    assert _causes(_core(native, "old_assertion", tmp_path)) == [{"kind": "abort", "message": None}]


def test_with_no_code_and_no_fault_address_nothing_is_claimed(tmp_path):
    program = deaths.built("arm", tmp_path)
    (tmp_path / "nothing").mkdir()
    for way in "null_in_library", "sleeps":
        core = died(qemu_command(program, way), program.sysroot, tmp_path / "dump").core
        for given in (), ("--exe", program.file):
            (cause,) = _causes(core, "--sysroot", tmp_path / "nothing", *given)
            assert cause["kind"] == "signal" and "code at the pc is missing" in cause["message"]
