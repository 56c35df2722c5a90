"""What unspool needs to know about an architecture."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from struct import unpack_from
from typing import TYPE_CHECKING, Literal, NamedTuple

from unspool.arch.instruction import Instruction
from unspool.arch.runtimes import GoHabits, JitHabits

if TYPE_CHECKING:
    from unspool.arch.branches import BranchSearch
    from unspool.arch.effects import InstructionDecoder
    from unspool.arch.notation import Notation

ByteOrder = Literal["little", "big"]


class Call(NamedTuple):
    """A call instruction."""

    target: int | None = None  # of a direct call; bit 0 is set for Thumb code
    slot: int | None = None  # the address of the pointer that an indirect call reads


class Stub(NamedTuple):
    """A PLT stub."""

    size: int
    slot: int | None  # the GOT slot that it jumps through, if the stub alone tells
    symbol: int | None = None  # the index of the dynamic symbol that it asks the lazy binder for


class ImplicitGot(NamedTuple):
    """A GOT that the loader fills with no relocations, by dynamic entries with these tags.

    Its local entries come first, and hold addresses in the file. Then there is an entry for each
    dynamic symbol from some index on. Functions are called through both kinds.
    """

    local_count_tag: int
    first_symbol_tag: int
    symbol_count_tag: int
    pointer_bias: int  # how far past its start the global pointer points
    reach: int  # bytes of it that one global pointer serves
    page: int  # a local entry may hold the start of one, to which code adds an offset
    reserved: tuple[int, ...]  # its first words as the file has them, which the loader fills


class ProfilerCall(NamedTuple):
    """The call that -pg puts after a prologue, where that takes words off its caller's stack.

    move at, ra; addiu sp, sp, -8; jalr t9
    """

    link_copy: str  # the register that has the return address of the function that makes it
    popped: int  # bytes


class SlotRelocations(NamedTuple):
    """The types of relocation that put a function's address in a GOT slot."""

    jump_slot: int
    glob_dat: int
    irelative: int


class Trampoline(NamedTuple):
    """The code that a signal handler returns to, and where it finds the saved registers."""

    instructions: tuple[bytes, ...]
    number: int  # in the system call's register while the kernel runs the call
    context: int  # where the registers lie, from the stack pointer at the first instruction
    indirect: bool = False  # that place holds a pointer to them
    first_pops: int = 0  # what the first instruction adds to the stack pointer


class SystemCalls(NamedTuple):
    """How a program calls the kernel, and which calls make and end a thread."""

    instruction: bytes  # a regular expression for its bytes
    number: str  # the register that says which call
    # Where to look for it while a call waits. If the result takes its place, the kernel keeps a
    # copy, or puts it back so that the call can be restarted.
    first_argument: tuple[str, ...]
    second_argument: str  # which for clone is the new stack
    result: str  # the register that the kernel answers in
    clones: tuple[int, ...]  # the numbers of clone and clone3
    exits: tuple[int, ...]  # of exit and exit_group
    # Callee-saved registers that the kernel does not store on entry, as its own code preserves
    # them. A sample of the call has whatever the last interrupt left in their place.
    unsaved: tuple[str, ...] = ()


class FrameRecord(NamedTuple):
    """Where a function that keeps a frame pointer leaves its caller's, as offsets from its own."""

    pointer: str
    saved_pointer: int
    return_address: int | None  # None: a leaf, which leaves it in the link register
    cfa: int


class MinidumpContext(NamedTuple):
    processors: tuple[int, ...]  # in the system information stream
    offset: int  # of the registers in a thread's context
    registers: tuple[str, ...]


class BreakpadNames(NamedTuple):
    """As a symbol file spells them."""

    machine: str
    prefix: str = ""  # of each register
    pc: str = "pc"


class StartTable(NamedTuple):
    """How PowerPC's `_start` hands over: with a table that has `main` as its second word."""

    table: str  # the register that points at it
    stack: str  # the register with the stack pointer that the program began with


class JumpTable(NamedTuple):
    """The table of a switch, where it lies in the code just after the jump."""

    address: int
    size: int
    cases: tuple[int, ...]  # code pointers


