"""Damaged input gives results or one error: never a traceback, a hang or a crash."""

import random
from collections import Counter
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.support import DEMO, Event, PerfData, demo_program
from tests.support import perfdata as perf
from tests.support.chain import chain, in_leaf
from tests.support.damage import damaged_copy
from unspool.cli import main

pytestmark = pytest.mark.usefixtures("no_hang")

_TRIALS = 150
_COMMANDS = (["script", "--json"], ["script"], ["report"], ["report", "--format", "svg"])


def _status(trial: int, *arguments: object) -> int:
    """In this process, as starting one for each trial would allow few."""
    command = [*_COMMANDS[trial % len(_COMMANDS)], *map(str, arguments)]
    result = CliRunner().invoke(main, command, catch_exceptions=False)
    assert result.exit_code == 0 or result.stderr.splitlines()[-1].startswith("unspool: ")
    return result.exit_code


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("form", ["as_file", "as_pipe"])
def test_a_damaged_recording(form: str, compressed: bool, tmp_path: Path) -> None:
    program, everything = demo_program(), Event(fields=(1 << 17) - 1)
    recording = PerfData.of(program, everything, Event("b", perf.DWARF | perf.IDENTIFIER, id=2))
    recording.mmap("[kernel.kallsyms]_text", 0xC000_0000, 0x1000, 0xC000_0000, pid=-1, old=True)
    recording.fork(7)
    for n in range(4):
        kernel = [perf.IN_KERNEL, 0xC000_0010, perf.DEFERRED, 5][: 2 * n]
        recording.sample(program["main"] + 4 * n, bytes(32), chain=kernel, event=n % 2)
        recording.round()
    recording.record(22, recording.pack("3Q", 5, 1, program["main"]))
    if compressed:
        recording.compress(piece=300)
    data, statuses = getattr(recording, form)(), Counter[int]()
    for trial in range(_TRIALS):
        damaged = damaged_copy(data, random.Random(trial), [range(400), range(len(data))])
        (tmp_path / "perf.data").write_bytes(damaged)
        statuses[_status(trial, tmp_path / "perf.data", *DEMO[1:])] += 1
    assert set(statuses) == {0, 1}


@pytest.mark.parametrize("row", ["x86_64", "thumb", "ppc64"])
def test_a_damaged_binary(row: str, tmp_path: Path) -> None:
    program = chain(row, tmp_path, flags="-shared -g")
    recording, data = in_leaf(program), program.file.read_bytes()
    recording.build_ids.clear()
    path = recording.write(tmp_path)
    sections = (
        range(s["sh_offset"], s["sh_offset"] + s["sh_size"]) for s in program.elf.iter_sections()
    )
    spans = [range(400), *[range(program.elf["e_shoff"], len(data))] * 4, *filter(None, sections)]
    for trial in range(_TRIALS):
        program.file.write_bytes(damaged_copy(data, random.Random(trial), spans))
        assert _status(trial, path, "--sysroot", program.sysroot) == 0
