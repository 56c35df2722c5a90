"""A file that changes during a recording never passes for the one that ran."""

import contextlib
import hashlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import UNSPOOL, build, output, unspool
from tests.support.faults import running
from tests.support.recording import children, require_sampling, script, wait_until

_SOURCE = """
volatile long sum;
__attribute__((noinline)) void NAME_work(void) { for (long n = 0; n < 50000000; n++) sum += n; }
int main(void) { NAME_work(); return 0; }
"""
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
# As if every file were too large to copy.
_WITHOUT_COPIES = (
    sys.executable,
    "-c",
    "from unspool.sources.live import holder; holder.LARGEST_COPY = 0;"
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
    names = (name for stack in script(path) for name in stack.functions if name)
    return list(dict.fromkeys(name for name in names if name.endswith("_work")))


def _check_keys(home: Path) -> None:
    for kept in (home / ".debug/.build-id").glob("*/*/elf"):
        key = kept.parent.parent.name + kept.parent.name
        digest = hashlib.sha256(kept.read_bytes()).hexdigest()[:40]
        assert key == digest or f"Build ID: {key}" in output("readelf", "-n", kept)


def _holds_app(recorder: int) -> bool:
    """By the recorder's list of the files that it holds, each under its build-id or its path."""
    build_ids = re.findall(r"Build ID: (\w+)", output("readelf", "-n", "app"))
    key = os.fsencode(build_ids[0] if build_ids else Path("app").resolve())
    drainer = children(recorder)[1]
    for descriptor in Path(f"/proc/{drainer}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if "held files" in descriptor.readlink().name:
                return key + b"\0" in descriptor.read_bytes()
    return False


def _record_a_change(change: str, *options: str, command: tuple = UNSPOOL) -> str:
    """Records `app` and then the shell's `change`. Returns what `record` said.

    The change waits until `app` is held. The unwinder is stopped until the change is made, so its
    first look at the file always comes later, as it can on a busy machine.
    """
    steps = f"kill -STOP $PPID; ./app; echo; read line; {change}; kill -CONT $PPID"
    words = *command, "record", *options, "-o", "r.data", "sh", "-c", steps
    with running(*words, stderr=subprocess.PIPE) as recorder:
        recorder.stdout.readline()
        wait_until(lambda: _holds_app(recorder.pid))
        said = recorder.communicate(b"\n")[1].decode()
    assert recorder.returncode == 0, said
    return said


@pytest.mark.parametrize("options", [(), ("--raw",)])
def test_a_program_that_is_written_over(options: tuple[str], folder: Path, home: Path) -> None:
    assert "overwritten" not in _record_a_change("cp new app", *options)
    assert _workers("r.data") == ["old_work"]
    _check_keys(home)


@pytest.mark.parametrize("change", ["cp new app", "mv new app"])
def test_both_builds_run(change: str, folder: Path, home: Path) -> None:
    _record_a_change(f"{change}; ./app")
    assert _workers("r.data") == ["old_work", "new_work"]
    _check_keys(home)


@pytest.mark.parametrize("options", [(), ("--raw",)])
@pytest.mark.parametrize("written", [0, 4096, 1 << 20], ids=["nothing", "a-part", "all"])
def test_one_that_is_too_large_to_copy_is_left_unnamed(
    written: int, options: tuple[str], folder: Path, home: Path
) -> None:
    """However much of the new file has been written when the unwinder first looks."""
    said = _record_a_change(f"head -c {written} new >app", *options, command=_WITHOUT_COPIES)
    shutil.copy("new", "app")
    assert _workers("r.data") == [] and "does not match" in unspool("report", "r.data").err
    assert "app was overwritten" in said and "cannot be used" not in said
    _check_keys(home)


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
