"""What a thread did that the processor refused: a bad access, transfer or instruction."""

import re

from unspool.arch.instruction import Flow, Instruction
from unspool.diagnosis.addresses import is_null
from unspool.diagnosis.stopped import Access, Stopped
from unspool.diagnosis.transfers import bad_descriptor, gone_astray, refused_jump
from unspool.sources.memory import PAGE
from unspool.stacks import Cause, CauseKind, Signal

SOME_FAULT = 0x7F  # in the place of an si_code that is not known
_BUS_ADRALN, _TRAP_BRKPT, _SI_KERNEL = 1, 1, 0x80  # values of si_code
_WIDEST_ACCESS = 64
_BELOW_SP = 1 << 16  # how far down a function may touch its stack before it moves the pointer
_LARGEST_FRAME = 1 << 30
_ARITHMETIC = {  # by si_code
    1: "integer division by zero, or one that overflows",
    2: "integer overflow",
    3: "floating-point division by zero",
    4: "floating-point overflow",
    5: "floating-point underflow",
    6: "an inexact floating-point result",
    7: "an invalid floating-point operation",
}


def reported_fault(stopped: Stopped, signal: Signal, code: int) -> Cause:
    """The kernel has said that this was a fault, with this si_code."""
    name, address = signal.name, signal.address
    if name == "SIGFPE":
        return Cause(CauseKind.ARITHMETIC, _ARITHMETIC.get(code))
    if cause := gone_astray(stopped, signal):
        return cause
    if name == "SIGTRAP" and code not in (_TRAP_BRKPT, _SI_KERNEL, SOME_FAULT):  # a single step
        return Cause(CauseKind.SIGNAL)
    if name in ("SIGILL", "SIGTRAP"):
        return _illegal(stopped, signal)
    if address is None or code == _SI_KERNEL:  # x86 tells no address that is not canonical
        return refused_jump(stopped) or _refused(stopped, signal) or _unexplained(stopped, signal)
    accesses = stopped.accesses
    if not address and len(accesses) == 1 and _is_not_canonical(accesses[0].address):
        address = accesses[0].address  # for such an address, qemu-user gives a handler 0
    near = (each for each in accesses if 0 <= address - each.address < _WIDEST_ACCESS)
    access = next(near, Access(address))._replace(address=address)
    return _cause_of(
        stopped, signal, access, is_misaligned=name == "SIGBUS" and code == _BUS_ADRALN
    )


def evident_fault(stopped: Stopped, signal: Signal) -> Cause | None:
    """Nothing has said that this was a fault, so the instruction and its registers must."""
    name = signal.name
    if cause := gone_astray(stopped, signal):
        return cause
    if name == "SIGFPE":
        return Cause(CauseKind.ARITHMETIC, _ARITHMETIC[1]) if _divides(stopped) else None
    if name in ("SIGILL", "SIGTRAP"):
        is_illegal = stopped.flows(Flow.STOP) or _is_unknown_instruction(stopped)
        return _illegal(stopped, signal) if is_illegal else None
    if name == "SIGABRT" and stopped.process.follows_system_call(stopped.pc):
        return None  # which spares each abort the decoder
    if cause := refused_jump(stopped) or _refused(stopped, signal):
        return cause
    if name == "SIGBUS":
        return _bus_error(stopped, signal)
    return _illegal(stopped, signal) if _is_planted_trap(stopped) else None


def _divides(stopped: Stopped) -> bool:
    division = stopped.arch.isa.division
    return bool(division and re.match(division, stopped.code))


def _is_not_canonical(address: int) -> bool:
    """As x86_64 has it: bit 47 and those above it are not all the same."""
    return 0 < address >> 47 < 0x1FFFF


def _refused(stopped: Stopped, signal: Signal) -> Cause | None:
    """A wide access can begin in a good page and end in a bad one."""
    for access in stopped.accesses:
        last_page = access.address + access.size - 1 & -PAGE
        for address in access.address, max(last_page, access.address):
            if stopped.addresses.refuses(address, bool(access.writes)):
                return _cause_of(stopped, signal, access._replace(address=address))
    return None


def _bus_error(stopped: Stopped, signal: Signal) -> Cause | None:
    """A core lacks a page that lies beyond the end of its file."""
    for access in stopped.accesses:
        if not stopped.process.read(access.address, 1):
            return _cause_of(stopped, signal, access)
        if _is_misaligned(stopped, access):
            return _cause_of(stopped, signal, access, is_misaligned=True)
    return None


