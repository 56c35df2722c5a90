"""Every command works on files whose names the locale cannot spell."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support import UNSPOOL, build, output, require
from tests.support.faults import core_of, running
from tests.support.recording import require_sampling

_SOURCE = """
#include <stdio.h>
volatile long sum;
__attribute__((noinline)) void считать(void) { for (long n = 0; n < 50000000; n++) sum += n; }
int main(int count, char **words) {
    считать();
    if (count > 2) __builtin_trap();
    if (count > 1) { puts("ready"); fflush(stdout); for (;;) считать(); }
}
"""
_APP, _DATA = "проект/счёт", "проект/запись.data"


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    require("localedef")
    require_sampling()
    folder = tmp_path_factory.mktemp("latin")
    output("localedef", "-i", "de_DE", "-f", "ISO-8859-1", folder / "de_DE.ISO-8859-1")
    (inner := folder / "проект").mkdir()
    build("x86_64", inner, _SOURCE, "-O1 -g", name="исходник.c").file.rename(folder / _APP)
    _in_latin_1(folder, "record", "-o", _DATA, _APP)
    return folder


def _in_latin_1(folder: Path, *words: object, typed: str = "") -> str:
    settings = {"LOCPATH": str(folder), "LC_ALL": "de_DE.ISO-8859-1", "PYTHONUTF8": "0"}
    done = subprocess.run(
        [*UNSPOOL, *map(str, words)],
        cwd=folder,
        env=os.environ | settings,
        input=typed.encode(),
        capture_output=True,
    )
    assert done.returncode == 0 and b"not found" not in done.stderr, done.stderr
    return done.stdout.decode()


@pytest.mark.parametrize("command", ["report", "script", f"diff {_DATA}"])
def test_reading_a_recording(command: str, folder: Path) -> None:
    assert "считать" in _in_latin_1(folder, *command.split(), _DATA)


@pytest.mark.parametrize(
    "command", ["archive -o архив.tar", "report -o копия.data", "report -o копия.callgrind"]
)
def test_storing_one(command: str, folder: Path) -> None:
    _in_latin_1(folder, *command.split(), _DATA)
    assert "считать" in _in_latin_1(folder, "report", command.split()[-1])


def test_a_running_process(folder: Path) -> None:
    with running(folder / _APP, "serve") as process:
        assert process.stdout.readline() == b"ready\n"
        recorded = _in_latin_1(folder, "record", "-p", process.pid, "-d", 0.2, "--format=folded")
        assert "считать" in recorded and "считать" in _in_latin_1(
            folder, "stack", "--pid", process.pid
        )


def test_a_core(folder: Path) -> None:
    core_of([str(folder / _APP), "and", "crash"], folder, folder / "проект/дамп")
    assert "main" in _in_latin_1(folder, "stack", "проект/дамп")


def test_a_log(folder: Path) -> None:
    start = int(output("nm", folder / _APP).partition(" T считать")[0].split()[-1], 16)
    line = f"    #0 0x5555{start:08x}  ({folder / _APP}+{start:#x})\n"
    assert "считать" in _in_latin_1(folder, "symbolize", typed=line)
