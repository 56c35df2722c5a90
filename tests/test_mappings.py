"""A process's mappings as they change: what lies where, and what each change costs."""

import random
import sys
from pathlib import Path

import pytest

import unspool as api
from benchmarks.referee.inputs.sysprof import CaptureWriter
from tests.support import PID, PerfData, Program, loading
from unspool.walk.mappings import Mapping, MappingTable

_PAGE = 4096


def test_the_table_agrees_with_a_list_of_pages() -> None:
    chance, table = random.Random(1), MappingTable()
    pages: dict[int, tuple[str, int]] = {}
    for n in range(3000):
        start, executable = chance.randrange(5000), chance.random() < 0.8
        end = start + chance.choice([1, 1, 2, 5] * 40 + [900])
        before, table = table, table.remapped(Mapping(start, end, n, f"/{n}"), executable)
        for page in range(start, end):
            pages.pop(page, None)
            pages |= {page: (f"/{n}", n + page - start)} if executable else {}
        if n % 50 == 0:
            assert table.added_since(before) == sorted({*table} - {*before})
            low = chance.randrange(5000)
            near = [m for m in table if m.start < low + 300 and m.end > low]
            assert table.between(low, low + 300) == near
            assert table.any_between(low, low + 1) == (low in pages)
    found = [(p, (m.path, m.offset + p - m.start)) for m in table for p in range(m.start, m.end)]
    assert found == sorted(pages.items()) and len(table.blocks) > 3


def _jit_pages(count: int) -> list[int]:
    """From the top down, as the kernel gives them, and with gaps."""
    return [0x7000_0000 - 2 * _PAGE * n for n in range(count)]


def _perf(path: Path, count: int) -> None:
    recording = PerfData()
    for start in _jit_pages(count):
        recording.mmap("//anon", start, _PAGE)
        recording.sample(start)
    path.write_bytes(recording.as_file())


def _sysprof(path: Path, count: int) -> None:
    with path.open("wb") as file:
        capture = CaptureWriter(file, PerfData().arch)
        for time, start in enumerate(_jit_pages(count)):
            capture.add_map(PID, start, start + _PAGE, 0, "//anon")
            capture.add_sample(PID, time, {"pc": start, "sp": 0x1000}, bytes(8))


@pytest.mark.parametrize("write", [_perf, _sysprof])
def test_the_cost_of_a_mapping_does_not_grow_with_their_number(write, tmp_path: Path) -> None:
    def calls(count: int) -> int:
        write(tmp_path / "input", count)
        made = [0]
        sys.setprofile(lambda *_: made.__setitem__(0, made[0] + 1))
        try:
            with api.open(tmp_path / "input") as profile:
                modules = [sample.frames[0].module for sample in profile]
        finally:
            sys.setprofile(None)
        assert modules == ["//anon"] * count
        return made[0]

    calls(1)  # which imports what is needed
    assert calls(2000) < 12 * calls(200)


@pytest.fixture(scope="module")
def library(tmp_path_factory: pytest.TempPathFactory) -> Program:
    path = loading.library(tmp_path_factory.mktemp("mappings"))
    loading.program(path.parents[2])
    return Program("x86_64", path.parents[1], "/bin/plugin")


def _after_anonymous_code(library: Program, over: str) -> str | None:
    """Who a sample is in, once data and then code have been mapped over a file's code."""
    recording, program = PerfData(), Program("x86_64", library.sysroot, "/bin/loading")
    library.bias = 0x7000_0000
    recording.run(program)
    for mapping in library.mappings():
        recording.mmap(library.path, *mapping)
    file = program if over == "program" else library
    start, size = next(mapping[:2] for mapping in file.mappings() if mapping[3])
    for executable in (False, True):
        recording.mmap("//anon", start, size, executable=executable)
    recording.sample(file["outer"])
    return recording.unwind("--sysroot", library.sysroot)[0].functions[0]


def test_a_programs_code_is_never_unloaded(library: Program) -> None:
    assert _after_anonymous_code(library, "program") == "outer"


def test_a_jit_can_get_the_addresses_of_an_unloaded_library(library: Program) -> None:
    assert _after_anonymous_code(library, "library") is None
