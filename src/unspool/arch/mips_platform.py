"""What Linux's arch/mips and its tools define, for o32 and n64."""

from unspool.arch.mips_decoding import general_registers, in_memory
from unspool.arch.model import (
    BreakpadNames,
    ByteOrder,
    MinidumpContext,
    Platform,
    SystemCalls,
    Trampoline,
    encoded,
    numbered,
)

_LI_V0, _SYSCALL = 0x24020000, 0x0000000C
_UNTRACKED = "-"


def _widened(order: ByteOrder, registers: tuple[str, ...]) -> tuple[str, ...]:
    """The words of a context in which even o32 has 64 bits for each register."""
    pairs = ((_UNTRACKED, name) if order == "big" else (name, _UNTRACKED) for name in registers)
    return tuple(name for pair in pairs for name in pair)


def _trampoline(order: ByteOrder, number: int, context: int) -> Trampoline:
    """It is in the vDSO, whichever the C library: the kernel takes no restorer."""
    return Trampoline(encoded(order, _LI_V0 | number, _SYSCALL), number, context)


def _system_calls(order: ByteOrder, clones: tuple[int, ...], exits: tuple[int, ...]) -> SystemCalls:
    return SystemCalls(
        instruction=b"".join(in_memory(order, rb"\x00", rb"\x00", rb"\x00", rb"\x0c")),
        number="v0",
        first_argument=("a0",),
        second_argument="a1",
        result="v0",
        clones=clones,
        exits=exits,
        unsaved=numbered("s", 0, 8),
    )


def division_traps(order: ByteOrder) -> bytes:
    """`div` never traps, so compilers check the divisor. Linux takes the code 7 for a zero."""
    forms = (
        (rb"[\0-\x03]", rb"[\0-\xff]", rb"\x01", rb"\xf4"),  # teq divisor, zero, 7
        (rb"\0", rb"\x07", rb"\0", rb"\x0d"),  # break 7
        (rb"\0", rb"\0", rb"\x01", rb"\xcd"),  # break 0, 7
        (rb"\xe8", rb"\xe5"),  # MIPS16's break 7
    )
    return b"|".join(b"".join(in_memory(order, *form)) for form in forms)


def _aliases(general: tuple[str, ...]) -> dict[str, str]:
    return {f"r{n}": name for n, name in enumerate(general)} | {"fp": "s8", "epc": "pc"}


def _perf_numbers(general: tuple[str, ...]) -> dict[int, str]:
    """The pc has the place of the register that is always zero."""
    return dict(enumerate(("pc", *general[1:])))


def o32(order: ByteOrder) -> Platform:
    general = general_registers(4)
    return Platform(
        kernels="mips.*",
        system_calls=_system_calls(order, clones=(4120, 4435), exits=(4001, 4246)),
        trampolines=(_trampoline(order, 4119, 24), _trampoline(order, 4193, 176)),
        signal_context=("regmask", "status", *_widened(order, ("pc", *general))),
        core_registers=(*[_UNTRACKED] * 6, *general, "lo", "hi", "pc"),
        minidump=MinidumpContext((1,), 8, _widened(order, (*general, *[_UNTRACKED] * 6, "pc"))),
        breakpad=BreakpadNames("mips", "$"),
        aliases=_aliases(general),
        perf_numbers=_perf_numbers(general),
        perf_masks=(0xF3FFFFFF, 0xFFFFFFFF),  # the kernel has no value for k0 and k1
        perf_event_open=4333,
        plain_ioctl=1 << 29,
    )


def n64(order: ByteOrder) -> Platform:
    general = general_registers(8)
    return o32(order)._replace(
        kernels="mips64.*",
        system_calls=_system_calls(order, clones=(5055, 5435), exits=(5058, 5205)),
        trampolines=(_trampoline(order, 5211, 192),),
        signal_context=(*general, *[_UNTRACKED] * 40, "pc"),
        core_registers=(*general, "lo", "hi", "pc"),
        minidump=MinidumpContext((0x8004,), 8, (*general, *[_UNTRACKED] * 6, "pc")),
        breakpad=BreakpadNames("mips64", "$"),
        aliases=_aliases(general),
        perf_numbers=_perf_numbers(general),
        perf_event_open=5292,
    )
