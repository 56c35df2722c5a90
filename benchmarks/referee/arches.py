"""What differs between architectures in snapshots, perf.data files and core files."""

from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True)
class Arch:
    """Register lists hold names; a name that a snapshot lacks is written as zero."""

    name: str
    family: str
    word: int
    order: Literal["little", "big"]
    machine: int
    uname: str
    registers: tuple[str, ...]  # as stored in a snapshot, in the gdb stub's order
    perf_registers: tuple[str, ...]  # index = bit in sample_regs_user; "-" is not in the mask
    core_registers: tuple[str, ...]  # elf_gregset_t
    fpregset_size: int
    sp: str
    link: str | None

    @property
    def prefix(self) -> str:
        """The byte order as a struct format prefix."""
        return "<" if self.order == "little" else ">"

    @property
    def code_mask(self) -> int:
        """Takes the Thumb or MIPS16 bit, or AArch64's pointer signature, off a code address."""
        return {"arm": ~1, "mips": ~1, "aarch64": (1 << 48) - 1}.get(self.family, ~0)

    def perf_value(self, register: int) -> int:
        """A register as the 64 bits of a sample. Only MIPS's kernel extends the sign."""
        negative = self.family == "mips" and self.word == 4 and register >> 31
        return register | 0xFFFFFFFF << 32 if negative else register

    def words(self, *values: int) -> bytes:
        return b"".join(value.to_bytes(self.word, self.order) for value in values)


def _names(text: str) -> tuple[str, ...]:
    return tuple(text.split())


def _run(stem: str, first: int, last: int) -> str:
    return " ".join(f"{stem}{n}" for n in range(first, last + 1))


_X86_64 = Arch(
    "x86_64", "x86", 8, "little", 62, "x86_64",
    _names(f"ax bx cx dx si di bp sp {_run('r', 8, 15)} pc flags cs ss ds es fs gs fs_base"),
    _names(f"ax bx cx dx si di bp sp pc flags cs ss - - - - {_run('r', 8, 15)}"),
    _names("r15 r14 r13 r12 bp bx r11 r10 r9 r8 ax cx dx si di orig_ax pc cs flags sp ss "
           "fs_base gs_base ds es fs gs"),
    512, "sp", None,
)  # fmt: skip
_I386 = Arch(
    "i386", "x86", 4, "little", 3, "i686",
    _names("ax cx dx bx sp bp si di pc flags cs ss ds es fs gs"),
    _names("ax bx cx dx si di bp sp pc flags cs ss ds es fs gs"),
    _names("bx cx dx si di bp ax ds es fs gs orig_ax pc cs flags sp ss"),
    108, "sp", None,
)  # fmt: skip
_A32 = f"{_run('r', 0, 12)} sp lr pc"
_ARM = Arch(
    "arm", "arm", 4, "little", 40, "armv7l",
    _names(f"{_A32} cpsr"), _names(_A32), _names(f"{_A32} cpsr orig_r0"),
    116, "sp", "lr",
)  # fmt: skip
_A64 = f"{_run('x', 0, 30)} sp pc"
_AARCH64 = Arch(
    "aarch64", "aarch64", 8, "little", 183, "aarch64",
    _names(f"{_A64} cpsr"), _names(_A64), _names(f"{_A64} cpsr"),
    528, "sp", "x30",
)  # fmt: skip
_PT_REGS = f"{_run('r', 0, 31)} pc msr orig_r3 ctr lr xer cr softe trap dar dsisr"
_PPC32 = Arch(
    "ppc32", "ppc", 4, "big", 20, "ppc",
    _names(f"{_run('r', 0, 31)} pc msr cr lr ctr xer"),
    _names(f"{_PT_REGS} sier mmcra"), _names(f"{_PT_REGS} result pad pad pad pad"),
    264, "r1", "lr",
)  # fmt: skip
_PPC64 = replace(_PPC32, name="ppc64", word=8, machine=21, uname="ppc64")
_RV = _names(f"pc {_run('x', 1, 31)}")
_RISCV64 = Arch(
    "riscv64", "riscv", 8, "little", 243, "riscv64",
    _names(f"{_run('x', 0, 31)} pc"), _RV, _RV,
    264, "x2", "x1",
)  # fmt: skip
# r26 and r27 belong to the kernel, which gives zeros for them; so does qemu.
_MIPS_GREGS = f"{_run('r', 0, 31)} lo hi pc badvaddr status cause"
_MIPS = Arch(
    "mips", "mips", 4, "big", 8, "mips",
    _names(f"{_run('r', 0, 31)} status lo hi badvaddr cause pc"),
    _names(f"pc {_run('r', 1, 31)}"), _names(f"{'pad ' * 6} {_MIPS_GREGS} pad"),
    264, "r29", "r31",
)  # fmt: skip
_MIPS64EL = replace(
    _MIPS, name="mips64el", word=8, order="little", uname="mips64",
    core_registers=_names(f"{_MIPS_GREGS} {'pad ' * 7}"),
)  # fmt: skip

ARCHES = {
    arch.name: arch
    for arch in (
        _X86_64,
        _I386,
        _ARM,
        replace(_ARM, name="thumb"),
        _AARCH64,
        _PPC32,
        _PPC64,
        replace(_PPC64, name="ppc64le", order="little", uname="ppc64le"),
        _RISCV64,
        replace(_RISCV64, name="riscv32", word=4, uname="riscv32"),
        _MIPS,
        replace(_MIPS, name="mipsel", order="little"),
        replace(_MIPS, name="mips16"),
        _MIPS64EL,
    )
}
