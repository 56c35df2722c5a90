"""A stripped program, with what its linker and nm say of it, and the truth from its symbols."""

import re
from collections import defaultdict
from pathlib import Path

from benchmarks.referee.elf import Elf

from .command import script, unspool
from .linkers import with_linker
from .perfdata import PerfData
from .programs import Program
from .tools import binutil, output
from .tracing import link

SOURCE = """
#define APART __attribute__((noipa))
#ifndef GROWTH
#define GROWTH
#endif
volatile int sink;
int add(int);
APART int leaf(int n) { return n * 3 + sink; }
APART static int a_static_with_a_long_name(int n) { return leaf(n) + leaf(n + 1); }
APART int first(int n) { return a_static_with_a_long_name(n) + 1; }
APART static int by_pointer(int n) { return first(n) * 7; }
int (*volatile hook)(int) = by_pointer;
#ifndef SWAPPED
APART int add(int n) { return hook(n) - 2; }
#endif
APART int second(int n) { for (int i = 0; i < n; i++) sink += add(i) ^ leaf(i); return sink; }
#ifdef SWAPPED
APART int add(int n) { return hook(n) - 2; }
#endif
int __second(int) __attribute__((alias("second")));
APART int jumper(int n) { GROWTH; return second(n + 1); }
int main(void) { sink = jumper(2); return 0; }
"""
GLOBALS = {"leaf", "first", "add", "second", "jumper", "main"}
STATICS = {"a_static_with_a_long_name", "by_pointer"}
# Each static function then follows a global one, whose name must not reach over it.
_FLAGS = "-g0 -fno-toplevel-reorder -Wl,--build-id"


class Stripped:
    """folder/full is the program as it was linked, and folder/sysroot/bin/NAME is stripped."""

    def __init__(
        self,
        row: str,
        folder: Path,
        flags: str = "",
        *,
        linker: str = "bfd",
        source: str = SOURCE,
        name: str = "app.c",
    ) -> None:
        (folder / "sysroot/bin").mkdir(parents=True)
        (folder / name).write_text(source)
        self.row, self.folder, self.sysroot = row, folder, folder / "sysroot"
        self.full, self.map = folder / "full", folder / "link.txt"
        self.file = self.sysroot / "bin" / Path(name).stem
        chosen = f"-fuse-ld={linker}" if linker in ("bfd", "gold") else with_linker(linker, folder)
        words = f"{_FLAGS} {chosen} -Wl,-Map={self.map} {flags}".split()
        link(row, self.file, folder / name, *words).rename(self.full)
        output(binutil(row, "strip"), self.full, "-o", self.file)
        self.program = Program(row, self.sysroot, f"/bin/{self.file.name}")

    @property
    def exported(self) -> set[str]:
        """Of those that `outcome` tells of. On MIPS it is any that is called through the GOT."""
        table = self.program.elf.get_section_by_name(".dynsym")
        return (
            {symbol.name for symbol in table.iter_symbols()} & GLOBALS - {"main"}
            if table
            else set()
        )

    def nm(self, options: str = "", tool: str = "") -> Path:
        """Its name does not tell whose it is."""
        listing = self.folder / f"names{Path(tool).name}{options.replace(' ', '')}.txt"
        listing.write_text(output(tool or binutil(self.row, "nm"), *options.split(), self.full))
        return listing

    def instructions(self, functions: set[str]) -> dict[int, str]:
        """The function of each address, by objdump and the symbol table. Padding is left out."""
        text = output(binutil(self.row, "objdump"), "-d", "--no-show-raw-insn", self.full)
        code = re.findall(r"^ *([0-9a-f]+):\t(?!\.|.*nop|xchg +%ax|lea +0x0\(%e[sd]i)", text, re.M)
        own = [f for f in Elf(self.full.read_bytes()).functions() if f.name in functions]
        assert {function.name for function in own} == functions
        trailer = 12 * self.row.startswith("ppc64")  # a traceback table
        return {
            address: function.name
            for address in (int(each, 16) for each in code)
            for function in own
            if 0 <= address - function.address < function.size - trailer
        }

    def recording(self, addresses: list[int], name: str = "perf.data") -> Path:
        """With a sample at each."""
        recording = PerfData.of(self.program)
        for address in addresses:
            recording.sample(self.program.bias + address, b"", {"cpsr": 32 * (self.row == "thumb")})
        return recording.write(self.folder).rename(self.folder / name)

    def named(self, *options: object, functions: set[str] = GLOBALS | STATICS) -> dict[str, set]:
        """For each function, all that unspool calls its instructions."""
        truth, found = self.instructions(functions), defaultdict(set)
        stacks = script(self.recording(list(truth)), "--sysroot", self.sysroot, *options)
        for function, stack in zip(truth.values(), stacks, strict=True):
            found[function].add(stack.functions[0])
        return dict(found)

    def outcome(self, *options: object) -> tuple[set[str], list[str]]:
        """Which of the functions, bar `main`, are named in the stacks; and the warnings."""
        recording = self.recording(list(self.instructions(GLOBALS | STATICS)))
        out, err = unspool("script", recording, "--sysroot", self.sysroot, *options)
        warnings = [line for line in err.splitlines() if "warning" in line]
        return (GLOBALS | STATICS) - {"main"} & set(re.findall(r"\w+", out)), warnings