def _is_misaligned(stopped: Stopped, access: Access) -> bool:
    """Unless the instruction set asks for more, a run of words need only be aligned as one is."""
    if stopped.arch.isa.natural_alignment and access.size in (2, 8):
        return bool(access.address % access.size)
    return access.size >= 4 and bool(access.address % 4)


def _unexplained(stopped: Stopped, signal: Signal) -> Cause:
    if stopped.flows(Flow.STOP):  # a privileged instruction, such as the `hlt` of musl's a_crash
        return _illegal(stopped, signal)
    for access in stopped.accesses:
        if _is_not_canonical(access.address):  # in a small core that lists too few mappings
            return _cause_of(stopped, signal, access)
        if access.size >= 16 and access.address % 16:  # as SSE's aligned moves refuse
            return _cause_of(stopped, signal, access, is_misaligned=True)
        # MIPS's kernel tells no address for this.
        is_strict = signal.name == "SIGBUS" and stopped.arch.isa.natural_alignment
        if is_strict and _is_misaligned(stopped, access):
            return _cause_of(stopped, signal, access, is_misaligned=True)
    return Cause(CauseKind.BAD_ADDRESS)


def _cause_of(
    stopped: Stopped, signal: Signal, access: Access, is_misaligned: bool = False
) -> Cause:
    address = access.address
    if not is_misaligned and _is_beyond_stack(stopped, access):
        return Cause(CauseKind.STACK_OVERFLOW, f"{access}, beyond the end of the stack")
    if stopped.flows(Flow.RETURN):
        return Cause(CauseKind.SMASHED_STACK, f"a return with the stack pointer at {address:#x}")
    if cause := bad_descriptor(stopped):
        return cause
    region = stopped.process.region_at(address)
    if not region and is_null(address, stopped.arch.address_mask):
        return Cause(CauseKind.NULL_POINTER, str(access))
    parts = [str(access), "misaligned" * is_misaligned, stopped.addresses.place_of(address)]
    if region and signal.name == "SIGBUS" and not is_misaligned:
        parts.append("where the file has ended or cannot be read")
    return Cause(CauseKind.BAD_ADDRESS, ", ".join(filter(None, parts)))


def _is_beyond_stack(stopped: Stopped, access: Access) -> bool:
    """Whether it is in the frame that was being built, or just below it."""
    if not (sp := stopped.frames[0].sp) or is_null(sp, stopped.arch.address_mask):
        return False
    callers = (each.sp for each in stopped.frames[1:2] if each.sp)
    end = next((each for each in callers if 0 < each - sp < _LARGEST_FRAME), sp + 1)
    start = sp - (_LARGEST_FRAME if access.is_of_frame else _BELOW_SP)
    return start <= access.address < end and stopped.addresses.has_stack_above(access.address)


def _is_planted_trap(stopped: Stopped) -> bool:
    """Not the padding between functions, which the decoder also stops at."""
    return bool(stopped.flows(Flow.STOP) and stopped.instruction and not stopped.instruction.idle)


def _is_unknown_instruction(stopped: Stopped) -> bool:
    """One with no effect that our decoder knows of: an extension's, or a conditional trap."""
    if not stopped.code or stopped.process.follows_system_call(stopped.pc):
        return False
    found = stopped.instruction
    if not found or found != Instruction(found.size) or stopped.accesses:
        return not found
    following = stopped.process.instruction_at(stopped.pointer + found.size)
    is_comparison = following and (following.conditional or following.predicates)
    return not is_comparison


def _illegal(stopped: Stopped, signal: Signal) -> Cause:
    signing, code = stopped.arch.abi.signing, stopped.code
    if signing and re.match(signing, code):
        return Cause(CauseKind.SMASHED_STACK, "the return address has lost its signature")
    if _divides(stopped) and stopped.instruction and not stopped.instruction.writes:
        # A trap that checks a divisor. Linux makes a SIGFPE of it, but qemu-user 7.2 does not.
        return Cause(CauseKind.ARITHMETIC, _ARITHMETIC[1])
    if _is_planted_trap(stopped) or signal.name == "SIGTRAP":
        return Cause(CauseKind.ILLEGAL_INSTRUCTION, "a trap, such as __builtin_trap() compiles to")
    message = f"the bytes at the pc are {code[:8].hex(' ')}"
    return Cause(CauseKind.ILLEGAL_INSTRUCTION, message if code else None)
