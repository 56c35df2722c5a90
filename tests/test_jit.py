"""Generated code: Node's and CPython's as they run, and files made from their formats."""

import contextlib
import os
import random
import re
import struct
import subprocess
from pathlib import Path

import pytest

from tests.support import PID, PerfData, Stack, require, script, unspool
from tests.support.damage import damaged_copy
from tests.support.faults import require_native, require_ptrace, running, stack
from tests.support.perfdata import HOSTNAME
from tests.support.tools import require_perf, require_python_for_perf
from unspool.binary.jit import JitFile
from unspool.modules.build_id_cache import copy_to_cache
from unspool.modules.locate import Locator

_JS = """
function inner(n) { let s = 0; for (let i = 0; i < n; i++) s += Math.sqrt(i + s % 7); return s }
function middle(n) { return inner(n) + 1 }
function outer() { for (let i = 0; i < 20; i++) middle(100000) }
const fs = require("fs")
outer(), fs.writeSync(1, process.pid + "\\n")
while (!fs.existsSync("stop")) outer()
"""
_NODE = "node", "--no-turbo-inlining", "--interpreted-frames-native-stack"
_PYTHON = """
import os, sys, time
def inner():
    if sys.argv[1:]:
        print(flush=True), input()
    for i in range(100000): i * i
def middle(): inner()
def outer():
    end = time.process_time() + 0.2
    while time.process_time() < end: middle()
outer()
print(os.getpid())
"""
_CHAIN = ["inner", "middle", "outer"]
_CODE = 0x4000_0000


pytestmark = pytest.mark.usefixtures("shared_cache")


def _own(sample: Stack) -> list[str]:
    found = (re.match(r"(?:py::|\w+:\W?)(inner|middle|outer)\b", f or "") for f in sample.functions)
    return [name[1] for name in found if name]


def _record(folder: Path, *arguments: object) -> str:
    require_native()
    require_perf()
    return unspool("record", "-o", folder / "jit.data", *arguments).out


def _child_of(parent: int) -> int:
    for status in Path("/proc").glob("[0-9]*/status"):
        with contextlib.suppress(OSError):
            if f"\nPPid:\t{parent}\n" in status.read_text():
                return int(status.parent.name)
    raise AssertionError("it has none")


def _check(samples: list[Stack]) -> None:
    """A sample in a prologue may miss a caller, where nothing tells that it has no frame yet."""
    hot = [sample for sample in samples if "inner" in _own(sample)]
    whole = [s for s in hot if (_own(s), s["end"]) == (_CHAIN, "outermost")]
    whole = [sample for sample in whole if "main" in sample.functions]
    assert len(hot) >= 50 and len(whole) >= 0.97 * len(hot), (len(hot), len(whole))


@pytest.mark.parametrize("flag", ["--perf-basic-prof", "--perf-prof"])
def test_node(flag: str, tmp_path: Path) -> None:
    """Its start-up would take long to name. It writes most of a jitdump only as it ends."""
    require("node")
    (tmp_path / "work.js").write_text(_JS)
    with running(*_NODE, flag, "work.js", cwd=tmp_path) as node:
        node.stdout.readline()
        _record(tmp_path, "--pid", node.pid, "-d", 1)
        (tmp_path / "stop").touch()
        node.wait()
    Path(f"/tmp/perf-{node.pid}.map").unlink(missing_ok=True)
    has_lines = flag == "--perf-prof"
    samples = script(tmp_path / "jit.data", *["--no-inline"] * (not has_lines))
    _check(samples)
    if has_lines:
        frames = (frame for sample in samples for frame in sample["frames"])
        places = {(f["file"], f["line"]) for f in frames if "*inner" in (f["function"] or "")}
        assert places - {(None, None)} == {(str(tmp_path / "work.js"), 2)}


def test_node_in_a_container_that_is_gone(tmp_path: Path) -> None:
    require("node", "unshare")
    container = "unshare", "--map-root-user", "--pid", "--kill-child", "--mount-proc"
    if subprocess.run([*container, "true"], capture_output=True).returncode:
        pytest.skip("needs the right to make namespaces")
    shell = "sh", "-c", 'mount -t tmpfs none /tmp && cd /tmp && exec "$@"', "sh"
    with running(*container, *shell, *_NODE, "--perf-basic-prof", "-e", _JS) as outer:
        assert outer.stdout.readline() == b"1\n"
        _record(tmp_path, "--pid", _child_of(outer.pid), "-d", 1)
    _check(script(tmp_path / "jit.data", "--no-inline"))