class InstructionSet(NamedTuple):
    """What the processor defines. Each hook takes the Arch first."""

    registers: tuple[str, ...]
    code_order: ByteOrder  # big-endian ARM, AArch64 and RISC-V keep little-endian instructions
    alignment: int
    notation: Callable[["Arch", int], "Notation"]  # (a mode): how its instructions are written
    # Imports and builds it on first use, and then gives the same one: a warm run decodes nothing.
    decoder: Callable[["Arch"], "InstructionDecoder"]
    branches: Callable[["Arch"], "BranchSearch"]  # begins a search for calls or far jumps
    # (the 8 bytes before a return address, that address with its Thumb bit)
    calls_before: Callable[["Arch", bytes, int], Iterator[Call]]
    # One of these is found in any code which takes its stack pointer from memory or from another
    # register than the frame pointer, or adds a register to it. They spare reading all other code.
    # Each is a pattern for each of an instruction's first bytes, up to four.
    replaces_sp: tuple[tuple[bytes, ...], ...]
    literal_pools: bool = False  # compilers put constants among a function's instructions
    division: bytes = b""  # a pattern for the instructions that trap if they divide by zero
    landing: bytes = b""  # opens what is entered through a pointer, and passes for padding
    natural_alignment: bool = False  # an access of 2 or 8 bytes must lie on a multiple of that
    delay_slots: bool = False  # the instruction after a branch may run before the branch is taken
    # Where bit 0 of a code pointer chooses a second instruction set, Thumb or MIPS16: the register
    # and the bit that tell which one runs. If that is the pc, some sources leave the bit out.
    thumb_flag: tuple[str, int] | None = None
    # (the bytes at a pointer whose mode is a hint): pointers to it, the likelier mode first.
    modes: Callable[["Arch", bytes, int], tuple[int, ...]] = lambda arch, code, at: (at,)
    # A mode is what a code pointer adds to an address. (the address of some instructions, the size
    # of each, their bytes): the modes in which they have those sizes; at least one.
    fitting_modes: Callable[[int, bytes, bytes], tuple[int, ...]] = lambda at, sizes, code: (0,)
    marked_modes: Mapping[str, int] = {}  # by the letter of a mapping symbol
    predicated_modes: tuple[int, ...] = ()  # where an instruction can make the next conditional
    # (an indirect jump, the bytes before it and from it on, its pointer): the table after it.
    switch: Callable[["Arch", Instruction, bytes, bytes, int], JumpTable | None] | None = None
    # (the 8 bytes before and the 16 after the end of a call to the very next instruction): whether
    # a function seems to start there. If not, the call only reads the pc.
    calls_next: Callable[["Arch", bytes, bytes], bool] = lambda arch, before, after: True


