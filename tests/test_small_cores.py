"""`unspool-agent core`. The kernel runs it in tests/test_boards.py; here it is given files."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from benchmarks.referee.recording.toolchain import TARGETS
from tests.support import faults
from tests.support.agents import agent
from tests.support.faults import CHAINS, QEMU_CORE_ROWS, chain, stack
from tests.support.tools import output, require

pytestmark = pytest.mark.usefixtures("shared_cache")

_NO_PROCESS = 4194304


def _shrink(words: list[object], core: Path, folder: Path, *options: str, piped: bool = False):
    command = [*words, "core", str(_NO_PROCESS), folder, *options]
    with core.open("rb") as file:
        source = {"input": file.read()} if piped else {"stdin": file}
        return subprocess.run(command, capture_output=True, **source)


def _small(words: list[object], core: Path, *options: str, piped: bool = False) -> Path:
    done = _shrink(words, core, core.with_name("small"), *options, piped=piped)
    assert (done.returncode, done.stderr) == (0, b"")
    (small,) = core.with_name("small").iterdir()
    return small


def _threads(core: Path, *options: object) -> list[dict]:
    return [thread | {"source": ""} for thread in stack(core, "--no-inline", *options)]


@pytest.fixture
def own(tmp_path: Path) -> list[Path]:
    faults.require_native()
    return [agent("x86_64", tmp_path)]


@pytest.mark.parametrize("mode", [*CHAINS, "abort", "overflow"])
def test_the_stacks_are_those_of_the_full_core(mode: str, own: list[Path], tmp_path: Path) -> None:
    full = faults.kernel_core(faults.native(tmp_path), mode, tmp_path / "full").core
    small = _small(own, full)
    assert _threads(small) == _threads(full)
    assert mode not in CHAINS or chain(stack(small, "--no-inline")[0]) == CHAINS[mode]
    assert mode in ("overflow", "stack-above", "stack-below") or small.stat().st_size < 200_000
    assert small.stat().st_mode & 0o077 == 0


_BESIDE_THE_HEAP = """
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
enum { PAGE = 4096, STACK = 1 << 18, HEAP = 4 << 20 };
__attribute__((noipa)) void fault(void) { *(volatile int *)8 = 1; }
__attribute__((noipa)) void *holds_key(void *unused) {
    char key[3 * PAGE] = "";
    mlock(key + PAGE, 1); /* which cuts the stack's mapping in three */
    fault();
    return key[0] ? unused : 0;
}
int main(int count, char **words) {
    pthread_t thread;
    pthread_attr_t attributes;
    char *guard = mmap(0, PAGE + STACK + HEAP, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(guard, PAGE, 0);
    memset(guard + PAGE + STACK, 'H', HEAP);
    if (!strcmp(words[1], "main")) holds_key(0);
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, guard + PAGE, STACK);
    pthread_create(&thread, &attributes, holds_key, 0);
    return pthread_join(thread, 0);
}
"""


@pytest.mark.parametrize("compiler", ["cc", "musl-gcc"])
@pytest.mark.parametrize("thread", ["main", "other"])
def test_a_stack_in_pieces_beside_the_heap(
    thread: str, compiler: str, own: list[Path], tmp_path: Path
) -> None:
    require("musl-gcc")
    (tmp_path / "key.c").write_text(_BESIDE_THE_HEAP)
    output(compiler, "-O1", "key.c", "-o", "key", cwd=tmp_path)
    full = faults.core_of(["./key", thread], tmp_path, tmp_path / "full").core
    small = _small(own, full)
    assert _threads(small) == _threads(full) and small.stat().st_size < 100_000
    assert _threads(small)[0]["end"] == "outermost"


def test_segments_in_the_order_of_their_sizes(own: list[Path], tmp_path: Path) -> None:
    """As with kernel.core_sort_vma."""
    full = faults.kernel_core(faults.native(tmp_path), "threads", tmp_path / "full").core
    expected, data = _threads(full), bytearray(full.read_bytes())
    places = range(64 + 56, 64 + 56 * int.from_bytes(data[56:58], "little"), 56)
    headers = sorted((data[at : at + 56] for at in places), key=lambda header: header[39:31:-1])
    data[places.start : places.stop] = b"".join(headers)
    full.write_bytes(data)
    assert _threads(_small(own, full)) == expected


def test_a_pipe_whose_process_has_gone(own: list[Path], tmp_path: Path) -> None:
    full = faults.kernel_core(faults.native(tmp_path), "threads", tmp_path / "full").core
    assert _threads(_small(own, full, piped=True)) == _threads(full)


def test_a_32_bit_process(own: list[Path], tmp_path: Path) -> None:
    program = faults.native(tmp_path, "-O2 -static", row="i386")
    full = faults.kernel_core(program, "threads", tmp_path / "full").core
    assert _threads(_small(own, full)) == _threads(full)


def test_go_which_has_its_stacks_in_the_heap(own: list[Path], tmp_path: Path) -> None:
    require("go")
    source = (
        "package main\nvar p *int\n//go:noinline\nfunc fault() { *p = 1 }\nfunc main() { fault() }"
    )
    (tmp_path / "fault.go").write_text(source)
    output("go", "build", "fault.go", cwd=tmp_path)
    full = faults.core_of(["env", "GOTRACEBACK=crash", "./fault"], tmp_path, tmp_path / "full").core
    small = _small(own, full)
    assert "main.fault" in stack(small)[0].functions
    assert _threads(small)[0] == _threads(full)[0]


@pytest.mark.parametrize("row", QEMU_CORE_ROWS)
@pytest.mark.rows_take_turns(2)
def test_each_rows_agent(row: str, tmp_path: Path) -> None:
    # The kernel keeps a file's first page, but qemu only if that is not code.
    program = faults.emulated(row, tmp_path, link="-Wl,-z,separate-code")
    full = faults.qemu_core(program, "threads", tmp_path / "full").core
    small = _small([TARGETS[row].qemu, agent(row, tmp_path)], full)
    assert _threads(small, "--sysroot", program.sysroot) == _threads(
        full, "--sysroot", program.sysroot
    )
    assert chain(stack(small, "--sysroot", program.sysroot)[0]) == CHAINS["threads"]


def test_gdb_reads_it(own: list[Path], tmp_path: Path) -> None:
    program = faults.native(tmp_path)
    small = _small(own, faults.kernel_core(program, "threads", tmp_path / "full").core)
    printed = faults.gdb(program.file, small, commands=["thread apply all bt", "info shared"])
    names = re.findall(r"^#\d+ +(?:0x\w+ in )?(\w+)", printed, re.M)
    assert names.count("idle") == 2 and names.count("start_thread") == 3
    assert " ".join(CHAINS["threads"]) in " ".join(names) and re.search(r"Yes.*libc.so", printed)


def test_the_folder_keeps_within_its_size(own: list[Path], tmp_path: Path) -> None:
    full = faults.kernel_core(faults.native(tmp_path), "", tmp_path / "full").core
    size, folder = _small(own, full).stat().st_size, tmp_path / "cores"
    folder.mkdir()
    (folder / "notes.core").write_bytes(bytes(10 * size))
    made = []
    for n in range(5):
        assert _shrink(own, full, folder, "--max-size", str(3 * size + 1)).returncode == 0
        (newest,) = (path for path in folder.glob("unspool-*") if path.stat().st_mtime > 100)
        os.utime(newest, (n, n))
        made.append(n)
    assert sorted(path.stat().st_mtime for path in folder.glob("unspool-*")) == made[-3:]
    done = _shrink(own, full, folder, "--max-size", "1K")
    assert done.returncode == 1 and b"raise --max-size\n" in done.stderr
    assert len(list(folder.iterdir())) == 4 and (folder / "notes.core").exists()


def test_an_overflow_is_cut_to_fit(own: list[Path], tmp_path: Path) -> None:
    full = faults.kernel_core(faults.native(tmp_path), "overflow", tmp_path / "full").core
    small = _small(own, full, "--max-size=200K")
    (thread,) = stack(small, "--no-inline")
    assert small.stat().st_size <= 100 << 10
    assert ({*thread.functions}, thread["end"]) == ({"ping", "pong"}, "stack-truncated")


def test_a_programs_name_does_not_choose_the_path(own: list[Path], tmp_path: Path) -> None:
    full = faults.kernel_core(faults.native(tmp_path), "", tmp_path / "full").core
    full.write_bytes(full.read_bytes().replace(b"faults\0\0\0\0\0", b"/../../\x1b[x\0", 1))
    assert re.fullmatch(rf"unspool-\d+-{_NO_PROCESS}-_+x\.core", _small(own, full).name)


@pytest.mark.parametrize("kept", [30, 400, 3000, 100_000])
def test_a_core_that_is_cut_short_leaves_nothing(
    kept: int, own: list[Path], tmp_path: Path
) -> None:
    full = faults.kernel_core(faults.native(tmp_path), "", tmp_path / "full").core
    os.truncate(full, kept)
    done = _shrink(own, full, tmp_path / "cores")
    assert (done.returncode, done.stderr.count(b"\n")) == (1, 1)
    assert list(tmp_path.glob("cores/*")) == []
