"""Building programs for a row, and reading them with pyelftools."""

import io
import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from elftools.elf.elffile import ELFFile

from benchmarks.referee.elf import PF_X, PT_LOAD, Elf
from benchmarks.referee.recording.recipes import PROGRAMS
from benchmarks.referee.recording.toolchain import TARGETS

from .command import DEMO
from .tools import binutil, output, require

ODD_ROWS = "thumb", "mips16"  # whose code pointers are odd
_PAGE, _PIE_BIAS = 4096, 0x5550_0000


@dataclass
class Program:
    """A linked file in a sysroot. It goes on describing the file as it was when first read."""

    row: str
    sysroot: Path
    path: str  # on the target

    @property
    def file(self) -> Path:
        return self.sysroot / self.path[1:]

    def __post_init__(self) -> None:
        data = self.file.read_bytes()
        self.elf, self._plain = ELFFile(io.BytesIO(data)), Elf(data)
        self.bias = _PIE_BIAS if self.elf["e_type"] == "ET_DYN" else 0
        self.build_id = self._plain.build_id

    @cached_property
    def symbols(self) -> dict[str, int]:
        """Functions and labels, at their addresses in the file, with no Thumb bit."""
        table = self.elf.get_section_by_name(".symtab")
        labels = {symbol.name: symbol["st_value"] for symbol in table.iter_symbols()}
        return labels | {function.name: function.address for function in self._plain.functions()}

    def __getitem__(self, name: str) -> int:
        """A function's or label's address at run time."""
        return self.bias + self.symbols[name]

    def pointer(self, name: str) -> int:
        """As in a return address: with the Thumb or MIPS16 bit."""
        return self[name] | (self.row in ODD_ROWS)

    def mappings(self) -> list[tuple[int, int, int, bool]]:
        """The start, size, offset and executability of each segment, as Linux maps it."""
        found = []
        for load in self._plain.segments_of(PT_LOAD):
            skew = load.address % _PAGE
            size = -(-(skew + load.memory_size) // _PAGE) * _PAGE
            start = self.bias + load.address - skew
            found.append((start, size, load.offset - skew, bool(load.flags & PF_X)))
        return found


def demo_program() -> Program:
    """The one program that needs no compiler."""
    return Program("ppc32", DEMO[-1], "/bin/sensors")


def build(
    row: str, folder: Path, source: str, flags: str = "-O2 -g", *, name: str = "program.c"
) -> Program:
    """Compiles and links `source` as folder/sysroot/bin/STEM, with gcc or g++ as `name` implies."""
    driver = binutil(row, "g++" if name.endswith(".cpp") else "gcc")
    path = f"/bin/{Path(name).stem}"
    (folder / "sysroot/bin").mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(source)
    options = f"{TARGETS[row].flags} -Wl,--build-id {flags}".split()
    output(driver, name, *options, "-I", PROGRAMS, "-o", f"sysroot{path}", cwd=folder)
    return Program(row, folder / "sysroot", path)


def with_lld(folder: Path) -> str:
    """The flag that makes any row's gcc link with lld."""
    require("ld.lld")
    (folder / "lld").mkdir()
    (folder / "lld/ld").symlink_to(str(shutil.which("ld.lld")))
    return f"-B{folder}/lld"


def library(row: str, name: str) -> Path:
    """One of the row's own, such as libc.so.6."""
    found = Path(output(binutil(row, "gcc"), f"-print-file-name={name}").strip())
    # GCC does not look where n64's loader lies.
    return found if found.exists() else Path("/usr", TARGETS[row].triple, "lib64", name)


def assemble(
    row: str, folder: Path, source: str, flags: str = "", *, name: str = "program.S"
) -> Program:
    """A static program or a `-shared` file, with no C library, which need not be able to run.

    `func NAME` and `endfunc NAME` bracket a function; they add no unwind table.
    """
    mode = ".syntax unified; .thumb" if row == "thumb" else ""
    aligned = ".balign 4;" if row == "mips16" else ""  # jal reaches no other address
    macros = f"""
        {mode}
        .macro func name; {aligned} .globl \\name; .type \\name, %function; \\name:; .endm
        .macro endfunc name; .size \\name, . - \\name; .endm
        .text
    """
    flags += " -nostdlib -Wl,-e,0" + " -static" * ("-shared" not in flags)
    return build(row, folder, f"{macros}{source}\n", flags, name=name)
