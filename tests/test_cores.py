"""Cores from the kernel, gcore and qemu-user, of crashes whose stacks the source guarantees."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from tests.support import DEMO, UNSPOOL, Program, faults, output, refusal, require, unspool
from tests.support.faults import CHAINS, SEGV, Crash, chain, parsed, stack
from tests.support.placing import moved

_NO_GUESSES = "--methods", "cfi,exidx,code"  # a scan goes on past a missing file


@pytest.fixture(scope="module")
def program(tmp_path_factory: pytest.TempPathFactory) -> Program:
    return faults.native(tmp_path_factory.mktemp("native"))


@pytest.fixture(scope="module")
def crash(program: Program) -> Crash:
    return faults.kernel_core(program, "threads", program.sysroot.parent / "threads.core")


def _packed(tool: str, data: bytes) -> bytes:
    require(tool)
    command = [tool, "-1", "-c", *["-B4"] * (tool == "lz4")]  # a cut block of lz4's is lost whole
    return subprocess.run(command, input=data, capture_output=True, check=True).stdout


def test_the_crashing_thread_is_first_with_its_signal(crash: Crash) -> None:
    first, *others = stack(crash.core)
    pid, *idlers = crash.tids
    assert (chain(first), first["signal"]) == (CHAINS["threads"], SEGV)
    assert (first["pid"], first["frames"][0]["line"]) == (pid, faults.FAULT_LINE)
    expected = {pid: ["main"]} | {tid: ["idle"] for tid in idlers}
    assert {thread["tid"]: chain(thread) for thread in others} == expected
    assert [thread["signal"] for thread in others] == [None] * 3


@pytest.mark.parametrize("writer", ["kernel", "gcore"])
@pytest.mark.pitfall("alternate stack")
@pytest.mark.pitfall("null call")
def test_every_kind_of_crash(writer: str, program: Program, tmp_path: Path) -> None:
    write = faults.kernel_core if writer == "kernel" else faults.gdb_core
    cores = {str(tmp_path / f"{mode}.core"): mode for mode in CHAINS}
    for core, mode in cores.items():
        write(program, mode, Path(core))
    crashed = {cores[thread["source"]]: thread for thread in stack(*cores) if thread["signal"]}
    assert {mode: chain(thread) for mode, thread in crashed.items()} == CHAINS
    assert crashed[""]["signal"] == SEGV
    assert crashed["null"].addresses[0] == 0 and crashed["null"].functions[1] == "calls_null"
    assert crashed["null"]["signal"]["address"] == "0x0"


def test_gcore_of_a_process_that_has_not_crashed(program: Program, tmp_path: Path) -> None:
    faults.require_ptrace()
    with faults.running(program.file, "wait") as process:
        pid, *idlers = map(int, process.stdout.readline().split())
        faults.gdb("-p", pid, commands=[f"gcore {tmp_path}/core"])
    threads = {thread["tid"]: thread for thread in stack(tmp_path / "core")}
    assert [chain(threads[tid]) for tid in idlers] == [["idle"]] * 2
    assert [thread["signal"] for thread in threads.values()] == [None] * 3


@pytest.mark.parametrize("row", faults.QEMU_CORE_ROWS)
def test_a_signal_trampoline_is_not_looked_up_in_a_jits_map(row: str, tmp_path: Path) -> None:
    """QEMU's lies in anonymous memory. An old map with the same pid is then worth no warning."""
    program = faults.emulated(row, tmp_path)
    core = faults.qemu_core(program, "nested", tmp_path / "core").core
    words = "stack", "--json", "--sysroot", program.sysroot, core
    stale = Path(f"/tmp/perf-{parsed(unspool(*words).out)[0]['pid']}.map")
    try:
        stale.write_text("1000 10 stale\n")
        out, err = unspool(*words)
    finally:
        stale.unlink()
    assert (chain(parsed(out)[0]), err) == (CHAINS["nested"], "")


