"""MIPS: the System V supplement (o32), SGI's n64, and what GNU has added to them."""

from functools import partial
from struct import unpack_from

from unspool.arch import mips_platform
from unspool.arch.mips_decoding import general_registers, instruction_set
from unspool.arch.model import (
    Abi,
    Arch,
    ByteOrder,
    ImplicitGot,
    ProfilerCall,
    SlotRelocations,
    Stub,
    numbered,
    signed,
)
from unspool.arch.runtimes import GoHabits

_EM_MIPS, _EM_NANOMIPS = 8, 249
_EF_ABI2, _EF_MICROMIPS, _RELEASE_6 = 0x20, 0x0200_0000, (0x9, 0xA)  # the last in its top 4 bits
_STO_MIPS16 = 0xF0

_JALR_T9, _MOVES_RA = 0x0320F809, (0x03E07821, 0x03E07825, 0x03E0782D)  # to register 15
_LOADS_BINDER = (0x8F998010, 0xDF998010)  # lw or ld t9, -0x7ff0(gp)
_JUMPS_TO_T9 = (0x03200008, 0x03200408)  # jr, jr.hb
_MIPS16_PLT_ENTRY = (0xB203, 0x9A60, 0x651A, 0xEB00, 0x653B)


def unsupported(machine: int, word: int, flags: int) -> str | None:
    if machine != _EM_MIPS:
        return "nanoMIPS" if machine == _EM_NANOMIPS else None
    if flags >> 28 in _RELEASE_6:
        return "MIPS R6"
    if flags & _EF_MICROMIPS:
        return "microMIPS"
    return "MIPS n32" if word == 4 and flags & _EF_ABI2 else None


def _has_abi(word: int, flags: int) -> bool:
    return not unsupported(_EM_MIPS, word, flags)


def _lazy_stub(words: tuple[int, ...]) -> Stub | None:
    """One of .MIPS.stubs. A GOT entry leads to it until the first call has bound that.

    lw    t9, -0x7ff0(gp)       the lazy binder
    move  t7, ra
    lui   t8, 1                 only in a file with more than 65,536 symbols
    jalr  t9
    li    t8, 14                the symbol's index
    """
    if words[0] not in _LOADS_BINDER or words[1] not in _MOVES_RA:
        return None
    if words[2] == _JALR_T9:
        return Stub(16, None, symbol=words[3] & 0xFFFF)
    if words[2] >> 16 == 0x3C18 and words[3] == _JALR_T9:
        return Stub(20, None, symbol=(words[2] & 0xFFFF) << 16 | words[4] & 0xFFFF)
    return None


def _decode_stub(arch: Arch, code: bytes, address: int, got: int | None) -> Stub | None:
    """Only a program that is not position-independent has a PLT like those of other families."""
    words = arch.instruction_words(code)
    high, load = words[:2]  # lui t7; lw or ld t9, n(t7)
    if high >> 16 == 0x3C0F and load >> 16 in (0x8DF9, 0xDDF9):
        slot = signed(high << 16, 32) + signed(load, 16) & arch.address_mask
        return Stub(16, slot) if words[2] in _JUMPS_TO_T9 or words[3] in _JUMPS_TO_T9 else None
    if unpack_from(f"{arch.prefix}5H", code) == _MIPS16_PLT_ENTRY:
        return Stub(16, words[3])
    return _lazy_stub(words)


def _arch(name: str, word: int, order: ByteOrder) -> Arch:
    general, is_o32 = general_registers(word), word == 4
    abi = Abi(
        stack_pointer="sp",
        link_register="ra",
        binder_link=general[15],
        callee_saved=(*numbered("s", 0, 7), *([] if is_o32 else ["gp"]), "s8"),
        # A frame pointer points below the locals, so no chain can be followed. MIPS16's is s1.
        frame_records=(),
        other_frame_pointers=("s8", "s1") if is_o32 else ("s8",),
        return_slot=-word,
        dwarf_numbers=dict(enumerate(general)),
        other_dwarf_numbers=tuple(range(32, 66)),  # f0 to f31, hi and lo
        arguments=numbered("a", 0, 2),
        result="v0",
        global_pointer="gp",
        entry_address="t9",
        mode_mark=_STO_MIPS16 if is_o32 else 0,
        body_prefix=b".mips16.",
        decode_stub=_decode_stub,
        stub_alignment=4,
        slot_relocations=SlotRelocations(jump_slot=127, glob_dat=51, irelative=128),
        composed_relocations=not is_o32,
        implicit_got=ImplicitGot(
            local_count_tag=0x7000_000A,
            first_symbol_tag=0x7000_0013,
            symbol_count_tag=0x7000_0011,
            pointer_bias=0x7FF0,
            reach=1 << 16,
            page=1 << 16,
            reserved=(0, 1 << 8 * word - 1),
        ),
        profiler_call=ProfilerCall("at", popped=8) if is_o32 else None,
        go=GoHabits("s8", injected=word),
    )
    platform = mips_platform.o32(order) if is_o32 else mips_platform.n64(order)
    isa = instruction_set(word, order)._replace(division=mips_platform.division_traps(order))
    return Arch(name, _EM_MIPS, word, order, isa, abi, platform, partial(_has_abi, word))


ARCHES = (
    _arch("mips", 4, "big"),
    _arch("mipsel", 4, "little"),
    _arch("mips64", 8, "big"),
    _arch("mips64el", 8, "little"),
)
