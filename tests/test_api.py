"""The Python API, and every example of docs/library.md."""

import ctypes
import re
import sys
import threading
from collections import Counter
from pathlib import Path

import pytest

import unspool
from benchmarks.fleet_inputs import BUGS
from tests.support import DEMO, Program, build, faults, output, require, script, stubs
from tests.support.faults import CHAINS, FAULT_LINE
from tests.support.fleet import Fleet

ROOT = Path(__file__).resolve().parents[1]
MANUAL = (ROOT / "docs/library.md").read_text()
(
    RECORDING,
    CORE,
    CRASHES,
    PROFILE,
    COMPARISON,
    FILES,
    ATTACH,
    CONNECT,
    BACKTRACE,
    CURSOR,
    SNAPSHOT,
) = re.findall(r"```python\n(.*?)```", MANUAL, re.S)


@pytest.fixture(scope="module")
def program(tmp_path_factory: pytest.TempPathFactory) -> Program:
    return faults.native(tmp_path_factory.mktemp("native"))


def _run(example: str, *arguments: object) -> list[list[str]]:
    said = output(sys.executable, "-c", example, *arguments, cwd=ROOT)
    return [line.split() for line in said.splitlines()]


def test_every_name_is_documented_and_exists() -> None:
    for name in set(unspool.__all__) - {"__version__"}:
        assert getattr(unspool, name).__name__ == name and re.search(rf"`{name}\b", MANUAL)
    assert not hasattr(unspool, "Locator")


def test_the_example_of_a_recording() -> None:
    require("perf")
    samples = re.search(
        r"SAMPLE events: +(\d+)", output("perf", "report", "--stats", "-i", DEMO[0])
    )
    assert sum(int(count) for count, *_ in _run(RECORDING)) == int(samples[1])


def test_samples_have_the_fields_of_the_json() -> None:
    for sample, line in zip(unspool.open(DEMO[0], sysroot=[DEMO[2]]), script(*DEMO), strict=True):
        assert [frame.address for frame in sample.frames] == line.addresses
        del line["frames"]
        assert {key: getattr(sample, key) for key in line} == line


def test_the_examples_of_a_core(program: Program, tmp_path: Path) -> None:
    core = faults.gdb_core(program, "", tmp_path / "core")
    signal, *frames = _run(CORE, core)
    assert (signal, frames[0]) == (["SIGSEGV", "0x18"], ["level_8", str(FAULT_LINE)])
    names = [name for name, *_ in _run(CURSOR, core)]
    assert (names[:9], names[-1]) == (CHAINS[""], "_start")


def test_the_example_of_many_crashes(fleet: Fleet, tmp_path: Path) -> None:
    counts = _run(CRASHES, fleet.folder, fleet.builds, tmp_path / "page.html")
    assert {cause: int(n) for cause, n in counts} == Counter(BUGS[d.bug] for d in fleet.good)
    assert all(dump.bug in (tmp_path / "page.html").read_text() for dump in fleet.good)


def test_the_example_of_a_profile(tmp_path: Path) -> None:
    leaves = Counter(sample.functions[0] for sample in script(*DEMO))
    *_, first, second, third = _run(PROFILE, tmp_path / "sort.svg")
    assert [(name, int(n)) for name, n, _ in (first, second, third)] == leaves.most_common(3)
    assert "merge_sort" in (tmp_path / "sort.svg").read_text()


def test_the_example_of_a_comparison() -> None:
    assert [name for name, *_ in _run(COMPARISON)] == ["merge_sort"]


def test_the_example_of_tables_an_archive_and_a_log() -> None:
    tables, archive, *log = _run(FILES)
    assert (tables[0], " ".join(archive)) == ("sensors.sym", "the archive is whole")
    assert script(*DEMO)[0].functions[1] in " ".join(word for line in log for word in line)


def test_the_example_of_a_process(program: Program) -> None:
    faults.require_ptrace()
    with faults.running(program.file, "wait") as process:
        process.stdout.readline()
        threads = _run(ATTACH, process.pid)
    assert [(t[0], "idle" in t) for t in threads] == [("faults", False), *[("idler", True)] * 2]


def test_the_example_of_a_stub(program: Program) -> None:
    with stubs.gdbserver(program.file) as (port, _):
        assert _run(CONNECT, f"{stubs.HOST}:{port}") == [["SIGSEGV", "in", "level_8"]]


def test_the_example_of_a_backtrace() -> None:
    names = [name for name, *_ in _run(BACKTRACE)]
    assert "_PyEval_EvalFrameDefault" in names and "__libc_start_main" in " ".join(names[-3:])


def test_the_example_of_a_snapshot() -> None:
    assert _run(SNAPSHOT) == [["main", "0"]]


def test_a_backtrace_through_c_in_several_threads(tmp_path: Path) -> None:
    source = """
        __attribute__((noipa)) int inner(int (*back)(void)) { return back() + 1; }
        int outer(int (*back)(void)) { return inner(back) + 1; }
    """
    faults.require_native()
    library = ctypes.CDLL(str(build("x86_64", tmp_path, source, "-O2 -shared -fPIC").file))
    found = []
    back = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: found.append(unspool.backtrace()) or 0)
    threads = [threading.Thread(target=library.outer, args=[back]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    own = [[f.function for f in frames if f.module_name == "program"] for frames in found]
    assert own == [["inner", "outer"]] * 4


def test_closed_stacks_give_no_more() -> None:
    with unspool.open(DEMO[0], sysroot=DEMO[2]) as samples:
        assert next(samples).frames
    assert list(samples) == []


def test_errors_and_warnings(
    program: Program, tmp_path: Path, caplog: pytest.LogCaptureFixture
) -> None:
    core = faults.gdb_core(program, "", tmp_path / "core")
    for path, options in [("absent", {}), (core, {"exe": "absent"}), (core, {"sysroot": "absent"})]:
        with pytest.raises(unspool.UnspoolError, match=r"^absent: "):
            unspool.open(path, **options)
    exe = program.file.rename(tmp_path / "exe")
    try:
        assert next(unspool.open(core)).frames[0].function is None
        assert program.build_id.hex() in caplog.text
        assert next(unspool.open(core, exe=exe)).frames[0].function == "level_8"
    finally:
        exe.rename(program.file)