@pytest.mark.parametrize("row", faults.QEMU_CORE_ROWS)
@pytest.mark.pitfall("alternate stack")
@pytest.mark.pitfall("null call")
def test_cores_of_qemu_user(row: str, tmp_path: Path) -> None:
    program = faults.emulated(row, tmp_path)
    cores = {str(faults.qemu_core(program, m, tmp_path / f"{m}.core").core): m for m in CHAINS}
    out, err = unspool("stack", "--json", "--sysroot", program.sysroot, *cores)
    crashed = {cores[thread["source"]]: thread for thread in parsed(out) if thread["signal"]}
    assert ({mode: chain(thread) for mode, thread in crashed.items()}, err) == (CHAINS, "")
    assert crashed[""]["signal"] == SEGV | {"address": None}  # qemu writes no NT_SIGINFO
    threads = [chain(thread) for thread in parsed(out) if cores[thread["source"]] == "threads"]
    assert sorted(threads[1:]) == [["idle"], ["idle"], ["main"]]

    exe = moved(program.file, tmp_path / "elsewhere")
    (thread,) = stack(tmp_path / ".core", "--sysroot", program.sysroot, "--exe", exe)
    assert chain(thread) == CHAINS[""]


def test_a_core_of_qemu_user_without_its_own_files(tmp_path: Path) -> None:
    program = faults.emulated("thumb", tmp_path)
    command = "stack", "--json", faults.qemu_core(program, "", tmp_path / "a.core").core
    command += "--sysroot", program.sysroot, *_NO_GUESSES

    libc = program.sysroot / "lib/libc.so.6"
    libc.unlink()
    out, err = unspool(*command)
    assert f"/lib/libc.so.6 was not found in {program.sysroot}" in err
    assert parsed(out)[0].functions[:9] == CHAINS[""] and parsed(out)[0]["end"] == "missing-binary"
    shutil.copy(libc.with_name("libm.so.6"), libc)
    assert f"/lib/libc.so.6 does not match: {libc}" in unspool(*command).err

    program.file.unlink()
    out, err = unspool(*command)
    assert f"/bin/faults was not found in {program.sysroot}" in err and "--exe" in err
    assert parsed(out)[0]["end"] == "missing-binary"
    other = faults.emulated("thumb", tmp_path / "other", "-O2 -falign-functions=32")
    out, err = unspool(*command, "--exe", other.file)
    assert f"/bin/faults does not match: {other.file}" in err
    assert parsed(out)[0]["end"] == "binary-mismatch" and parsed(out)[0].functions[0] is None


def test_a_missing_or_rebuilt_program_is_named_with_its_build_id(tmp_path: Path) -> None:
    program = faults.native(tmp_path)
    core = faults.kernel_core(program, "", tmp_path / "a.core").core
    exe, wanted = moved(program.file, tmp_path / "kept"), f"(build-id {program.build_id.hex()})"
    out, err = unspool("stack", "--json", core, "--sysroot", program.sysroot, *_NO_GUESSES)
    assert f"{program.file} {wanted} was not found in {program.sysroot}" in err
    assert parsed(out)[0]["end"] == "missing-binary"

    rebuilt = faults.native(tmp_path, "-O1")
    out, err = unspool("stack", "--json", core, *_NO_GUESSES)
    assert f"{wanted} does not match: {program.file} has build-id {rebuilt.build_id.hex()}" in err
    assert parsed(out)[0]["end"] == "binary-mismatch"
    assert chain(stack(core, "--exe", exe)[0]) == CHAINS[""]


@pytest.mark.parametrize("tool", ["zstd", "xz", "lz4", "gzip", None])
def test_compressed_and_piped(tool: str | None, crash: Crash, tmp_path: Path) -> None:
    data = crash.core.read_bytes()
    (tmp_path / "core").write_bytes(data := _packed(tool, data) if tool else data)
    threads = stack(tmp_path / "core", "-", stdin=data)
    assert [chain(thread) for thread in threads[::4]] == [CHAINS["threads"]] * 2
    assert threads[4]["source"] == "standard input"