class _MapInUse(JitFile):
    """Its runtime writes to it after each of our reads."""

    def __init__(self, path: Path, mode: str) -> None:
        super().__init__("/tmp/perf-1.map", path)
        self._path, self._mode = path, mode

    def read(self, offset: int, size: int) -> bytes:
        data = super().read(offset, size)
        with self._path.open(self._mode) as file:
            file.write("2000 10 later\n")
        return data


def _keep_map_in_use(folder: Path, mode: str) -> dict[str, str]:
    (path := folder / "map").write_text("1000 10 first\n")
    return copy_to_cache(Locator(), [_MapInUse(path, mode)], lambda elf: False)


def test_a_map_that_grows_while_it_is_copied_is_kept(tmp_path: Path, home: Path) -> None:
    digest = _keep_map_in_use(tmp_path, "a")["/tmp/perf-1.map"]
    assert (home / f".debug/tmp/perf-1.map/{digest}/elf").read_text() == "1000 10 first\n"


def test_a_map_that_is_written_anew_while_it_is_copied_gets_a_warning(
    tmp_path: Path, caplog: pytest.LogCaptureFixture
) -> None:
    assert _keep_map_in_use(tmp_path, "w") == {}
    assert "/tmp/perf-1.map was written anew" in caplog.text


@pytest.mark.parametrize("raw", [False, True])
def test_python(raw: bool, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    python = require_python_for_perf(), "-S", "-X", "perf", "-c", _PYTHON
    pid, path = int(_record(tmp_path, *["--raw"] * raw, "--", *python)), tmp_path / "jit.data"
    Path(f"/tmp/perf-{pid}.map").unlink()
    if raw:
        unspool("archive", path, "-o", tmp_path / "all.tar")
        path = tmp_path / "all.tar"
        monkeypatch.setenv("HOME", str(tmp_path))
    _check(script(path, "--no-inline"))


def test_a_live_python() -> None:
    require_native()
    require_ptrace()
    with running(require_python_for_perf(), "-X", "perf", "-c", _PYTHON, "wait") as process:
        process.stdout.readline()
        (thread,) = stack("--pid", process.pid, "--no-inline")
    Path(f"/tmp/perf-{process.pid}.map").unlink()
    assert (_own(thread), thread["end"]) == (_CHAIN, "outermost")
    assert "main" in thread.functions


def _sampled(row: str, *samples: tuple[int, int], dump: bool = False) -> PerfData:
    """Each sample is an offset in the generated code, and a time."""
    recording = PerfData(row)
    recording.mmap("//anon", _CODE, 1 << 20, _CODE)
    if dump:
        recording.mmap(f"/run/jit-{PID}.dump", 0x1000, 0x1000)
    for offset, time in samples:
        recording.sample(_CODE + offset, time=time)
    return recording


def _dump(prefix: str, *records: tuple[int, int, bytes]) -> bytes:
    """After Linux's jitdump-specification.txt. A record is its type, time and body."""
    head = struct.pack(prefix + "6I2Q", 0x4A695444, 1, 40, 0, 0, PID, 0, 0)
    return head + b"".join(
        struct.pack(prefix + "IIQ", kind, 16 + len(body), time) + body
        for kind, time, body in records
    )


def _load(prefix: str, name: str, index: int) -> bytes:
    fields = struct.pack(prefix + "II4Q", PID, PID, _CODE, _CODE, 16, index)
    return fields + name.encode() + bytes(1 + 16)


def _history(prefix: str) -> bytes:
    """`first` moves up by 0x100, and `second` takes its place."""
    lines = struct.pack(prefix + "3QII", _CODE, 1, _CODE, 7, 0) + b"first.js\0"
    move = struct.pack(prefix + "II5Q", PID, PID, 0, _CODE, _CODE + 0x100, 16, 1)
    first, second = _load(prefix, "first", 1), _load(prefix, "second", 2)
    return _dump(
        prefix, (2, 10_000, lines), (0, 10_000, first), (1, 30_000, move), (0, 40_000, second)
    )


def test_a_map_from_another_machine(tmp_path: Path) -> None:
    lines = [f"{_CODE:x} 10 one name", "no entry", f"0x{_CODE + 32:X} 0x10 \x1b[2Jtwo"]
    (tmp_path / f"perf-{PID}.map").write_text("\n".join(lines) + "\n")
    path = _sampled("ppc32", (12, 10_000), (16, 20_000), (32, 30_000)).write(tmp_path)
    assert [sample.functions[0] for sample in script(path)] == ["one name", None, "\x1b[2Jtwo"]
    assert "\x1b" not in unspool("script", path).out


def test_a_map_that_is_a_fifo_is_not_waited_for(tmp_path: Path) -> None:
    os.mkfifo(tmp_path / f"perf-{PID}.map")
    (sample,) = script(_sampled("x86_64", (0, 10_000)).write(tmp_path))
    assert sample.functions == [None]


@pytest.mark.parametrize("owner", ["target", os.uname().nodename])
def test_a_map_in_tmp_must_be_the_processs_own(owner: str, tmp_path: Path) -> None:
    """It is older than this process, whose pid it has."""
    pid, recording = os.getpid(), PerfData()
    recording.texts[HOSTNAME] = owner
    recording.mmap("//anon", _CODE, 4096, _CODE, pid=pid)
    recording.sample(_CODE, pid=pid)
    stale = Path(f"/tmp/perf-{pid}.map")
    try:
        stale.write_text(f"{_CODE:x} 10 stale\n")
        os.utime(stale, (0, 0))
        out, err = unspool("script", recording.write(tmp_path))
    finally:
        stale.unlink()
    assert "stale" not in out
    assert ("another machine" if owner == "target" else "an earlier process") in err


@pytest.mark.parametrize(("row", "prefix"), [("x86_64", "<"), ("ppc32", ">")])
def test_a_jitdump_tells_what_lay_there_at_the_time(row: str, prefix: str, tmp_path: Path) -> None:
    (tmp_path / f"jit-{PID}.dump").write_bytes(_history(prefix))
    recording = _sampled(row, (4, 20_000), (4, 50_000), (0x104, 60_000), dump=True)
    frames = [sample["frames"][0] for sample in recording.unwind("--debug-dir", tmp_path)]
    assert [(frame["function"], frame["file"], frame["line"]) for frame in frames] == [
        ("first", "first.js", 7),
        ("second", None, None),
        ("first", "first.js", 7),
    ]


def test_v8s_garbled_file_names(tmp_path: Path) -> None:
    """As Node 20 writes them: as long as the true name, which is also in the function's."""
    entries = (
        struct.pack("<QII", _CODE + 0x40 + 8 * n, 5 + n, 0) + b"\xe8\0\1\0ab\0" for n in (0, 1)
    )
    lines = struct.pack("<QQ", _CODE, 2) + b"".join(entries)
    dump = _dump("<", (2, 1, lines), (0, 1, _load("<", "JS:*f app.js:5:1", 1)))
    (tmp_path / f"jit-{PID}.dump").write_bytes(dump[:16] + b"\xef\xbe\xad\xde" + dump[20:])
    (sample,) = _sampled("x86_64", (12, 20_000), dump=True).unwind("--debug-dir", tmp_path)
    assert (sample.column("file"), sample.column("line")) == (["app.js"], [6])


def test_a_damaged_jitdump_costs_no_sample(tmp_path: Path) -> None:
    whole, dice, recording = _history("<"), random.Random(1), PerfData()
    for pid in range(1, 301):
        (tmp_path / f"jit-{pid}.dump").write_bytes(damaged_copy(whole, dice, [range(len(whole))]))
        recording.mmap("//anon", _CODE, 1 << 20, _CODE, pid=pid)
        recording.mmap(f"/run/jit-{pid}.dump", 0x1000, 0x1000, pid=pid)
        recording.sample(_CODE + 4, pid=pid)
    assert len(recording.unwind("--debug-dir", tmp_path)) == 300
