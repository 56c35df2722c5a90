"""PLT stubs: objdump says where each call goes, and the source says whom it is for."""

import re
from pathlib import Path

import pytest

from tests.support import LIBC_ROWS, PerfData, binutil, build, output
from tests.support.linkers import with_linker
from tests.support.placing import sstrip

CALLEES = ("getpid", "getuid", "getgid", "rand")
_SOURCE = "".join(
    f"int {name}(void); int via_{name}(void) {{ return {name}() + 1; }}\n" for name in CALLEES
)
_CALL = re.compile(r"\t(?:call|bl|blx|jal|jalr|jalx)\s.*?\b([0-9a-f]+) <")
_LIBRARY = "-shared -fPIC -nostdlib"
_MIPS = [row for row in LIBC_ROWS if row.startswith("mips")]  # which calls through the GOT
_WITH_PLT = [row for row in LIBC_ROWS if row not in _MIPS]
_IBT = "-fcf-protection -Wl,-z,ibtplt"

# The row, the linker, the flags, and whether the stubs can be named in a stripped file.
# A position-independent stub of ppc32 loads through r30, whose value only its caller knows.
BUILDS = [
    *((row, "gnu", "-fPIE -pie", row != "ppc32") for row in _WITH_PLT),
    *((row, "gnu", "-fno-PIE -no-pie", True) for row in _WITH_PLT),
    *((row, "gnu", "-fno-PIE -no-pie -mplt", True) for row in ("mips", "mipsel", "mips16")),
    ("mips64el", "gnu", "-fno-PIE -no-pie -mplt -msym32 -Wl,-Ttext-segment=0x10000000", True),
    ("mips", "lld", "-fno-PIE -no-pie -mplt", True),
    *((row, "gnu", "-pie -Wl,-z,now", True) for row in ("x86_64", "i386", "ppc64")),
    *((row, "gnu", f"-pie {_IBT}", True) for row in ("x86_64", "i386")),
    ("aarch64", "gnu", "-no-pie -Wl,-z,force-bti,-z,pac-plt", True),
    ("arm", "gnu", "-pie -Wl,--long-plt", True),
    ("ppc32", "gnu", f"{_LIBRARY} -mbss-plt -Wl,--bss-plt", True),
    ("ppc64le", "gnu", "-pie -mcpu=power10", True),
    ("ppc64le", "gnu", "-pie -mcpu=power10 -Wl,--power10-stubs", True),
    *((row, "lld", _LIBRARY, True) for row in ("x86_64", "i386", "arm", "thumb", "aarch64")),
    ("x86_64", "lld", f"{_LIBRARY} -fcf-protection", True),
    *((row, "mold", _LIBRARY, True) for row in ("x86_64", "i386", "aarch64")),
    ("ppc32", "lld", _LIBRARY, False),
    ("ppc64le", "lld", _LIBRARY, True),
    ("riscv64", "lld", f"{_LIBRARY} -mno-relax", True),
]


@pytest.mark.parametrize(("row", "linker", "flags", "stripped"), BUILDS)
def test_a_stub_has_the_name_of_its_function(
    row: str, linker: str, flags: str, stripped: bool, tmp_path: Path
) -> None:
    flags += f" {with_linker(linker, tmp_path)}" if linker != "gnu" else ""
    source = _SOURCE + "int main(void) { return 0; }"
    program = build(row, tmp_path, source, f"-O1 {flags}")
    recording, listing = PerfData.of(program), output(binutil(row, "objdump"), "-d", program.file)
    for name in CALLEES:
        body = re.search(rf"<\.?via_{name}>:\n(.*?)\n(\n|\Z)", listing, re.S)[1]
        stub = program.bias + int(_CALL.findall(body)[-1], 16)
        recording.sample(stub)
        recording.sample(stub + 4)
    if stripped:
        assert build(row, tmp_path, source, f"-O1 -s {flags}").mappings() == program.mappings()
        recording.build_ids.clear()
    found = [stack.functions[0] for stack in recording.unwind("--sysroot", program.sysroot)]
    assert found == [f"{name}@plt" for name in CALLEES for _ in range(2)]
    if stripped:
        sstrip(program.file)
        stacks = recording.unwind("--sysroot", program.sysroot)
        assert [stack.functions[0] for stack in stacks] == found


@pytest.mark.parametrize("row", _MIPS)
def test_a_lazy_stub_has_the_name_of_its_function(row: str, tmp_path: Path) -> None:
    """An import's symbol has the address of its stub, which ends with that symbol's index."""
    program = build(row, tmp_path, _SOURCE, f"-O1 {_LIBRARY}")
    imports = program.elf.get_section_by_name(".dynsym")
    recording = PerfData.of(program)
    for name in CALLEES:
        (symbol,) = imports.get_symbol_by_name(name)
        for offset in 0, 12:
            recording.sample(program.bias + symbol["st_value"] + offset)
    expected = [f"{name}@plt" for name in CALLEES for _ in range(2)]
    for damage in (lambda _: None, sstrip):
        damage(program.file)
        stacks = recording.unwind("--sysroot", program.sysroot)
        assert [stack.functions[0] for stack in stacks] == expected
