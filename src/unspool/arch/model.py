"""What unspool needs to know about an architecture."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from struct import unpack_from
from typing import Literal, NamedTuple

ByteOrder = Literal["little", "big"]


class Call(NamedTuple):
    """A call instruction."""

    target: int | None = None  # of a direct call; bit 0 is set for Thumb code
    slot: int | None = None  # the address of the pointer that an indirect call reads


class Stub(NamedTuple):
    """A PLT stub."""

    size: int
    slot: int | None  # the GOT slot that it jumps through, if the stub alone tells


class Trampoline(NamedTuple):
    """The code that a signal handler returns to, and where it finds the saved registers."""

    instructions: tuple[bytes, ...]
    context: int  # where the registers lie, from the stack pointer at the first instruction
    indirect: bool = False  # that place holds a pointer to them
    first_pops: int = 0  # what the first instruction adds to the stack pointer


@dataclass(frozen=True, eq=False)
class Arch:
    """One architecture, in one word size, byte order and ABI.

    A register's position in `registers` is its *slot*, by which Rules and the walk know it.
    The other fields name registers; a name that is not in `registers` is one we do not track.
    """

    name: str
    elf_machine: int
    word: int
    order: ByteOrder
    code_order: ByteOrder  # big-endian ARM, AArch64 and RISC-V keep little-endian instructions
    kernels: str  # a pattern for `uname -m` of the kernels that run such a process

    registers: tuple[str, ...]
    stack_pointer: str
    link_register: str | None
    dwarf_numbers: Mapping[int, str]
    perf_numbers: Mapping[int, str]  # where a register appears twice, the higher number counts
    perf_masks: tuple[int, ...]  # what perf asks for; tells the machine when a recording does not

    trampolines: tuple[Trampoline, ...]  # one that ends another comes after it
    signal_context: tuple[str, ...]  # the saved registers, a word each

    # (arch, the 8 bytes before a return address, that address with its Thumb bit)
    calls_before: Callable[["Arch", bytes, int], Iterator[Call]]
    # (arch, the bytes from an address on, that address, the GOT or TOC pointer)
    decode_stub: Callable[["Arch", bytes, int, int | None], Stub | None]
    stub_alignment: int
    slot_relocations: tuple[int, ...]  # JUMP_SLOT, GLOB_DAT and IRELATIVE, in that order
    stubs_in_text: bool = False  # not in sections of their own
    got_pointer: tuple[tuple[str, int], ...] = ()  # (section, offset): the first that exists

    thumb_flag: tuple[str, int] | None = None  # the status register and its Thumb bit
    exception_index: int | None = None  # the type of the segment with ARM's exception tables
    signs_return_addresses: bool = False
    saves_below_sp: bool = False  # functions keep callee-saved registers in the red zone
    descriptors: bool = False  # a function's symbol is the address of its descriptor
    perf_abi_is_fixed: bool = False  # samples of a 32-bit process may claim the 64-bit ABI
    elf_abi: Callable[[int], bool] = field(default=lambda flags: True)  # is e_flags this ABI?

    @cached_property
    def slots(self) -> dict[str, int]:
        return {name: slot for slot, name in enumerate(self.registers)}

    @cached_property
    def sp(self) -> int:
        return self.slots[self.stack_pointer]

    @cached_property
    def pc(self) -> int:
        return self.slots["pc"]

    @cached_property
    def link(self) -> int | None:
        return self.slots[self.link_register] if self.link_register else None

    @cached_property
    def dwarf_slots(self) -> dict[int, int]:
        return {number: self.slots[name] for number, name in self.dwarf_numbers.items()}

    @cached_property
    def address_mask(self) -> int:
        return (1 << 8 * self.word) - 1

    @cached_property
    def code_mask(self) -> int:
        """Turns a code pointer into an address."""
        return self.address_mask & ~1 if self.thumb_flag else self.address_mask

    @property
    def prefix(self) -> str:
        """The byte order, for `struct`."""
        return "<" if self.order == "little" else ">"

    def runs_with(self, other: "Arch") -> bool:
        """Whether code for both can be in one process."""
        mine = self.elf_machine, self.word, self.order
        return mine == (other.elf_machine, other.word, other.order)

    def instruction_words(self, code: bytes) -> tuple[int, ...]:
        return unpack_from(f"{'<' if self.code_order == 'little' else '>'}{len(code) // 4}I", code)


def names(text: str) -> tuple[str, ...]:
    return tuple(text.split())


def numbered(stem: str, first: int, last: int) -> tuple[str, ...]:
    return tuple(f"{stem}{n}" for n in range(first, last + 1))


def signed(value: int, bits: int) -> int:
    """The low `bits` of `value` as a two's complement number."""
    sign = 1 << bits - 1
    return ((value & (sign << 1) - 1) ^ sign) - sign


def encoded(order: ByteOrder, *words: int) -> tuple[bytes, ...]:
    """32-bit instructions as they lie in memory."""
    return tuple(word.to_bytes(4, order) for word in words)
