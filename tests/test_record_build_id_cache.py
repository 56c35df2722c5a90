"""A file that changes during a recording never passes for the one that ran."""

import contextlib
import hashlib
import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import pytest

from tests.support import UNSPOOL, build, output, unspool
from tests.support.command import Result, completed
from tests.support.faults import running, until
from tests.support.recording import children, require_sampling, script, stop

_SOURCE = """
volatile long sum;
__attribute__((noinline)) void NAME_work(void) { for (long n = 0; n < 50000000; n++) sum += n; }
int main(void) { NAME_work(); return 0; }
"""
_WORKERS = "old_work", "new_work", "last_work"  # names in the kernel also end so
_GENERATES_IN_A_FILE = """
#include <fcntl.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>
int main(int argc, char **argv) {
    int file = open(argv[1], O_RDWR | O_CREAT, 0700);
    pwrite(file, "\\xc3", 1, 4096); /* ret */
    void (*generated)(void) = mmap(0, 4096, PROT_READ | PROT_EXEC, MAP_SHARED, file, 4096);
    for (long size = 4097; clock() < CLOCKS_PER_SEC / 4; size++) {
        generated();
        pwrite(file, "\\xc3", 1, size);
    }
}
"""
_RAW = "--raw", "-o", "r.data"
# As if every file were too large to copy.
_WITHOUT_COPIES = (
    sys.executable,
    "-c",
    "from unspool.sources.live import pinning; pinning.LARGEST_COPY = 0;"
    "from unspool.cli import run; run()",
)


