"""What a thread did that the processor refused: a bad access, call, return or instruction."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from unspool.arch.instruction import Expression, Flow, Instruction, loaded_from, registers_in
from unspool.diagnosis.addresses import Addresses, is_null
from unspool.diagnosis.evaluation import evaluated
from unspool.diagnosis.process import Activation, Process
from unspool.frames import Method
from unspool.sources.memory import PAGE
from unspool.stacks import Cause, CauseKind, Signal

_LONGEST_INSTRUCTION, _WIDEST_ACCESS = 16, 64
_BELOW_SP = 1 << 16  # how far down a function may touch its stack before it moves the pointer
_LARGEST_FRAME = 1 << 30
_BUS_ADRALN, _TRAP_BRKPT, _SI_KERNEL = 1, 1, 0x80  # values of si_code
SOME_FAULT = 0x7F  # in the place of an si_code that is not known
_DESCRIPTOR_REACH = 12  # instructions from the load of a descriptor to its call
_ARITHMETIC = {  # by si_code
    1: "integer division by zero, or one that overflows",
    2: "integer overflow",
    3: "floating-point division by zero",
    4: "floating-point overflow",
    5: "floating-point underflow",
    6: "an inexact floating-point result",
    7: "an invalid floating-point operation",
}


class _Access(NamedTuple):
    address: int
    writes: bool | None = None  # None if we lack the instruction
    is_by_sp: bool = False  # the address is worked out from the stack pointer

    def __str__(self) -> str:
        action = {True: "a write to", False: "a read of", None: "an access to"}[self.writes]
        return f"{action} {self.address:#x}"


def _is_not_canonical(address: int) -> bool:
    """As x86_64 has it: bit 47 and those above it are not all the same."""
    return 0 < address >> 47 < 0x1FFFF


class Faults:
    """`frames` begin with the one that was stopped, of which all registers are known."""

    def __init__(self, process: Process, signal: Signal, frames: Sequence[Activation]) -> None:
        self._process, self._arch = process, process.arch
        self._signal, self._frames = signal, frames
        self._registers = frames[0].registers if frames else {}
        self._pc = frames[0].frame.address if frames else 0
        self._addresses = Addresses(process, frames)

    def raised(self, code: int) -> Cause:
        """The kernel has said that this was a fault, with this si_code."""
        name, address = self._signal.name, self._signal.address
        if name == "SIGFPE":
            return Cause(CauseKind.ARITHMETIC, _ARITHMETIC.get(code))
        if self._is_astray():
            return self._astray()
        if name == "SIGTRAP" and code not in (_TRAP_BRKPT, _SI_KERNEL, SOME_FAULT):  # a step
            return Cause(CauseKind.SIGNAL)
        if name in ("SIGILL", "SIGTRAP"):
            return self._illegal()
        if address is None or code == _SI_KERNEL:  # x86 tells no address that is not canonical
            return self._bad_transfer() or self._bad_access() or self._unexplained()
        if not address:  # qemu-user on x86_64 passes on that 0 to the program's handler
            far = (each.address for each in self._accesses if _is_not_canonical(each.address))
            address = next(far, 0) if len(self._accesses) == 1 else 0
        near = (a for a in self._accesses if 0 <= address - a.address < _WIDEST_ACCESS)
        access = next(near, _Access(address))._replace(address=address)
        is_misaligned = name == "SIGBUS" and code == _BUS_ADRALN
        return self._cause_of(access, "misaligned" if is_misaligned else None)

    def shown(self) -> Cause | None:
        """Nothing has said that this was a fault, so the instruction and its registers must."""
        name = self._signal.name
        if not self._frames:
            return None
        if self._is_astray():
            return self._astray()
        if name == "SIGFPE":
            divides = self._arch.isa.division and re.match(self._arch.isa.division, self._code)
            return Cause(CauseKind.ARITHMETIC, _ARITHMETIC[1]) if divides else None
        if name in ("SIGILL", "SIGTRAP"):
            return self._illegal() if self._is_trap() or self._is_unknown_instruction() else None
        if name == "SIGABRT" and self._process.follows_system_call(self._pc):
            return None  # which spares each abort the decoder
        if cause := self._bad_transfer() or self._bad_access():
            return cause
        if name == "SIGBUS":
            return self._bus_error()
        return self._illegal() if self._is_planted_trap() else None

    @cached_property
    def _code(self) -> bytes:
        return self._process.read(self._pc, _LONGEST_INSTRUCTION) if self._frames else b""

    @cached_property
    def _pointer(self) -> int:
        site = self._frames[0].site
        return self._pc | bool(site and site.thumb)

    @cached_property
    def _instruction(self) -> Instruction | None:
        return self._process.instruction_at(self._pointer) if self._code else None

    def _value(self, value: Expression | None) -> int | None:
        return evaluated(value, self._arch, self._registers, self._process.word)

    @cached_property
    def _accesses(self) -> list[_Access]:
        if not self._code:
            return []
        arch = self._arch
        return [
            _Access(address, access.writes, arch.sp in registers_in(access.address))
            for access in arch.isa.decoder(arch).accesses(arch, self._code, self._pointer)
            if (address := self._value(access.address)) is not None
        ]

    # Reads and writes

    def _bad_access(self) -> Cause | None:
        for access in self._accesses:
            if self._addresses.refuses(access.address, bool(access.writes)):
                return self._cause_of(access)
        for access in self._accesses:  # a wide one can begin in a good page and end in a bad one
            following = access.address + _WIDEST_ACCESS - 1 & -PAGE
            if following > access.address and self._addresses.refuses(following, False):
                return self._cause_of(access._replace(address=following))
        return None

    def _bus_error(self) -> Cause | None:
        """A core lacks a page that lies beyond the end of its file, or has zeros for it."""
        for access in self._accesses:
            if not access.is_by_sp and not any(self._process.read(access.address & -PAGE, PAGE)):
                return self._cause_of(access)
            if access.address % 4 and self._moves_words():
                return self._cause_of(access, "misaligned")
        return None

    def _moves_words(self) -> bool:
        found = self._instruction or Instruction(0)
        loads = any(loaded_from(write.value) for write in found.writes)
        return loads or any(store.size >= 4 for store in found.stores)

    def _unexplained(self) -> Cause:
        if self._is_trap():  # a privileged instruction, such as the `hlt` that musl crashes with
            return self._illegal()
        for access in self._accesses:
            if _is_not_canonical(access.address):  # in a small core that lists too few mappings
                return self._cause_of(access)
            if access.address % 16:  # as SSE's aligned moves refuse
                return self._cause_of(access, "misaligned")
        return Cause(CauseKind.BAD_ADDRESS)

    def _cause_of(self, access: _Access, flaw: str | None = None) -> Cause:
        address = access.address
        if not flaw and self._is_beyond_stack(access):
            return Cause(CauseKind.STACK_OVERFLOW, f"{access}, beyond the end of the stack")
        if self._instruction and self._instruction.flow is Flow.RETURN:
            return Cause(
                CauseKind.SMASHED_STACK, f"a return with the stack pointer at {address:#x}"
            )
        if (pointer := self._descriptor_called()) is not None:
            return self._bad_call(pointer)
        if is_null(address, self._arch.address_mask) and not self._process.region_at(address):
            return Cause(CauseKind.NULL_POINTER, str(access))
        place = self._addresses.place_of(address)
        if not flaw and self._signal.name == "SIGBUS" and self._process.region_at(address):
            place += ", where the file has ended or cannot be read"
        return Cause(CauseKind.BAD_ADDRESS, ", ".join(filter(None, (str(access), flaw, place))))

    def _is_beyond_stack(self, access: _Access) -> bool:
        """Whether it is in the frame that was being built, or just below it."""
        if (
            not self._frames
            or (sp := self._frames[0].sp) is None
            or is_null(sp, self._arch.address_mask)
        ):
            return False
        callers = (each.sp for each in self._frames[1:2] if each.sp)
        end = next((each for each in callers if 0 < each - sp < _LARGEST_FRAME), sp + 1)
        start = sp - (_LARGEST_FRAME if access.is_by_sp else _BELOW_SP)
        return start <= access.address < end and self._addresses.has_stack_above(access.address)

    # Calls and returns

    def _is_astray(self) -> bool:
        """Whether the pc is not in code."""
        if not self._frames:
            return False
        site, is_fetch = self._frames[0].site, self._signal.name in ("SIGSEGV", "SIGBUS")
        if site and site.place:
            return False
        if (is_fetch and self._signal.address == self._pc) or (site and site.is_stray()):
            return not (site and site.module and site.lacks_file())
        return self._addresses.is_data(self._pc)

    def _astray(self) -> Cause:
        return self._bad_return(self._pc) if self._has_returned() else self._bad_call(self._pc)

    def _is_pc(self, value: int | None) -> bool:
        """A processor drops a pointer's lowest bits, and its tag or signature."""
        return value is not None and not (value ^ self._pc) & 0xFFFF_FFFC

    def _has_returned(self) -> bool:
        """A return leaves its target in the link register, or just below the stack pointer.

        After a call a stale word may lie there by chance, but then the caller is also found.
        """
        arch, (stopped, *callers) = self._arch, self._frames
        if arch.abi.link_register and self._is_pc(self._registers.get(arch.abi.link_register)):
            return True
        if not stopped.sp or not self._is_pc(self._process.word(stopped.sp - arch.word)):
            return False
        if not callers or callers[0].frame.method in (Method.SCAN, Method.FRAME_POINTER):
            return True
        # ARM's `pop {pc}` leaves the link register as the function's last call set it.
        return bool(arch.link and self._pc) and not self._was_called_by(callers[0])

    def _was_called_by(self, caller: Activation) -> bool:
        thumb = bool(caller.site and caller.site.thumb)
        size = self._arch.isa.alignment if thumb else 4
        call = self._process.instruction_at(caller.frame.address - size | thumb)
        return bool(call and call.flow is Flow.CALL and self._is_pc(self._value(call.target)))

    def _bad_transfer(self) -> Cause | None:
        """x86_64 does not jump to an address that is not canonical, and faults before it does."""
        jump = self._instruction
        if not jump or jump.flow not in (Flow.CALL, Flow.JUMP, Flow.RETURN):
            return None
        if (target := self._value(jump.target)) is None or target >> 47 == 0:
            return None
        if not self._addresses.refuses(target, False):
            return None
        return self._bad_return(target) if jump.flow is Flow.RETURN else self._bad_call(target)

    def _descriptor_called(self) -> int | None:
        """Where a function pointer is the address of a descriptor, a bad one faults as it is read.

        ld r10,0(r9); ld r11,16(r9); mtctr r10; ld r2,8(r9); bctrl
        """
        arch, load = self._arch, self._instruction
        if not (arch.abi.descriptor_register and load and load.writes):
            return None
        if not (address := loaded_from(load.writes[0].value)):
            return None
        wanted = address._replace(addend=arch.word)
        for pointer in range(self._pc, self._pc + 4 * _DESCRIPTOR_REACH, 4):
            following = self._process.instruction_at(pointer)
            if not following or following.flow is not Flow.NEXT:
                break
            for slot, value in following.writes:
                is_toc = arch.isa.registers[slot] == arch.abi.descriptor_register
                if is_toc and loaded_from(value) == wanted:
                    return self._value(address._replace(addend=0))
        return None

    def _bad_call(self, target: int) -> Cause:
        if not target:
            return Cause(CauseKind.BAD_CALL, "a call through a null pointer")
        place = "" if is_null(target, self._arch.address_mask) else self._addresses.place_of(target)
        return Cause(CauseKind.BAD_CALL, ", ".join(filter(None, (f"a call to {target:#x}", place))))

    def _bad_return(self, target: int) -> Cause:
        return Cause(CauseKind.SMASHED_STACK, f"a return to the overwritten address {target:#x}")

    # Instructions

    def _is_trap(self) -> bool:
        return bool(self._instruction and self._instruction.flow is Flow.STOP)

    def _is_planted_trap(self) -> bool:
        """Not the padding between functions, which the decoder also stops at."""
        return bool(self._is_trap() and self._instruction and not self._instruction.idle)

    def _is_unknown_instruction(self) -> bool:
        """One with no effect that our decoder knows of: an extension's, or a conditional trap."""
        if not self._code or self._process.follows_system_call(self._pc):
            return False
        found = self._instruction
        if not found or found != Instruction(found.size) or self._accesses:
            return not found
        following = self._process.instruction_at(self._pointer + found.size)  # after a comparison
        return not (following and (following.conditional or following.predicates))

    def _illegal(self) -> Cause:
        signing = self._arch.abi.signing
        if signing and re.match(signing, self._code):
            return Cause(CauseKind.SMASHED_STACK, "the return address has lost its signature")
        if self._is_planted_trap() or self._signal.name == "SIGTRAP":
            return Cause(
                CauseKind.ILLEGAL_INSTRUCTION, "a trap, such as __builtin_trap() compiles to"
            )
        message = f"the bytes at the pc are {self._code[:8].hex(' ')}"
        return Cause(CauseKind.ILLEGAL_INSTRUCTION, message if self._code else None)
