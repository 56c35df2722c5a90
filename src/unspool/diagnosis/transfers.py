"""A call or a return to what is not code."""

from unspool.arch.instruction import Flow, loaded_from
from unspool.diagnosis.addresses import is_null
from unspool.diagnosis.process import Activation
from unspool.diagnosis.stopped import Stopped
from unspool.frames import Method
from unspool.stacks import Cause, CauseKind, Signal

_DESCRIPTOR_REACH = 12  # instructions from the load of a descriptor to its call


def gone_astray(stopped: Stopped, signal: Signal) -> Cause | None:
    """If the pc is not in code."""
    site, pc, addresses = stopped.frames[0].site, stopped.pc, stopped.addresses
    if site and (site.place or site.lacks_file()):
        return None
    was_not_fetched = signal.name in ("SIGSEGV", "SIGBUS") and signal.address == pc
    is_unmapped = site and site.is_stray() and not addresses.is_executable(pc)
    if not (was_not_fetched or is_unmapped or addresses.is_data(pc)):
        return None
    return _bad_return(pc) if _has_returned(stopped) else _bad_call(stopped, pc)


def _is_pc(stopped: Stopped, value: int | None) -> bool:
    """A processor drops a pointer's lowest bits, and its tag or signature."""
    return value is not None and not (value ^ stopped.pc) & 0xFFFF_FFFC


def _has_returned(stopped: Stopped) -> bool:
    """A return leaves its target in the link register, or just below the stack pointer.

    After a call a stale word may lie there by chance, but then the caller is also found.
    """
    arch, (innermost, *callers) = stopped.arch, stopped.frames
    if arch.abi.link_register and _is_pc(stopped, stopped.registers.get(arch.abi.link_register)):
        return True
    if not innermost.sp or not _is_pc(stopped, stopped.process.word(innermost.sp - arch.word)):
        return False
    if not callers or callers[0].frame.method in (Method.SCAN, Method.FRAME_POINTER):
        return True
    # ARM's `pop {pc}` leaves the link register as the function's last call set it.
    return bool(arch.link and stopped.pc) and not _was_called_by(stopped, callers[0])


def _was_called_by(stopped: Stopped, caller: Activation) -> bool:
    thumb = bool(caller.site and caller.site.thumb)
    size = stopped.arch.isa.alignment if thumb else 4
    for back in (size, 2 * size) if stopped.arch.isa.delay_slots else (size,):
        call = stopped.process.instruction_at(caller.frame.address - back | thumb)
        if call and call.flow is Flow.CALL and _is_pc(stopped, stopped.value(call.target)):
            return True
    return False


def refused_jump(stopped: Stopped) -> Cause | None:
    """x86_64 does not jump to an address that is not canonical, and faults before it does."""
    if not stopped.instruction or not stopped.flows(Flow.CALL, Flow.JUMP, Flow.RETURN):
        return None
    target = stopped.value(stopped.instruction.target)
    if not target or not target >> 47 or not stopped.addresses.refuses(target, False):
        return None
    return _bad_return(target) if stopped.flows(Flow.RETURN) else _bad_call(stopped, target)


def bad_descriptor(stopped: Stopped) -> Cause | None:
    """Where a function pointer is the address of a descriptor, a bad one faults as it is read.

    ld r10,0(r9); ld r11,16(r9); mtctr r10; ld r2,8(r9); bctrl
    """
    arch, load = stopped.arch, stopped.instruction
    if not (arch.abi.descriptor_register and load and load.writes):
        return None
    address = loaded_from(load.writes[0].value)
    if not address or address.addend not in range(0, 3 * arch.word, arch.word):
        return None
    toc = arch.slots[arch.abi.descriptor_register], address._replace(addend=arch.word)
    for pointer in range(stopped.pc, stopped.pc + 4 * _DESCRIPTOR_REACH, 4):
        following = stopped.process.instruction_at(pointer)
        if not following or following.flow is not Flow.NEXT:
            break
        if any((write.slot, loaded_from(write.value)) == toc for write in following.writes):
            return _bad_call(stopped, stopped.value(address._replace(addend=0)) or 0)
        if any(write.slot == address.slot for write in following.writes):
            break  # the fault is in the load of the pointer itself
    return None


def _bad_call(stopped: Stopped, target: int) -> Cause:
    if not target:
        return Cause(CauseKind.BAD_CALL, "a call through a null pointer")
    place = "" if is_null(target, stopped.arch.address_mask) else stopped.addresses.place_of(target)
    return Cause(CauseKind.BAD_CALL, ", ".join(filter(None, (f"a call to {target:#x}", place))))


def _bad_return(target: int) -> Cause:
    return Cause(CauseKind.SMASHED_STACK, f"a return to the overwritten address {target:#x}")
