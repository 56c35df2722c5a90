"""Random bytes neither harm the disassembler nor change how it reads others.

Each row runs in a process of its own, as this file's main, with glibc checking the heap.
"""

import random
import re
import sys
from pathlib import Path

import pytest

from tests.support import ROWS, output
from tests.support.encodings import arch_of, pointer_to, random_encodings
from tests.support.objdump import dumped
from unspool.analysis.disassembler import Disassembler

_PIECES, _PIECE = 1000, 32


def _compare_orders(row: str) -> None:
    """All pieces by one disassembler that learns as it goes, and backward by another."""
    chance = random.Random(row)
    pieces = {_PIECE * n: chance.randbytes(_PIECE) for n in range(_PIECES)}
    one, other = (Disassembler(arch_of(row), pointer_to(row, 0)) for _ in range(2))
    forward = {at: one.read(code, at).lines for at, code in pieces.items()}
    backward = {at: other.read(code, at).lines for at, code in reversed(pieces.items())}
    for at, lines in forward.items():
        assert b"".join(line.code for line in lines) == pieces[at]
        assert [line.text for line in lines] == [line.text for line in backward[at]]
    print(sum(not line.text.startswith(".") for lines in forward.values() for line in lines))


@pytest.mark.parametrize("row", ROWS)
@pytest.mark.rows_take_turns(4)
def test_random_instructions(row: str, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("MALLOC_CHECK_", "3")
    monkeypatch.setenv("LD_PRELOAD", "libc_malloc_debug.so.0")  # where glibc 2.34 moved the checks
    known = output(sys.executable, "-m", __name__, row, cwd=Path(__file__).parents[1])
    assert int(known) > _PIECES * _PIECE // 16


_OBJDUMP_OPTIONS = {
    "mips": "-m mips:isa32r2 -EB -M gpr-names=32",
    "mips16": "-m mips:16 -EB -M gpr-names=32",
    "mips64el": "-m mips:isa64r2 -EL -M gpr-names=64",
}
# We take a second coprocessor's loads and stores, and the user's own instructions, for Octeon's,
# and give most registers of the system by number. In a file of mere bytes, objdump's addresses
# of MIPS16 code are odd, and have 64 bits.
_MEANT_TO_DIFFER = re.compile(r"[ls][wd]c2|udi|d?m[ft]c0|c[ft]cmsa|jalx")
_ADDRESS = re.compile(r"0x[0-9a-f]+$")


@pytest.mark.parametrize("row", _OBJDUMP_OPTIONS)
@pytest.mark.rows_take_turns(1)
def test_our_own_tables_write_what_objdump_does(row: str, tmp_path: Path) -> None:
    """Where both know an instruction."""
    encodings = random_encodings(row, 5000)
    if row == "mips16":
        encodings = [code[:4] + b"\x65\0" * 4 for code in encodings]
    (file := tmp_path / "code").write_bytes(b"".join(encodings))
    theirs = dumped(row, file, "-D", "-bbinary", *_OBJDUMP_OPTIONS[row].split())
    reader = Disassembler(arch_of(row), pointer_to(row, 0))
    lines = reader.read(file.read_bytes(), 0).lines
    starts = range(0, file.stat().st_size, len(encodings[0]))
    assert {line.address for line in lines} >= set(starts)
    pairs = [
        (line.text, theirs[line.address].text)
        for line in lines
        if line.address in starts and not line.text.startswith((".", "extend"))
        if not theirs[line.address].text.startswith(".")
        if not _MEANT_TO_DIFFER.match(theirs[line.address].text)
    ]
    if row == "mips16":
        pairs = [(ours, _with_plain_address(other)) for ours, other in pairs]
    assert len(pairs) > len(encodings) // 2
    assert not [(ours, other) for ours, other in pairs if ours != other]


def _with_plain_address(text: str) -> str:
    mask = 0xFFFF_FFFE if re.match("b(?!reak)|jal", text) else 0xFFFF_FFFF
    return _ADDRESS.sub(lambda found: hex(int(found[0], 16) & mask), text)


if __name__ == "__main__":
    _compare_orders(sys.argv[1])
