"""Damaged dumps and stubs give stacks or one line: never a traceback, a hang or a crash."""

import gzip
import io
import random
from pathlib import Path

import pytest
from click.testing import CliRunner
from elftools.elf.elffile import ELFFile

from benchmarks import referee
from benchmarks.referee.inputs.levels import write_sysroot
from tests.support import faults, require_row, stubs, unspool
from tests.support.damage import damaged_copy
from tests.support.minidump import minidump
from unspool.cli import main

pytestmark = pytest.mark.usefixtures("no_hang")

_TRIALS = 100
_OPTIONS = ([], ["--json"], ["--group"], ["--registers", "--disassemble"])
_REPLIES = (b"", b"E01", b"OK", b"m", b"l", b"T", b"T0b", b"W00", b"xx" * 40, b"0*", b"}", b"\xff")


def _status(trial: int, *arguments: object) -> int:
    """In this process, as starting one for each trial would allow few."""
    command = ["stack", *_OPTIONS[trial % len(_OPTIONS)], *map(str, arguments)]
    result = CliRunner().invoke(main, command, catch_exceptions=False)
    errors = [line for line in result.stderr.splitlines() if "unspool: warning: " not in line]
    assert len(errors) == result.exit_code and all(e.startswith("unspool: ") for e in errors)
    return result.exit_code


def _statuses(data: bytes, spans: list[range], folder: Path, *options: object) -> set[int]:
    found = set()
    for trial in range(_TRIALS):
        (folder / "dump").write_bytes(damaged_copy(data, random.Random(trial), spans))
        found.add(_status(trial, folder / "dump", *options))
    return found


def _spans(core: bytes) -> list[range]:
    """The headers, the notes, and each small segment."""
    segments = [(s["p_offset"], s["p_filesz"]) for s in ELFFile(io.BytesIO(core)).iter_segments()]
    notes_at = segments[0][0]
    small = [range(at, at + size) for at, size in segments if 0 < size <= 8192]
    return [range(64), *[range(notes_at), range(notes_at, notes_at + 1500)] * len(small), *small]


def test_a_damaged_core_of_the_kernels(tmp_path: Path) -> None:
    data = faults.kernel_core(faults.native(tmp_path), "nested", tmp_path / "a").core.read_bytes()
    assert _statuses(data, _spans(data), tmp_path, "--no-inline") == {0, 1}


def test_a_damaged_core_of_qemu_users(tmp_path: Path) -> None:
    program = faults.emulated("ppc32", tmp_path)
    data = faults.qemu_core(program, "nested", tmp_path / "a").core.read_bytes()
    assert _statuses(data, _spans(data), tmp_path, "--sysroot", program.sysroot) == {0, 1}


@pytest.mark.parametrize("style", ["breakpad", "crashpad", "gzip"])
def test_a_damaged_minidump(style: str, tmp_path: Path) -> None:
    require_row("aarch64")
    (tmp_path / "empty.c").write_text("int main(void) { return 0; }")
    case, root = referee.record_program(tmp_path / "empty.c", "aarch64", tmp_path), tmp_path / "r"
    write_sysroot([case], "full", root)
    data = minidump(case, next(case.snapshots()), root, crashpad=style == "crashpad")
    data = gzip.compress(data, mtime=0) if style == "gzip" else data
    spans = [range(128), range(len(data))[:600], range(len(data))[-1500:]]
    assert _statuses(data, spans, tmp_path, "--sysroot", root) == {0, 1}


def test_damaged_replies_of_a_stub(tmp_path: Path) -> None:
    program, dialogue = faults.emulated("aarch64", tmp_path), {}
    options = "--continue", "--sysroot", program.sysroot
    with stubs.qemu_stub(program, dialogue=dialogue) as port:
        unspool("stack", "--gdb", f"{stubs.HOST}:{port}", *options)
    statuses = set()
    for trial in range(2 * _TRIALS):
        dice, replies = random.Random(trial), dict(dialogue)
        for request in dice.sample(list(dialogue), 2):
            real = dialogue[request] or b"0"
            spoilt = damaged_copy(real, dice, [range(len(real))]).replace(b"#", b"")
            replies[request] = dice.choice((spoilt, dice.choice(_REPLIES)))
        talk = stubs.answering(lambda request, known=replies: stubs.packet(known.get(request, b"")))
        with stubs.serving(talk) as port:
            statuses.add(_status(trial, "--gdb", f"{stubs.HOST}:{port}", *options))
    assert statuses == {0, 1}
