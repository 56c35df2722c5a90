"""Code that is not a whole file at a plain path: in a memfd, in another file, or moved."""

import gzip
import json
import os
import shutil
import subprocess
import zipfile
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support import UNSPOOL, Stack, binutil, build, faults, loading, output, unspool
from tests.support.loading import capture, has_chain, ready, shown
from tests.support.recording import without_privileges

_NO_ID = "-Wl,--build-id=none"
_ONE_SEGMENT = "-Wl,-z,noseparate-code"  # as on ARM: the header lies with the code
_MAPS_A_MEMFD = r"""
#define _GNU_SOURCE
#include <sys/mman.h>
#include <unistd.h>
int main(void) {
    int memfd = dup2(memfd_create("jit", 0), 99);
    ftruncate(memfd, 1 << 20);
    for (int page = 1; page < 100; page++)
        mmap(0, 4096, PROT_READ | (page % 2 ? PROT_EXEC : 0), MAP_SHARED, memfd, page * 4096);
    write(1, "ready\n", 6);
    return pause() + 1;
}
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return tmp_path_factory.mktemp("images")


@pytest.fixture(scope="module")
def program(folder: Path) -> Path:
    return loading.program(folder)


@pytest.fixture(scope="module")
def plugins(folder: Path) -> tuple[Path, Path]:
    """The one that runs, and another."""
    return loading.library(folder), loading.library(folder, "-DLEAF=decoy", "other")


def _attached(pid: int, prefix: Sequence[str]) -> list[Stack]:
    words = *prefix, *UNSPOOL, "stack", "--json", "--no-inline", "--pid", str(pid)
    return faults.parsed(subprocess.run(words, capture_output=True, text=True).stdout)


def _live(*command: object, prefix: Sequence[str] = ()) -> list[Stack]:
    faults.require_ptrace()
    with ready(*prefix, *command) as process:
        if prefix:
            return _attached(process.pid, prefix)
        return faults.stack("--no-inline", "--pid", process.pid)


def _in_zip(to: Path, *libraries: Path) -> int:
    """Stores each on a page of its own, as zipalign does. Gives the offset of the last."""
    with zipfile.ZipFile(to, "w") as apk:
        for library in libraries:
            member = zipfile.ZipInfo(f"lib/{library.name}")
            member.extra = bytes(-(apk.fp.tell() + 30 + len(member.filename)) % 4096)
            apk.writestr(member, library.read_bytes())
    return to.read_bytes().rindex(libraries[-1].read_bytes())


@pytest.mark.parametrize("source", ["core", "perf"])
def test_a_library_in_a_memfd_is_found_by_its_build_id(source, program, plugins, tmp_path) -> None:
    path = capture(source, tmp_path, program, "memfd", *plugins)
    stacks, err = shown(source, path)
    assert not has_chain(stacks) and "/memfd:plugin (build-id " in err
    assert has_chain(shown(source, path, "--debug-dir", program.parent)[0])
    unspool("archive", path, "--debug-dir", program.parent, "-o", tmp_path / "a.tar")
    assert has_chain(shown(source, tmp_path / "a.tar")[0])


@pytest.mark.parametrize("source", ["record", "record --raw", "record --pid"])
def test_record_keeps_a_library_in_a_memfd(source, program, plugins, tmp_path) -> None:
    assert has_chain(shown(source, capture(source, tmp_path, program, "memfd", *plugins))[0])


@pytest.mark.parametrize("flags", ["", _NO_ID])
def test_a_live_library_in_a_memfd(flags: str, program: Path, tmp_path: Path) -> None:
    plugin = loading.library(tmp_path, flags)
    other = loading.library(tmp_path, f"{flags} -DLEAF=decoy -O0", "other")
    command = program, "memfd", "wait", plugin, other
    assert has_chain(_live(*command))
    assert has_chain(_live(*command, prefix=without_privileges()))


def test_a_look_allocates_none_of_a_jits_memfd(tmp_path: Path) -> None:
    faults.require_native()
    faults.require_ptrace()
    with ready(build("x86_64", tmp_path, _MAPS_A_MEMFD).file) as process:
        (thread,) = faults.stack("--pid", process.pid)
        allocated = Path(f"/proc/{process.pid}/fd/99").stat().st_blocks
    assert "main" in thread.functions and allocated == 0


@pytest.mark.parametrize("source", ["core", "gcore", "perf", "record", "record --raw"])
def test_a_library_in_a_zip_file(source, program, plugins, tmp_path) -> None:
    apk = tmp_path / "base.apk"
    offset = _in_zip(apk, *reversed(plugins))
    path = capture(source, tmp_path, program, "inside", apk, offset)
    unspool("archive", path, "-o", tmp_path / "a.tar")
    if source.startswith("record"):
        apk.unlink()
    stacks, err = shown(source, path)
    assert has_chain(stacks) and "base.apk" not in err
    assert f"{apk}!{offset:#x}" in stacks[len(stacks) // 2].column("module")
    apk.unlink(missing_ok=True)
    assert has_chain(shown(source, tmp_path / "a.tar")[0])


@pytest.mark.parametrize("source", ["core", "perf", "record", "live"])
@pytest.mark.parametrize("flags", ["", f"{_NO_ID} {_ONE_SEGMENT}"])
def test_a_library_at_the_end_of_its_program(source, flags, program, tmp_path) -> None:
    offset = program.stat().st_size + 4095 & -4096
    bundle = Path(shutil.copy(program, tmp_path / "bundle"))
    image = loading.library(tmp_path, flags).read_bytes()
    bundle.write_bytes(program.read_bytes().ljust(offset, b"\0") + image)
    if source == "live":
        assert has_chain(_live(bundle, "inside", "wait", bundle, offset))
    else:
        path = capture(source, tmp_path, bundle, "inside", bundle, offset)
        assert has_chain(shown(source, path)[0])


@pytest.mark.parametrize("source", ["core", "perf"])
def test_a_zip_file_that_was_written_anew(source, program, plugins, tmp_path) -> None:
    apk = tmp_path / "base.apk"
    path = capture(source, tmp_path, program, "inside", apk, _in_zip(apk, plugins[0]))
    _in_zip(apk, plugins[1])
    os.utime(apk, (path.stat().st_mtime + 1,) * 2)
    stacks, err = shown(source, path)
    assert "was written after it ran" in err and not any("decoy" in s.functions for s in stacks)


def test_a_deleted_library_is_read_from_memory(program, plugins, tmp_path) -> None:
    """Only root can open it through /proc."""
    faults.require_ptrace()
    plugin, prefix = shutil.copy(plugins[0], tmp_path), without_privileges()
    with ready(*prefix, program, "library", "wait", plugin) as process:
        Path(plugin).unlink()
        (thread,) = _attached(process.pid, prefix)
    at = thread.functions.index("act")
    assert thread.functions[at : at + 5] == ["act", None, None, "outer", "main"]
    assert thread["end"] == "outermost"


def test_an_image_in_no_file_is_read_from_memory(program, plugins, tmp_path) -> None:
    core = capture("core", tmp_path, program, "unpacked", plugins[0], 0)
    (thread,), err = shown("core", core)
    # Only the exported function has a name in memory.
    assert (thread.functions[:5], thread["end"]) == (
        ["act", None, None, "outer", "main"],
        "outermost",
    )
    assert set(thread.column("method")[1:]) == {"cfi"} and "is read from memory" in err
    assert has_chain(shown("core", core, "--debug-dir", program.parent)[0])


@pytest.mark.parametrize("source", ["core", "gcore", "live", "perf", "perf -p", "record --pid"])
@pytest.mark.parametrize("flags", ["", _ONE_SEGMENT])
def test_a_program_that_has_moved_its_code(source: str, flags: str, tmp_path: Path) -> None:
    program = loading.program(tmp_path, flags)
    if source == "live":
        assert has_chain(_live(program, "moved", "wait"))
    else:
        assert has_chain(shown(source, capture(source, tmp_path, program, "moved"))[0])


@pytest.mark.parametrize("source", ["core", "record"])
def test_a_library_whose_code_was_moved(source: str, plugins, tmp_path: Path) -> None:
    program = loading.program(tmp_path, f"-Wl,--no-as-needed {plugins[0]}")
    path = capture(source, tmp_path, program, "moved library", plugins[0])
    assert has_chain(shown(source, path)[0])


@pytest.mark.parametrize("source", ["core", "live", "perf", "record"])
def test_a_path_that_is_not_utf8(source: str, program: Path, tmp_path: Path) -> None:
    (folder := tmp_path / os.fsdecode(b"caf\xe9")).mkdir()
    program = Path(shutil.copy(program, folder / os.fsdecode(b"th\xe9")))
    if source == "live":
        stacks = _live(program, "plain", "wait")
    else:
        path = capture(source, tmp_path, program, "plain")
        unspool("archive", path, "-o", tmp_path / "a.tar")
        assert has_chain(shown(source, tmp_path / "a.tar")[0])
        stacks = shown(source, path)[0]
    assert has_chain(stacks) and str(program) in stacks[len(stacks) // 2].column("module")


def test_every_output_of_a_path_that_is_not_utf8(program: Path, tmp_path: Path) -> None:
    """Stripped, so that the file's name is also in the names of its functions."""
    program = Path(shutil.copy(program, tmp_path / os.fsdecode(b"th\xe9")))
    output(binutil("x86_64", "strip"), program)
    path = capture("record", tmp_path, program, "plain")
    readers = {
        "txt": bytes.decode,
        "folded": bytes.decode,
        "callgrind": bytes.decode,
        "svg": lambda data: "".join(ElementTree.fromstring(data).itertext()),
        "json": lambda data: "".join(json.loads(data)["shared"]["stringArray"]),
        "pb.gz": lambda data: gzip.decompress(data).decode("latin-1"),
    }
    for suffix, read in readers.items():
        unspool("report", path, "-o", tmp_path / f"out.{suffix}")
        assert r"th\xe9+0x" in read((tmp_path / f"out.{suffix}").read_bytes()), suffix
    assert r"th\xe9+0x" in unspool("script", path).out
    assert r"th\xe9+0x" in unspool("stack", capture("core", tmp_path, program, "plain")).out
    unspool("report", path, "-o", tmp_path / "out.html")
    unspool("report", path, "-o", tmp_path / "out.data")
    stacks = shown("perf", tmp_path / "out.data")[0]
    assert str(program) in stacks[len(stacks) // 2].column("module")
