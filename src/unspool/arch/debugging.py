"""Where an architecture's loader, dumps, gdb stubs and C++ depart from what the others' have."""

from collections.abc import Mapping
from typing import NamedTuple

from unspool.arch.model import Arch, numbered

# Debian's folders for each architecture's libraries.
MULTIARCH = (
    *("x86_64-linux-gnu", "i386-linux-gnu", "arm-linux-gnueabihf", "arm-linux-gnueabi"),
    *("aarch64-linux-gnu", "powerpc-linux-gnu", "powerpc64-linux-gnu", "powerpc64le-linux-gnu"),
    *("riscv64-linux-gnu", "mips-linux-gnu", "mipsel-linux-gnu", "mips64el-linux-gnuabi64"),
    "mips64-linux-gnuabi64",
)


class DebugTag(NamedTuple):
    """A dynamic entry with the address of a word in which the loader leaves that of `r_debug`."""

    tag: int
    is_relative: bool  # to the entry itself


class Debugging(NamedTuple):
    # They stand in for DT_DEBUG where the dynamic segment is read-only. The first to work counts.
    debug_tags: tuple[DebugTag, ...] = ()
    # A stub that describes no registers has these first in its `g` packet, a word each,
    undescribed: tuple[str, ...] = ()
    undescribed_counts: tuple[int, ...] = ()  # and so many in all.
    # Its processes can run on a 64-bit processor, whose debugger then gives registers of that size.
    has_wide_registers: bool = False
    # The name of an ABI that we do not read, by the size of a thread's status in its cores.
    other_abis: Mapping[int, str] = {}
    largest_alignment: int = 16  # of any type, which is that of a C++ exception's header


_MIPS = Debugging(
    # DT_MIPS_RLD_MAP_REL, and DT_MIPS_RLD_MAP, which only a program at a fixed address can have.
    debug_tags=(DebugTag(0x70000035, is_relative=True), DebugTag(0x70000016, is_relative=False)),
    undescribed=(*numbered("r", 0, 31), "status", "lo", "hi", "badvaddr", "cause", "pc"),
    undescribed_counts=(73, 90),  # QEMU's, and gdb's own default
)
_O32 = _MIPS._replace(has_wide_registers=True, other_abis={440: "MIPS n32"}, largest_alignment=8)
_BY_ARCH = {"mips": _O32, "mipsel": _O32, "mips64": _MIPS, "mips64el": _MIPS}


def debugging_on(arch: Arch) -> Debugging:
    return _BY_ARCH.get(arch.name, Debugging())