class Abi(NamedTuple):
    """What compilers and linkers agree on: the roles of registers, frames, stubs and tables."""

    stack_pointer: str
    link_register: str | None
    callee_saved: tuple[str, ...]
    frame_records: tuple[FrameRecord, ...]
    # Where a return address lies from the CFA, for scanning. None: anywhere in the frame.
    return_slot: int | None
    dwarf_numbers: Mapping[int, str]
    # DWARF's numbers for the floating-point, vector and condition registers, which we ignore.
    other_dwarf_numbers: tuple[int, ...]
    arguments: tuple[str, ...]  # the registers of a call's first three; none if they are pushed
    result: str  # the register in which a function returns a pointer
    # (arch, the bytes from an address on, that address, the GOT or TOC pointer)
    decode_stub: Callable[["Arch", bytes, int, int | None], Stub | None]
    stub_alignment: int
    slot_relocations: SlotRelocations

    alternate_link: str | None = None  # for calls that leave the link register alone
    binder_link: str | None = None  # where a stub leaves the return address, to call the binder
    other_frame_pointers: tuple[str, ...] = ()  # that point at no frame record
    link_copy: str | None = None  # where a prologue puts the return address on its way to the stack
    back_chain: bool = False  # the stack pointer points at the caller's
    saves_below_sp: bool = False  # functions keep callee-saved registers in the red zone
    signing: bytes = b""  # a pattern for the instructions that sign a return address or check one
    # Where a library divides, and by zero calls raise(SIGFPE): a pattern for the code after that.
    after_division_raises: bytes = b""
    # A pattern for the .gnu.attributes of a file that uses no floating-point unit.
    soft_float: bytes = b""
    renumbered: range = range(0)  # registers that .eh_frame numbers otherwise than DWARF does
    start_table: StartTable | None = None
    helper_length: int = 0  # of the longest routine that builds or drops its caller's frame
    # Arguments are pushed, and a function that returns a struct takes a word off the stack.
    callees_pop: bool = False
    profiler_call: ProfilerCall | None = None
    widest_alignment: int = 8  # of an integer in a struct
    call_alignment: int = 16  # of the stack pointer at a call. Only asked where calls push.
    descriptors: bool = False  # a function's symbol is the address of its descriptor
    descriptor_register: str | None = None  # that a call loads from a descriptor's second word
    global_pointer: str | None = None  # the register with one address for all of a file's code
    entry_address: str | None = None  # the register in which a function finds its own address
    mode_mark: int = 0  # in a symbol's st_other, says what bit 0 of its value otherwise would
    # Where the linker has given a function's name to a stub, the function's own begins with this.
    body_prefix: bytes = b""
    # (the 8 bytes before a call's target): how far before it the function starts.
    entry_prefix: Callable[["Arch", bytes], int] | None = None

    # (arch, the bytes that follow the end of some code): how many of them are no code that runs
    trailer: Callable[["Arch", bytes], int] | None = None
    # A function that makes a frame record keeps its frame pointer throughout, and tables use that.
    records_mean_pointer: bool = False

    # Where stubs lie among the functions: a pattern for each one's last or last but one word.
    stubs_in_text: bytes = b""
    veneer: bytes | None = None  # a pattern for the code that a linker adds to pass a branch on
    retpoline: bytes | None = None  # a pattern for such a thunk, whole
    speculation_trap: bytes = b""  # the same for its loop alone, which is quicker to search for
    glink_tag: int | None = None  # the dynamic entry that finds the code of unbound slots
    implicit_got: ImplicitGot | None = None
    composed_relocations: bool = (
        False  # r_info is a symbol's 32 bits, then bytes that end in a type
    )
    got_pointer: tuple[tuple[str, int], ...] = ()  # (section, offset): the first that exists
    # (the first 16 bytes of the PLT): what to add to that, where the header tells of another.
    got_shift: Callable[[bytes], int] = lambda header: 0
    # (the first 8 bytes of the PLT's header): what a stub has pushed when it gets there, in bytes.
    binder_pushed: Callable[[bytes], int] = lambda header: 0

    tables_are_exact: bool = False  # its compilers describe every instruction, not just calls
    exception_index: int | None = None  # the type of the segment with ARM's exception tables
    go: GoHabits = GoHabits()
    jit: JitHabits | None = None  # None where the habits of its JIT compilers are unknown


class Push(NamedTuple):
    """What a function's first instruction saves."""

    registers: tuple[str, ...]  # from the lowest address up
    popped_at: int  # the address of the instruction that restores them


class KernelHelper(NamedTuple):
    name: str
    start: int
    end: int
    pushes: tuple[Push, ...] = ()  # one for each form that kernels have of it


class HelperPage(NamedTuple):
    """Code that the kernel puts at the same address in every process."""

    name: str  # in /proc/PID/maps
    helpers: tuple[KernelHelper, ...]  # by address


