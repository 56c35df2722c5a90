"""programs/busy.c, recorded by this machine's perf in ways that have misled profilers."""

import re
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from tests.support import Program, Stack, build, output, require, unspool
from tests.support.faults import require_native, running
from tests.support.linkers import with_linker
from tests.support.programs import library
from tests.support.recording import (
    children,
    let_run,
    perfs_stacks,
    require_sampling,
    script,
    with_chain,
)
from tests.support.running import SOURCES
from tests.support.tools import require_perf

pytestmark = pytest.mark.usefixtures("no_hang", "shared_cache")

_CALLERS = "even odd even odd even through_library main"
_RECORD = "perf", "record", "-q", "-N", "--no-bpf-event", "--call-graph", "dwarf"
_CLOCK = "-e", "cpu-clock:u", "-F", "999"


@pytest.fixture(scope="module", autouse=True)
def _perf() -> None:
    require_native()
    require_perf()


def _busy(folder: Path, flags: str = "", own: str = "") -> Program:
    """`own` are flags for the program but not for its library."""
    source = (SOURCES / "busy.c").read_text()
    library = build("x86_64", folder, source, f"-O2 {flags} -shared -fPIC -DLIBRARY", name="lib.c")
    return build("x86_64", folder, source, f"-O2 {flags} {own} {library.file}", name="busy.c")


def _recorded(folder: Path, *words: object) -> Path:
    output(*_RECORD, "-o", folder / "perf.data", *words)
    return folder / "perf.data"


def _attached(folder: Path, pids: dict[int, str], *options: str) -> Path:
    """A recording that lasts until each process has run for a moment."""
    with running(*_RECORD, *options, "-o", folder / "perf.data", "cat") as perf:
        perf.stdin.write(b"?")
        assert perf.stdout.read(1) == b"?"
        for pid in pids:
            let_run(pid, 0.1)
        perf.stdin.close()
        assert perf.wait() == 0
    return folder / "perf.data"


def _assert_apart(stacks: list[Stack], spinners: dict[int, str]) -> None:
    for pid, name in spinners.items():
        own = [stack for stack in stacks if stack["pid"] == pid]
        assert with_chain(own, f"{name} {_CALLERS}")
        assert not any({*spinners.values()} - {name} & {*stack.functions} for stack in own)


def _assert_by_tables(stacks: list[Stack]) -> None:
    for stack in with_chain(stacks, f"spin {_CALLERS}"):
        if stack.functions[0] == "spin":
            assert set(stack.column("method")[1:9]) == {"cfi"}


@pytest.mark.pitfall("linker layouts")
@pytest.mark.parametrize("kind", ["-pie", "-no-pie"])
@pytest.mark.parametrize("linker", ["lld", "mold"])
def test_code_that_starts_in_the_middle_of_a_page(linker: str, kind: str, tmp_path: Path) -> None:
    program = _busy(tmp_path, with_linker(linker, tmp_path), kind)
    (code,) = (each for each in program.elf.iter_segments("PT_LOAD") if each["p_flags"] & 1)
    assert code["p_vaddr"] % 4096 and code["p_offset"] < 4096
    stacks = script(_recorded(tmp_path, *_CLOCK, program.file))
    _assert_by_tables(stacks)
    starts = {s["frames"][0]["function_address"] for s in stacks if s.functions[0] == "spin"}
    assert starts == {hex(program.symbols["spin"])}


@pytest.mark.pitfall("only .debug_frame")
def test_a_program_and_a_library_with_only_debug_frame(tmp_path: Path) -> None:
    program = _busy(tmp_path, "-g -fno-asynchronous-unwind-tables -fno-unwind-tables", "-pie")
    assert program.elf.has_section(".debug_frame")
    _assert_by_tables(script(_recorded(tmp_path, *_CLOCK, program.file)))


