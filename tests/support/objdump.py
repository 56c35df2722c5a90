"""What `objdump -d` makes of a file, to hold listings against."""

import re
from pathlib import Path
from typing import NamedTuple

from .tools import binutil, output

_LINE = re.compile(r"^ *([0-9a-f]+):\t([0-9a-f ]+)\t(.*)$", re.M)
_COMMENT = re.compile(r"\s+(# |@ |// |; ).*")
_LABELLED = re.compile(r"\b([0-9a-f]+) <(.*)>")


class Dumped(NamedTuple):
    code: bytes
    text: str  # with single spaces, no comment, and `0x1030` for `1030 <puts@plt>`
    address: int | None  # that it names
    label: str | None  # of that address


def dumped(row: str, file: Path, *options: str) -> dict[int, Dumped]:
    """By address."""
    printed = output(binutil(row, "objdump"), "-dz", "--insn-width=16", *options, file)
    order = -1 if re.match("arm|thumb|aarch64|riscv|mips.*el", row) else 1
    found = {}
    for address, units, text in _LINE.findall(printed):
        code = b"".join(bytes.fromhex(unit)[::order] for unit in units.split())
        text = " ".join(_COMMENT.sub("", text).split())
        named = _LABELLED.search(text)
        if named:
            found[int(address, 16)] = Dumped(
                code, _LABELLED.sub(r"0x\1", text), int(named[1], 16), named[2]
            )
        else:
            found[int(address, 16)] = Dumped(code, text, None, None)
    return found


# Where our text is meant to differ. Both sides are rewritten so before they are compared.
_SPELLINGS = (
    # Since release 2.41 objdump has the `i` of RISC-V's immediates, as we do.
    (re.compile(r"^(add|and|or|xor|s[lr][la]|ror|bclr|bext|binv|bset)i(w? )"), r"\1\2"),
    # Since then it also has the count of x86's shifts by one.
    (re.compile(r"^(s[ah][lr]|r[oc][lr])([bwlq]? )\$1,"), r"\1\2"),
    # ARM's immediates for floating-point and vector registers: we give the value, not its code.
    (re.compile(r"^(vmov\w*\.[fi]\d+ \w+, #).*"), r"\1"),
    (re.compile(r"^vext\.\d+( .*#)\d+"), r"vext\1"),
    # In a file for Octeon, objdump has Cavium's name for this barrier.
    (re.compile(r"^syncw$"), "sync_wmb"),
)


def respelled(text: str) -> str:
    for pattern, new in _SPELLINGS:
        text = pattern.sub(new, text)
    return text
