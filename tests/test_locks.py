"""Who waits for whom, against the tids and addresses that programs/locks.c prints."""

import re
import shutil
import subprocess

import pytest

import unspool as library
from benchmarks.referee.recording import toolchain
from benchmarks.referee.recording.recipes import PROGRAMS, Recipe
from tests.support import LIBC_ROWS, Program, binutil, deaths, faults, output, require, unspool
from tests.support.faults import QEMU_CORE_ROWS, running, stack
from tests.support.stubs import HOST, qemu_stub
from tests.support.tools import require_row

_SOURCE = deaths.PROGRAMS / "locks.c"
_KINDS = "plain", "recursive", "robust", "inherit"


def _built(row, folder, bare=False):
    require_row(row)
    path = toolchain.build(Recipe(_SOURCE, "locks", "-O2", static=bare), row, folder / "sysroot")
    program = Program(row, folder / "sysroot", path)
    if bare:
        output(binutil(row, "strip"), program.file)
    return program


def _expected(line, program, named=True):
    """By tid. Each thread holds one mutex, and waits for that of the next."""
    words = line.decode().split()
    tids, locks = [int(tid) for tid in words[::2]], words[1::2]
    names = "accounts", f"journal+{program.elf.elfclass // 2:#x}", None
    held = [
        {"lock": lock, "name": name if named else None, "owner": tid}
        for tid, lock, name in zip(tids, locks, names, strict=False)
    ]
    return dict(zip(tids, held[1:] + held[:1], strict=True))


def _waits(*arguments):
    return {
        thread["tid"]: thread["waits_for"] for thread in stack(*arguments) if thread["waits_for"]
    }


def _dumped(command, folder):
    """Its line, and its core."""
    core, done = faults.ran_to_core(command, folder)
    return done.stdout, core.rename(folder.parent / "dump")


@pytest.fixture(scope="module")
def native(tmp_path_factory):
    faults.require_native()
    return _built("x86_64", tmp_path_factory.mktemp("locks"))


@pytest.mark.parametrize("kind", _KINDS)
def test_a_live_deadlock_and_its_core(kind, native):
    faults.require_ptrace()
    faults.require_kernel_cores()
    for count in "23":
        with running(native.file, count, kind) as process:
            expected = _expected(process.stdout.readline(), native)
            assert _waits("--pid", process.pid) == expected
        line, core = _dumped([str(native.file), count, kind], native.sysroot)
        assert _waits(core) == _expected(line, native)


@pytest.mark.rows_take_turns(2)
@pytest.mark.parametrize("row", QEMU_CORE_ROWS)
@pytest.mark.parametrize("bare", [False, True], ids=["named", "static-and-stripped"])
def test_the_cores_of_qemu_user(row, bare, tmp_path):
    program = _built(row, tmp_path, bare)
    for count in "23":
        line, core = _dumped([*faults.qemu_command(program, count), "plain"], program.sysroot)
        assert _waits(core, "--sysroot", program.sysroot) == _expected(line, program, not bare)


@pytest.mark.parametrize("row", sorted(set(LIBC_ROWS) - set(QEMU_CORE_ROWS)))
@pytest.mark.parametrize("count", "23")
def test_the_stub_of_qemu_user(row, count, tmp_path):
    program, started = _built(row, tmp_path), []
    with qemu_stub(program, count, started=started) as port:
        started[0].stdin.close()
        found = _waits("--gdb", f"{HOST}:{port}", "--continue", "--sysroot", program.sysroot)
        assert found == _expected(started[0].stdout.readline(), program)


@pytest.mark.parametrize("kind", _KINDS)
def test_musl_records_no_owner_in_a_plain_mutex(kind, tmp_path):
    require("musl-gcc")
    faults.require_native()
    faults.require_ptrace()
    output("musl-gcc", "-O2", "-static", f"-I{PROGRAMS}", _SOURCE, "-o", tmp_path / "locks")
    with running(tmp_path / "locks", 3, kind) as process:
        expected = _expected(process.stdout.readline(), Program("x86_64", tmp_path, "/locks"))
        if kind == "plain":
            expected = {tid: wait | {"owner": None} for tid, wait in expected.items()}
        assert _waits("--pid", process.pid) == expected


def test_a_cycle_comes_first_in_the_text(native):
    faults.require_ptrace()
    with running(native.file, 3, "plain") as process:
        expected = _expected(process.stdout.readline(), native)
        text = unspool("stack", "--pid", process.pid).out
    heading, *lines = text.split("\n\n")[1].splitlines()
    assert heading == "Deadlock of 3 threads:"
    pairs = [
        re.fullmatch(r"  (\d+) waits for .*, which thread (\d+) holds", each) for each in lines
    ]
    assert {int(m[1]): int(m[2]) for m in pairs} == {t: w["owner"] for t, w in expected.items()}
    for tid, wait in expected.items():  # though their stacks are the same, they are not merged
        assert re.search(rf"Thread {tid} \(locks\)\n  Waits for the mutex .*{wait['lock']}", text)


def test_a_chain_is_no_deadlock_and_a_condition_variable_no_mutex(native):
    faults.require_ptrace()
    with running(native.file, 3, "plain", "chain") as process:
        *waiting, _ = _expected(process.stdout.readline(), native).items()
        assert _waits("--pid", process.pid) == dict(waiting)
        assert "Deadlock" not in unspool("stack", "--pid", process.pid).out


def test_a_thread_can_wait_for_itself(native):
    faults.require_ptrace()
    with running(native.file, 1, "plain") as process:
        ((tid, wait),) = _expected(process.stdout.readline(), native).items()
        found = [thread.waits_for for thread in library.attach(process.pid) if thread.tid == tid]
        assert "Deadlock of 1 thread:" in unspool("stack", "--pid", process.pid).out
    assert found == [library.Wait(int(wait["lock"], 16), "accounts", tid)]


def test_owners_in_a_container_have_the_tids_that_we_see(native):
    require("unshare", "pgrep")
    if subprocess.run(["unshare", "-Urpf", "--mount-proc", "true"], capture_output=True).returncode:
        pytest.skip("needs the right to make namespaces")
    with running(
        "unshare", "-Urpf", "--mount-proc", "--kill-child", native.file, 2, "plain"
    ) as outer:
        outer.stdout.readline()
        waits = _waits("--pid", output("pgrep", "-P", outer.pid).strip())
    first, second = waits
    assert (waits[first]["owner"], waits[second]["owner"]) == (second, first)


def test_a_missing_c_library_costs_no_owner(native, tmp_path):
    faults.require_kernel_cores()
    libc = shutil.copy(native.sysroot / "lib/libc.so.6", tmp_path / "libc.so.6")
    command = ["env", f"LD_LIBRARY_PATH={tmp_path}", str(native.file), "2", "plain"]
    line, core = _dumped(command, native.sysroot)
    libc.unlink()
    assert _waits(core) == _expected(line, native)


def test_others_may_queue_for_the_mutex_whose_wait_the_kernel_has_refused(native):
    faults.require_ptrace()
    with running(native.file, 2, "inherit", "queue") as process:
        expected = _expected(process.stdout.readline(), native)
        faults.until(lambda: len(_waits("--pid", process.pid)) == 4)
        assert _waits("--pid", process.pid).items() > expected.items()


def test_an_owner_that_has_ended_is_known_with_no_names(tmp_path):
    faults.require_native()
    faults.require_ptrace()
    program = _built("x86_64", tmp_path, bare=True)
    with running(program.file, 2, "plain", "ends") as process:
        first, _ = _expected(process.stdout.readline(), program, named=False).items()
        assert _waits("--pid", process.pid) == dict([first])