class Platform(NamedTuple):
    """What Linux and its tools define: system calls, signal frames, and how registers are saved."""

    kernels: str  # a pattern for `uname -m` of the kernels that run such a process
    system_calls: SystemCalls
    trampolines: tuple[Trampoline, ...]  # one that ends another comes after it
    signal_context: tuple[str, ...]  # the saved registers, a word each
    core_registers: tuple[str, ...]  # elf_gregset_t, in cores and from ptrace
    minidump: MinidumpContext
    breakpad: BreakpadNames
    aliases: Mapping[str, str]  # other names for registers, as gdb's and people's
    perf_numbers: Mapping[int, str]  # where a register appears twice, the higher number counts
    perf_masks: tuple[int, ...]  # what perf asks for, newest first; they can tell the machine
    perf_event_open: int  # the number of the system call

    perf_abi_is_fixed: bool = False  # samples of a 32-bit process may claim the 64-bit ABI
    sysprof_masks: tuple[int, ...] = ()  # of a stack copy in a Sysprof capture, by kernel
    plain_ioctl: int = 0  # the direction bits of an ioctl that moves no data
    # The kernel's call chain has the link register second, "beside" the return address from the
    # innermost frame or "instead" of it.
    chain_link: Literal["beside", "instead"] | None = None
    libc_has_trampolines: bool = False  # it gives the kernel its own, for handlers to return to
    helper_page: HelperPage | None = None


@dataclass(frozen=True, eq=False)
class Arch:
    """One architecture, in one word size and byte order: an instruction set, an ABI and a platform.

    Those three name registers. A register's position in `isa.registers` is its *slot*, by which
    Rules and the walk know it; a name that is not there is of one that we do not track.
    """

    name: str
    elf_machine: int
    word: int
    order: ByteOrder
    isa: InstructionSet
    abi: Abi
    platform: Platform
    elf_abi: Callable[[int], bool] = field(default=lambda flags: True)  # is e_flags this ABI?

    @cached_property
    def slots(self) -> dict[str, int]:
        return {name: slot for slot, name in enumerate(self.isa.registers)}

    @cached_property
    def sp(self) -> int:
        return self.slots[self.abi.stack_pointer]

    @cached_property
    def pc(self) -> int:
        return self.slots["pc"]

    @cached_property
    def link(self) -> int | None:
        return self.slots[self.abi.link_register] if self.abi.link_register else None

    @cached_property
    def links(self) -> tuple[int, ...]:
        return tuple(
            self.slots[name] for name in (self.abi.link_register, self.abi.alternate_link) if name
        )

    @cached_property
    def preserved(self) -> tuple[int, ...]:
        return tuple(self.slots[name] for name in self.abi.callee_saved)

    @cached_property
    def frame_pointers(self) -> tuple[int, ...]:
        with_records = (record.pointer for record in self.abi.frame_records)
        every = dict.fromkeys((*with_records, *self.abi.other_frame_pointers))
        return tuple(self.slots[name] for name in every)

    @cached_property
    def dwarf_slots(self) -> dict[int, int]:
        return {number: self.slots[name] for number, name in self.abi.dwarf_numbers.items()}

    @cached_property
    def dwarf_columns(self) -> dict[int, int]:
        """By slot. Of two numbers for one register it has the first, which compilers use."""
        return {slot: number for number, slot in reversed(self.dwarf_slots.items())}

    @cached_property
    def address_mask(self) -> int:
        return (1 << 8 * self.word) - 1

    @cached_property
    def code_mask(self) -> int:
        """Turns a code pointer into an address."""
        return self.address_mask & ~1 if self.isa.thumb_flag else self.address_mask

    @property
    def prefix(self) -> str:
        """The byte order, for `struct`."""
        return "<" if self.order == "little" else ">"

    def slot_named(self, name: str) -> int | None:
        common = {
            "sp": self.abi.stack_pointer,
            "lr": self.abi.link_register,
            "fp": self.isa.registers[self.frame_pointers[0]],
        }
        return self.slots.get(self.platform.aliases.get(name) or common.get(name) or name)

    def words(self, data: bytes) -> tuple[int, ...]:
        count, code = len(data) // self.word, "I" if self.word == 4 else "Q"
        return unpack_from(f"{self.prefix}{count}{code}", data)

    def runs_with(self, other: "Arch") -> bool:
        """Whether code for both can be in one process."""
        mine = self.elf_machine, self.word, self.order
        return mine == (other.elf_machine, other.word, other.order)

    def instruction_words(self, code: bytes) -> tuple[int, ...]:
        return unpack_from(
            f"{'<' if self.isa.code_order == 'little' else '>'}{len(code) // 4}I", code
        )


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
