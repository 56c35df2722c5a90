"""A file that changes during a recording never passes for the one that ran."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import UNSPOOL, build, output, unspool
from tests.support.recording import require_sampling, script

_SOURCE = """
volatile long sum;
__attribute__((noinline)) void NAME_work(void) { for (long n = 0; n < 50000000; n++) sum += n; }
int main(void) { NAME_work(); return 0; }
"""
# As if every file were too large to copy.
_WITHOUT_COPIES = (
    "from unspool.sources.live import holder; holder.LARGEST_COPY = 0;"
    "from unspool.cli import run; run()"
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


@pytest.mark.parametrize("options", [(), ("--raw",)])
def test_a_program_that_is_written_over(options: tuple[str], folder: Path, home: Path) -> None:
    unspool("record", *options, "-o", "r.data", "sh", "-c", "./app; cp new app")
    assert _workers("r.data") == ["old_work"]
    _check_keys(home)


@pytest.mark.parametrize("change", ["cp new app", "mv new app"])
def test_both_builds_run(change: str, folder: Path, home: Path) -> None:
    unspool("record", "-o", "r.data", "sh", "-c", f"./app; {change}; ./app")
    assert _workers("r.data") == ["old_work", "new_work"]
    _check_keys(home)


def test_one_that_is_too_large_to_copy_is_left_unnamed(folder: Path, home: Path) -> None:
    words = "record", "-o", "r.data", "sh", "-c", "./app; cp new app"
    command = sys.executable, "-c", _WITHOUT_COPIES, *words
    said = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "app was overwritten" in said or "does not match" in said
    assert _workers("r.data") == [] and "does not match" in unspool("report", "r.data").err
    _check_keys(home)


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
