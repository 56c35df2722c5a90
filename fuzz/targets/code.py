"""The interpreter, on the machine code of each architecture, with no tables and no symbols.

An input begins with a byte that says where the pc is.
"""

from collections.abc import Iterator
from pathlib import Path

from fuzz.patching import patched, seed, walk_from
from fuzz.reading import write_tables
from tests.support import ROWS, build
from unspool.analysis.generated import rule_by_next_return
from unspool.analysis.jumps import jumps_out
from unspool.frames import Method
from unspool.native.byte_forms import ByteForms
from unspool.rule import Place

_SOURCE = """
#define APART __attribute__((noipa)) static
APART int leaf(int n) { return n + 1; }
APART int tail(int (*f)(int), int n) { return n ? f(n) : leaf(n); }
APART int sized(int n) { char *volatile room = __builtin_alloca(n); return leaf(*room) + n; }
APART int cases(int n) {
    switch (n) {
    case 0: return leaf(3) + 1;
    case 1: return sized(n);
    case 2: __builtin_trap();
    case 3: return 9;
    case 4: n = leaf(n);
    case 5: return tail(leaf, n) + n;
    }
    return 0;
}
void _start(void) { for (int n = 0;; n++) cases(n); }
"""
_FLAGS = "-O2 -s -static -nostdlib -fno-asynchronous-unwind-tables -fno-unwind-tables"
_PLACES = 24, 100, 180  # in 256ths of the code


def seeds(folder: Path) -> Iterator[bytes]:
    for number, row in enumerate(ROWS):
        code = seed(number, build(row, folder, _SOURCE, _FLAGS), ".text", ".text")
        yield from (bytes([place]) + code for place in _PLACES)


def run(data: bytes, folder: Path) -> None:
    binary = patched(data[1:], folder)
    text, thumb = binary.elf.section(".text"), binary.elf.entry & 1
    pc = text.address + (text.size * sum(data[:1]) // 256 & -binary.arch.isa.alignment)
    walk_from(binary, [pc | thumb], folder, Method.CODE, Method.FRAME_POINTER, Method.SCAN)
    place = Place(pc, interrupted=True, thumb=bool(thumb))
    jumps_out(binary.decoder, pc, text.address + text.size)
    ByteForms(binary.arch.isa.replaces_sp).found_in(data, binary.arch.isa.alignment)
    rule_by_next_return(binary.arch, binary.read, place)
    list(binary.audit.findings())
    write_tables(binary)