@pytest.mark.parametrize("tool", ["zstd", "xz", "lz4", "gzip", None])
def test_a_cut_off_core_gives_its_threads(tool: str | None, crash: Crash, tmp_path: Path) -> None:
    data = crash.core.read_bytes()
    data = _packed(tool, data) if tool else data
    (tmp_path / "core").write_bytes(data[: len(data) * 3 // 4])
    out, err = unspool("stack", "--json", tmp_path / "core")
    threads = {thread["tid"]: thread for thread in parsed(out)}
    assert f"{tmp_path}/core is cut off" in err and threads.keys() > set(crash.tids)
    assert parsed(out)[0].functions[0] == "level_8"
    assert threads[crash.tids[0]]["end"] == "stack-truncated"  # the main stack comes last


def test_a_core_cut_among_its_notes(crash: Crash, tmp_path: Path) -> None:
    with crash.core.open("rb") as file:
        notes = next(ELFFile(file).iter_segments("PT_NOTE")).iter_notes()
        second = [note["n_offset"] for note in notes if note["n_type"] == "NT_PRSTATUS"][1]
    (tmp_path / "core").write_bytes(crash.core.read_bytes()[: second + 100])
    out, err = unspool("stack", "--json", tmp_path / "core")
    assert [thread.functions[0] for thread in parsed(out)] == ["level_8"] and "cut off" in err


def test_a_wrong_checksum_is_reported(crash: Crash) -> None:
    data = bytearray(_packed("gzip", crash.core.read_bytes()))
    data[-8] ^= 1
    assert "its gzip data is damaged" in unspool("stack", "-", stdin=bytes(data)).err


def test_a_bad_dump_does_not_stop_the_others(crash: Crash, tmp_path: Path) -> None:
    (tmp_path / "bad").write_text("hello")
    out, err = unspool("stack", "--json", crash.core, tmp_path / "bad", crash.core, status=1)
    assert [chain(thread) for thread in parsed(out)[::4]] == [CHAINS["threads"]] * 2
    assert re.fullmatch(f"unspool: {tmp_path}/bad: it is not a core or a minidump; .*\n", err)


def test_dumps_are_not_kept_open(tmp_path: Path) -> None:
    """Each of these has a trampoline that is in no file."""
    program = faults.emulated("aarch64", tmp_path)
    core = faults.qemu_core(program, "nested", tmp_path / "a.core").core
    command = [*UNSPOOL, "stack", "--json", "--sysroot", program.sysroot, *[core] * 100]
    lines = output("sh", "-c", 'ulimit -n 40 && exec "$@"', "sh", *command)
    assert [chain(thread) for thread in parsed(lines)] == [CHAINS["nested"]] * 100


def test_what_is_no_dump(program: Program, crash: Crash, tmp_path: Path) -> None:
    (tmp_path / "folder").mkdir()
    (tmp_path / "empty").touch()
    (tmp_path / "head").write_bytes(crash.core.read_bytes()[:200])
    (tmp_path / "xz").write_bytes(_packed("xz", b"\x7fELF")[:20])
    causes = {
        tmp_path / "xz": "xz data is empty, damaged or cut off",
        tmp_path / "absent": "No such file",
        tmp_path / "folder": "it holds no dump",
        tmp_path / "empty": "it is empty",
        tmp_path / "head": "it holds no thread",
        program.file: "not a core",
        DEMO[0]: "unspool script",
    }
    for path, cause in causes.items():
        assert re.match(f"unspool: {path}: .*{cause}", refusal("stack", path))
    assert "No such file" in refusal("stack", crash.core, "--exe", tmp_path / "absent")
    assert "one of the dumps" in refusal("stack", crash.core, "-o", crash.core)
