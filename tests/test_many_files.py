"""More binaries than a process may hold open."""

import os
import resource
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.support import UNSPOOL, PerfData, Program, output, require
from tests.support.chain import chain, frames
from tests.support.placing import NAMES
from unspool.binary.descriptors import OpenFile


def test_each_of_many_programs_has_its_names(tmp_path: Path) -> None:
    require("prlimit")
    first = chain("x86_64", tmp_path, flags="-g")
    recording = PerfData("x86_64")
    for n in range(100):
        (first.sysroot / f"bin/{n}").write_bytes(first.file.read_bytes())
        recording.run(Program("x86_64", first.sysroot, f"/bin/{n}"), pid=1000 + n)
    for n in [*range(100)] * 2:
        recording.sample(first["leaf_return"], frames(first, "middle", "root"), pid=1000 + n)
    (path := tmp_path / "perf.data").write_bytes(recording.as_file())
    command = "report", path, "--sysroot", first.sysroot, "--format", "folded"
    lines = output("prlimit", "--nofile=48", *UNSPOOL, *command).splitlines()
    counts = [int(line.split()[-1]) for line in lines if ";".join(NAMES[::-1]) in line]
    assert sum(counts) == 200 and len(counts) == len(lines)


@pytest.fixture
def crowd(tmp_path: Path) -> Iterator[Path]:
    """A file to open many times over, under a low limit."""
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 200, before[1]))  # noqa: PTH208
    (tmp_path / "crowd").write_text("crowd")
    yield tmp_path / "crowd"
    resource.setrlimit(resource.RLIMIT_NOFILE, before)


def test_a_file_that_was_deleted_stays_open(crowd: Path, tmp_path: Path) -> None:
    (path := tmp_path / "file").write_text("first")
    file = OpenFile(path)
    path.unlink()
    others = [OpenFile(crowd) for _ in range(1000)]
    assert file.read(0, 5) == b"first" and not file.has_changed()
    assert {other.read(0, 5) for other in others} == {b"crowd"}


def test_another_file_at_the_path_is_never_read(
    crowd: Path, tmp_path: Path, caplog: pytest.LogCaptureFixture
) -> None:
    (path := tmp_path / "file").write_text("first")
    file, *_others = OpenFile(path), *(OpenFile(crowd) for _ in range(1000))
    assert not file.has_changed()
    path.write_text("and second")
    assert file.has_changed() and file.read(0, 5) == file.read(0, 5) == b""
    assert caplog.text.count("was removed or replaced") == 1
