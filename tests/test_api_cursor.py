"""The cursor, over registers and memory that the test takes from a core itself."""

import io
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

import unspool
from tests.support import Program, faults
from tests.support.faults import CHAINS
from unspool import Cursor, End, Mapping, Snapshot

_KEPT = ("rip", "rsp", "rbx", "rbp", "r12", "r13", "r14", "r15")


@pytest.fixture(scope="module")
def program(tmp_path_factory: pytest.TempPathFactory) -> Program:
    return faults.native(tmp_path_factory.mktemp("native"))


def _registers(said: str) -> list[tuple[str, int]]:
    return [(name, int(value, 16)) for name, value in re.findall(r"^(r\w+) +(0x\w+)", said, re.M)]


def _snapshot(program: Program, mode: str, core: Path) -> Snapshot:
    """With gdb's registers and mappings, and pyelftools' memory."""
    faults.kernel_core(program, mode, core)
    said = faults.gdb(program.file, core, commands=["info registers", "info proc mappings"])
    rows = re.findall(r"^ *(0x\w+) +(0x\w+) +0x\w+ +(0x\w+) +(/.*)", said, re.M)
    mappings = [Mapping(*(int(n, 16) for n in row[:3]), row[3]) for row in rows]
    loads = ELFFile(io.BytesIO(core.read_bytes())).iter_segments("PT_LOAD")
    pieces = [(load["p_vaddr"], load.data()) for load in loads]

    def memory(address: int, size: int) -> bytes:
        found = (d[address - at :][:size] for at, d in pieces if 0 <= address - at < len(d))
        return next(found, b"")

    return Snapshot("x86_64", dict(_registers(said)), memory, mappings)


@pytest.fixture(scope="module")
def crash(program: Program) -> Snapshot:
    return _snapshot(program, "", program.sysroot / "a")


def _frames(cursor: Cursor) -> Iterator[Cursor]:
    yield cursor
    while cursor.step():
        yield cursor


def test_names_offsets_and_the_end(program: Program, crash: Snapshot) -> None:
    cursor, base = Cursor(crash), crash.mappings[0].start
    found = [(c.function, c.pc - (c.function_offset or 0) - base) for c in _frames(cursor)]
    assert found[:9] == [(name, program.symbols[name]) for name in CHAINS[""]]
    assert not cursor.step() and cursor.function == "_start"


def test_registers_and_signal_frames_are_gdbs(program: Program, tmp_path: Path) -> None:
    cursor = Cursor(_snapshot(program, "nested", tmp_path / "a"))
    commands = ["set backtrace past-main", f"frame apply all info registers {' '.join(_KEPT)}"]
    said = faults.gdb(
        "-iex", "set debug-file-directory", program.file, tmp_path / "a", commands=commands
    )
    blocks = re.split(r"^#\d+ ", said, flags=re.M)[2:]  # it also prints the first as it loads
    theirs = [(_registers(block), "<signal handler" in block) for block in blocks]
    ours = [([(n, c.register(n)) for n in _KEPT], c.is_signal_frame) for c in _frames(cursor)]
    assert ours == theirs and sum(is_signal for _, is_signal in ours) == 2


def test_a_scratch_register_is_lost_at_a_call(crash: Snapshot) -> None:
    cursor = Cursor(crash)
    assert cursor.register("rax") == crash.registers["rax"] and cursor.step()
    assert cursor.register("rax") is None and "rax" not in cursor.registers
    assert cursor.sp == crash.registers["rsp"] + 8
    with pytest.raises(KeyError):
        cursor.register("x0")


def test_an_error_is_not_the_end(crash: Snapshot) -> None:
    top = crash.registers["rsp"] + 8
    cursor = Cursor(replace(crash, memory=lambda at, n: crash.memory(at, n) if at < top else b""))
    assert cursor.step()
    with pytest.raises(unspool.UnwindError, match="level_7") as raised:
        cursor.step()
    assert raised.value.end is End.UNREADABLE_MEMORY and cursor.function == "level_7"


def _unplugged(address: int, size: int) -> bytes:
    raise ConnectionError("the probe is gone")


def test_what_the_memory_raises_reaches_the_caller(crash: Snapshot) -> None:
    with pytest.raises(ConnectionError, match="the probe is gone"):
        Cursor(replace(crash, memory=_unplugged)).step()


def test_memory_that_raises_leaves_other_cursors_sound(program: Program, tmp_path: Path) -> None:
    (thread,) = unspool.open(faults.kernel_core(program, "", tmp_path / "a").core)
    own, code = thread.snapshot, Mapping(0x10_0000, 0x10_1000, 0, "//anon")
    start = {"pc": code.start, "sp": 0x5000}
    with pytest.raises(ConnectionError):
        Cursor(replace(own, registers=start, memory=_unplugged, mappings=[code]))
    entry = own.registers["pc"] - thread.frames[0].function_offset
    cursor = Cursor(replace(own, registers={**own.registers, "pc": entry}))
    assert [c.function for c in _frames(cursor)][:9] == CHAINS[""]


def test_a_deep_stack(program: Program, tmp_path: Path) -> None:
    (thread,) = unspool.open(faults.kernel_core(program, "overflow", tmp_path / "a").core)
    names = [cursor.function for cursor in _frames(Cursor(thread.snapshot))]
    depth = names.index("main")
    assert depth > 10_000 and names[:depth][::-1] == (["ping", "pong"] * depth)[:depth]


def test_a_snapshot_that_cannot_be_walked(crash: Snapshot) -> None:
    with pytest.raises(unspool.UnspoolError, match="give one of x86_64"):
        Cursor(replace(crash, arch="vax"))
    with pytest.raises(unspool.UnspoolError, match="give at least pc and rsp"):
        Cursor(replace(crash, registers={"pc": 1}))