@pytest.fixture(scope="module")
def two_events(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("events")
    events = "-e", "cpu-clock/period=1000000/u,page-faults/period=4/u"
    return _recorded(folder, "-z", *events, _busy(folder).file)


@pytest.mark.pitfall("compressed events")
def test_compressed_with_a_clock_and_page_faults(two_events: Path) -> None:
    assert "COMPRESSED" in output("perf", "report", "-i", two_events, "--stats")
    theirs, ours = perfs_stacks(two_events), script(two_events)
    assert Counter(stack["event"] for stack in ours) == Counter(event for *_, event in theirs)
    for name, chain in {"cpu-clock": f"spin {_CALLERS}", "page-faults": "touch main"}.items():
        names = chain.split()
        for stack in with_chain([s for s in ours if s["event"].startswith(name)], chain):
            frames = theirs[stack["tid"], stack["time_ns"], stack["event"]]
            assert stack.functions[0] != names[0] or [f for _, f in frames[: len(names)]] == names


@pytest.mark.pitfall("call graphs")
def test_a_mutual_recursion_costs_no_more_than_the_whole(two_events: Path) -> None:
    stacks = [stack for stack in script(two_events) if stack["event"].startswith("cpu-clock")]
    table = unspool("report", two_events, "--no-inline", "--top", 0).out.split("\n\n")[0]
    totals = {name: total for total, name in re.findall(r"% +([\d.]+)% .* (\S+)$", table, re.M)}
    for name in ("even", "odd", "main"):
        assert totals[name] == f"{100 * sum(name in s.functions for s in stacks) / len(stacks):.2f}"


@pytest.mark.pitfall("processes already running")
def test_a_parent_and_its_child_that_ran_before_perf(tmp_path: Path) -> None:
    """Both lie at the same addresses, with other functions there."""
    require_sampling(0)
    parent = _busy(tmp_path / "parent", "", "-no-pie")
    child = _busy(tmp_path / "child", "-O0", "-no-pie -DSPIN=child_spin")
    with running(parent.file, "serve", child.file) as server:
        assert server.stdout.readline() == b"ready\n"
        pids = {server.pid: "spin", children(server.pid)[0]: "child_spin"}
        path = _attached(tmp_path, pids, "-B", "-a", "-e", "cpu-clock:u", "-F", "99")
    _assert_apart(script(path, "--methods", "cfi"), pids)


@pytest.fixture(scope="module")
def one_path(tmp_path_factory: pytest.TempPathFactory) -> tuple[Program, Program, list[object]]:
    """A container's program, the host's, and a command that runs the first at the second's path."""
    require("unshare")
    if subprocess.run(["unshare", "-Urm", "true"]).returncode:
        pytest.skip("needs user namespaces")
    inner = _busy(tmp_path_factory.mktemp("inner"))
    outer = _busy(tmp_path_factory.mktemp("outer"), "", "-DSPIN=host_spin")
    steps = f'mount --bind {inner.file} $0 && exec $0 "$@"'
    return inner, outer, ["unshare", "-Urm", "sh", "-c", steps, outer.file]


@pytest.mark.pitfall("containers")
def test_a_container_s_file_by_its_build_id(one_path, tmp_path: Path) -> None:
    inner, _, command = one_path
    path = _recorded(tmp_path, *_CLOCK, "--buildid-mmap", *command)
    assert not any("host_spin" in stack.functions for stack in script(path))
    with_chain(script(path, "--debug-dir", inner.sysroot), f"spin {_CALLERS}")


@pytest.mark.pitfall("containers")
def test_a_container_that_ended_before_perf_read_the_build_ids(one_path, tmp_path: Path) -> None:
    inner, outer, command = one_path
    path = _recorded(tmp_path, *_CLOCK, *command)
    assert outer.build_id.hex() in output("perf", "buildid-list", "-i", path)
    assert not any("host_spin" in stack.functions for stack in script(path))
    assert f"{outer.file} (not this machine's) was not found" in unspool("report", path).err
    for program in (inner, outer):  # the first path is that of its library
        shutil.copytree(inner.sysroot, tmp_path / "root" / program.sysroot.relative_to("/"))
    # Unless a sample falls in the C library, perf lists no build-id by which to find it.
    libc = library("x86_64", "libc.so.6").resolve()
    copy = tmp_path / "root" / libc.relative_to("/")
    copy.parent.mkdir(parents=True)
    shutil.copy(libc, copy)
    with_chain(script(path, "--sysroot", tmp_path / "root"), f"spin {_CALLERS}")


def test_a_file_that_a_copy_has_replaced_is_not_another_file(one_path, tmp_path: Path) -> None:
    program = Path(shutil.copy(one_path[1].file, tmp_path / "program"))
    path = _recorded(tmp_path, *_CLOCK, program)
    Path(shutil.copy(program, tmp_path / "again")).replace(program)
    kept = shutil.copy(path, tmp_path / "before.data")
    for stacks in script(path), script(kept):
        assert any("host_spin" in stack.functions for stack in stacks)


@pytest.mark.pitfall("containers")
def test_a_container_and_its_host_in_one_recording(one_path, tmp_path: Path) -> None:
    require_sampling(0)  # perf enters the container
    inner, outer, command = one_path
    with running(*command, "serve") as guest, running(outer.file, "serve") as host:
        assert guest.stdout.readline() == host.stdout.readline() == b"ready\n"
        pids = {guest.pid: "spin", host.pid: "host_spin"}
        path = _attached(tmp_path, pids, *_CLOCK, "-p", f"{guest.pid},{host.pid}")
    _assert_apart(script(path, "--debug-dir", inner.sysroot), pids)