@pytest.fixture(params=["sha1", "none"])
def folder(request: pytest.FixtureRequest, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """With `old`, `new`, and `app`, which is a copy of `old`."""
    require_sampling()
    for name in "old", "new":
        flags = f"-O1 -g -Wl,--build-id={request.param}"
        program = build("x86_64", tmp_path, _SOURCE.replace("NAME", name), flags, name=f"{name}.c")
        program.file.rename(tmp_path / name)
    shutil.copy(tmp_path / "old", tmp_path / "app")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def _workers(path: str) -> list[str]:
    """In the order in which they ran."""
    names = (name for stack in script(path) for name in stack.functions)
    return list(dict.fromkeys(name for name in names if name in _WORKERS))


def _check_keys(home: Path) -> None:
    for kept in (home / ".debug/.build-id").glob("*/*/elf"):
        key = kept.parent.parent.name + kept.parent.name
        digest = hashlib.sha256(kept.read_bytes()).hexdigest()[:40]
        assert key == digest or f"Build ID: {key}" in output("readelf", "-n", kept)


class _Recorder:
    """`record` of a shell that the test types into. Its processes can be held up, as by a load."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self._process, self.unwinder = process, process.pid
        self.run("true")
        self.drainer = children(process.pid)[1]

    def run(self, line: str) -> None:
        self._process.stdin.write(f"{line}; echo\n".encode())
        assert self._process.stdout.readline() == b"\n"

    def run_and_pin(self, name: str) -> None:
        """Waits until the program is in the list of pinned files, by its build-id or its path."""
        self.run(f"./{name}")
        build_ids = re.findall(r"Build ID: (\w+)", output("readelf", "-n", name))
        key = os.fsencode(build_ids[0] if build_ids else Path(name).resolve())
        until(lambda: key + b"\0" in self._pinned_files())

    def _pinned_files(self) -> bytes:
        for descriptor in Path(f"/proc/{self.drainer}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                if "pinned files" in descriptor.readlink().name:
                    return descriptor.read_bytes()
        return b""

    def end(self) -> Result:
        for pid in self.unwinder, self.drainer:
            os.kill(pid, signal.SIGCONT)
        out, err = self._process.communicate()
        assert self._process.returncode == 0, err
        return Result(out.decode(), err.decode())


@contextlib.contextmanager
def _recording(*options: str, command: Sequence[str] = UNSPOOL) -> Iterator[_Recorder]:
    words = *command, "record", *(options or ("-o", "r.data")), "sh"
    with running(*words, stderr=subprocess.PIPE) as process:
        recorder = _Recorder(process)
        try:
            yield recorder
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.kill(recorder.drainer, signal.SIGCONT)


def _record_a_change(change: str, *options: str, command: Sequence[str] = UNSPOOL) -> Result:
    """The change comes after the drainer's look at `app`, and before the unwinder's."""
    with _recording(*options, command=command) as recorder:
        stop(recorder.unwinder)
        recorder.run_and_pin("app")
        recorder.run(change)
        return recorder.end()


def _check_refused() -> None:
    assert _workers("r.data") == [] and "does not match" in unspool("report", "r.data").err


@pytest.mark.parametrize("options", [(), _RAW], ids=["unwound", "raw"])
def test_a_program_that_is_written_over(options: tuple[str], folder: Path, home: Path) -> None:
    assert "overwritten" not in _record_a_change("cp new app", *options).err
    assert _workers("r.data") == ["old_work"]
    _check_keys(home)


@pytest.mark.parametrize("change", ["cp new app", "mv new app"])
def test_both_builds_run(change: str, folder: Path, home: Path) -> None:
    _record_a_change(f"{change}; ./app")
    assert _workers("r.data") == ["old_work", "new_work"]
    _check_keys(home)


@pytest.mark.parametrize("options", [(), _RAW], ids=["unwound", "raw"])
@pytest.mark.parametrize(
    "change", [": >app", "head -c 4096 new >app", "cp new app", ": >app; cp new n; mv n app"]
)
def test_one_that_is_too_large_to_copy_is_left_unnamed(
    change: str, options: tuple[str], folder: Path, home: Path
) -> None:
    """However much of the new file has been written when the unwinder first looks."""
    said = _record_a_change(change, *options, command=_WITHOUT_COPIES).err
    assert "app was overwritten" in said and "cannot be used" not in said
    shutil.copy("new", "app")
    _check_refused()
    _check_keys(home)


def test_nor_is_it_named_in_a_format_that_is_written_at_once(folder: Path) -> None:
    folded = _record_a_change("cp new app", "--format=folded", command=_WITHOUT_COPIES).out
    assert "app" in folded and not any(f";{name}" in folded for name in _WORKERS)


@pytest.mark.parametrize("change", [": >app", "cp new app", "cp -p new app"])
def test_a_change_before_the_file_is_pinned(change: str, folder: Path) -> None:
    shutil.copy(shutil.which("true"), "marker")
    with _recording() as recorder:
        stop(recorder.unwinder)
        stop(recorder.drainer)
        recorder.run(f"./app; sleep 0.02; {change}")  # a file's times move on by the kernel's tick
        os.kill(recorder.drainer, signal.SIGCONT)
        recorder.run_and_pin("marker")
        shutil.copy("new", "app")
        recorder.end()
    assert _workers("r.data") == []


@pytest.mark.parametrize("command", [UNSPOOL, _WITHOUT_COPIES], ids=["copied", "too-large"])
def test_a_cache_that_cannot_be_written(command: Sequence[str], folder: Path, home: Path) -> None:
    (home / ".debug").touch()
    assert "cannot be written" in _record_a_change("cp new app", command=command).err
    _check_refused()


def test_a_cache_that_has_been_deleted(folder: Path, home: Path) -> None:
    unspool("record", "-o", "r.data", "./app")
    shutil.rmtree(home / ".debug")
    shutil.copy("old", "app")
    assert _workers("r.data") == ["old_work"]
    shutil.copy("new", "app")
    _check_refused()


def test_a_rebuild_after_the_recorder_was_killed(folder: Path) -> None:
    with _recording() as recorder:
        recorder.run("./app")
        until(lambda: b"old_work" in completed(["script", "--no-inline", "r.data"]).stdout)
    shutil.copy("new", "app")
    os.utime("app", (Path("r.data").stat().st_mtime + 1,) * 2)
    _check_refused()


def test_a_file_of_generated_code_is_meant_to_change(tmp_path: Path) -> None:
    """As libffi's is, where memory may not be both written and run."""
    require_sampling()
    program = build("x86_64", tmp_path, _GENERATES_IN_A_FILE, "-O1").file
    said = unspool("record", "--raw", "-o", tmp_path / "r.data", program, tmp_path / "code").err
    assert "samples" in said and "overwritten" not in said


def test_more_programs_than_open_files(tmp_path: Path) -> None:
    require_sampling()
    program = build("x86_64", tmp_path, _SOURCE.replace("NAME", "last"), "-O1").file
    brief = build("x86_64", tmp_path, "int main(void) {}", "-Wl,--build-id=none", name="b.c").file
    copies = [shutil.copy(brief, tmp_path / f"copy{n}") for n in range(150)]
    steps = "; ".join(map(os.fspath, (*copies, program)))
    output(
        "prlimit", "--nofile=128", *UNSPOOL, "record", "-o", tmp_path / "r.data", "sh", "-c", steps
    )
    assert _workers(tmp_path / "r.data") == ["last_work"]
