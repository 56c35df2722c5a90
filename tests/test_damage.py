"""Damaged input gives results or one line from each command. test_fuzz.py has the readers alone."""

import random
import struct
from pathlib import Path

import pytest
from click.testing import CliRunner

from fuzz.targets import target
from tests.support import faults
from tests.support.chain import chain, in_leaf
from tests.support.damage import damaged_copy, telling_spans
from unspool.cli import main

pytestmark = pytest.mark.usefixtures("no_hang")

_TRIALS = 50
_FOR_RECORDINGS = ("script --json", "script", "report", "report --format svg")
_FOR_DUMPS = ("stack", "stack --json", "stack --group", "stack --registers --disassemble")


def _statuses(
    originals: list[bytes], victim: Path, commands: tuple[str, ...], *arguments: object
) -> set[int]:
    """In this process, as starting one for each trial would allow few."""
    found, spans = set(), list(map(telling_spans, originals))
    for trial in range(_TRIALS):
        dice = random.Random(trial)
        which = dice.randrange(len(originals))
        victim.write_bytes(damaged_copy(originals[which], dice, spans[which]))
        command = [*commands[trial % len(commands)].split(), *map(str, arguments)]
        result = CliRunner().invoke(main, command, catch_exceptions=False)
        assert result.exit_code == 0 or result.stderr.splitlines()[-1].startswith("unspool: ")
        found.add(result.exit_code)
    return found


@pytest.mark.parametrize("name", ["perf", "minidump"])
def test_a_damaged_input(name: str, tmp_path: Path) -> None:
    seeds, path = list(target(name).seeds(tmp_path)), tmp_path / "input"
    commands = _FOR_RECORDINGS if name == "perf" else _FOR_DUMPS
    assert _statuses(seeds, path, commands, path, "--sysroot", tmp_path / "sysroot") == {0, 1}


def test_a_damaged_core_of_the_kernels(tmp_path: Path) -> None:
    core = faults.kernel_core(faults.native(tmp_path), "nested", tmp_path / "core").core
    assert _statuses([core.read_bytes()], core, _FOR_DUMPS, core, "--no-inline") == {0, 1}


def test_a_damaged_core_of_qemu_users(tmp_path: Path) -> None:
    program = faults.emulated("ppc32", tmp_path)
    core = faults.qemu_core(program, "nested", tmp_path / "core").core
    arguments = core, "--sysroot", program.sysroot
    assert _statuses([core.read_bytes()], core, _FOR_DUMPS, *arguments) == {0, 1}


@pytest.mark.parametrize("row", ["x86_64", "thumb", "ppc64"])
def test_a_damaged_binary(row: str, tmp_path: Path) -> None:
    program = chain(row, tmp_path, flags="-shared -g")
    recording = in_leaf(program)
    recording.build_ids.clear()
    arguments = recording.write(tmp_path), "--sysroot", program.sysroot
    assert _statuses([program.file.read_bytes()], program.file, _FOR_RECORDINGS, *arguments) == {0}


def test_code_that_runs_off_the_end_of_the_addresses(tmp_path: Path) -> None:
    program = chain("x86_64", tmp_path)
    recording, data = in_leaf(program), bytearray(program.file.read_bytes())
    for n, segment in enumerate(program.elf.iter_segments()):
        if segment["p_flags"] & 1:
            struct.pack_into("<q", data, program.elf["e_phoff"] + 56 * n + 16, -1)
    program.file.write_bytes(data)
    assert recording.unwind("--sysroot", program.sysroot)[0]["end"] == "binary-mismatch"
