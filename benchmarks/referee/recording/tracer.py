"""Single-steps a guest from main on and keeps its shadow stack."""

from collections.abc import Iterator

from ..elf import PF_R, PF_X
from ..errors import RefereeError
from ..symbols import symbols_of
from . import mips
from .gdbstub import SIGTRAP
from .guest import Guest
from .instruction import Instruction
from .isa import decode, reservation_exits
from .shadow import Activation, Kind, ShadowStack

_STEP_LIMIT = 600_000
_CPSR_THUMB = 0x20
_CAUSE_BRANCH_DELAY = 1 << 31


class Tracer:
    def __init__(self, guest: Guest, enough: int | None = None) -> None:
        self._guest, self._arch, self._enough = guest, guest.arch, enough
        names = self._arch.registers
        self._pc, self._sp = names.index("pc"), names.index(self._arch.sp)
        self._link = names.index(self._arch.link) if self._arch.link else None
        self._address_mask = self._arch.code_mask
        self._entries = set(guest.functions.values())
        self._decoded: dict[int, Instruction] = {}
        self._symbols = {path: symbols_of(elf.data) for path, (elf, _) in guest.modules.items()}
        self._owners: dict[int, int | None] = {}
        self.step = 0
        self.restarting = False  # the pc is at a MIPS branch that has run, but its slot has not
        self.registers = guest.stub.registers()
        self.shadow = ShadowStack(self._just_entered(Kind.CALL))

    @property
    def _here(self) -> int:
        """The pc as an address. The register's bit 0 is set in MIPS16 code."""
        return self.registers[self._pc] & self._address_mask

    def run(self) -> Iterator[int]:
        """Yields the pc before each instruction, until main returns, an exit, or enough steps."""
        while not self.shadow.finished and (self._enough is None or self.step < self._enough):
            pc = self._here
            yield pc
            self.step += 1
            if self.step > _STEP_LIMIT:
                raise RefereeError(f"the program still runs after {_STEP_LIMIT} instructions")
            instruction = self._instruction(pc)
            if instruction.slot:
                yield from self._branch(pc, instruction)
                continue
            stop = self._execute(pc, instruction)
            if stop is None:
                return
            self.registers = self._guest.stub.registers()
            if stop != SIGTRAP:
                self._deliver(stop)
            else:
                self._follow(pc, instruction)

    def _instruction(self, pc: int) -> Instruction:
        if pc not in self._decoded:
            arch = self._arch
            thumb = arch.family == "arm" and bool(self.registers[-1] & _CPSR_THUMB)
            mips16 = arch.family == "mips" and bool(self.registers[self._pc] & 1)
            instruction = decode(arch, self._guest.read(pc, 16), thumb or mips16)
            if instruction.links and instruction.indirect and not mips16:
                enters_binder = mips.enters_binder(arch, self._guest.read(pc - 8, 12))
                instruction = instruction._replace(enters_binder=enters_binder)
            self._decoded[pc] = instruction
        return self._decoded[pc]

    def _branch(self, pc: int, instruction: Instruction) -> Iterator[int]:
        """Runs a MIPS branch and its delay slot, and yields the pc between the two.

        qemu steps most pairs as one. It does stop at a breakpoint in a slot, even an annulled one.
        """
        stub, slot = self._guest.stub, pc + instruction.slot
        if instruction.likely and not self._is_taken(pc):
            self._settle(stub.run_to({pc + instruction.size}), pc)
        else:
            self._settle(stub.run_to({slot}), pc)
            yield slot
            if instruction.links:
                yield from self._as_hardware_reports(instruction)
            self.step += 1  # or the slot would share its number with the branch's target
            self._settle(stub.step(), pc)
        self._follow(pc, instruction)

    def _is_taken(self, pc: int) -> bool:
        fcsr = self._guest.stub.register(mips.FCSR)
        return mips.likely_is_taken(self._arch, self._guest.read(pc, 4), self.registers, fcsr)

    def _settle(self, stop: int | None, branch: int) -> None:
        if stop != SIGTRAP:
            raise RefereeError(f"the program was interrupted in the branch at {branch:#x}")
        self.registers = self._guest.stub.registers()

    def _as_hardware_reports(self, branch: Instruction) -> Iterator[int]:
        """The same moment in a slot, but with the pc at the branch, which is to run again."""
        in_slot, registers = self.registers, list(self.registers)
        registers[self._pc] -= branch.slot
        registers[self._arch.registers.index("cause")] |= _CAUSE_BRANCH_DELAY
        self.registers, self.restarting = tuple(registers), True
        yield self._here
        self.registers, self.restarting = in_slot, False

    def _execute(self, pc: int, instruction: Instruction) -> int | None:
        stub = self._guest.stub
        if instruction.system_call:  # qemu's step would run the next instruction as well
            signal = self.shadow.signal
            return stub.run_to({pc + instruction.size} | ({signal.resume} if signal else set()))
        if instruction.reserves:  # every stop would cancel the reservation
            return stub.run_to(reservation_exits(self._arch, pc, self._guest.read(pc, 64)))
        return stub.step()

    def _just_entered(self, kind: Kind) -> Activation:
        """The activation whose first instruction is about to run."""
        pc, sp = self._here, self.registers[self._sp]
        if self._link is None:
            return Activation(kind, self._guest.word(sp), sp + self._arch.word, self.step, pc)
        return Activation(kind, self.registers[self._link] & self._address_mask, sp, self.step, pc)

    def _follow(self, was: int, instruction: Instruction) -> None:
        pc, sp = self._here, self.registers[self._sp]
        after = was + instruction.size
        if self._link is None:
            linked = instruction.pushes_return
        elif self._arch.family == "mips":
            linked = instruction.links and not instruction.enters_binder
        else:
            linked = self.registers[self._link] & self._address_mask == after
        if linked and not instruction.reads_pc:
            callee = self._just_entered(Kind.CALL)
            # A call to the next instruction only reads the pc, unless a function starts there.
            if pc != callee.resume or pc in self._entries:
                self.shadow.push(callee)
        elif self._arch.family == "riscv" and self.registers[5] == after != pc:
            self.shadow.push(Activation(Kind.MILLICODE, after, sp, self.step, pc))
        else:
            jumped = instruction.indirect and pc != after
            top = self.shadow.top
            self.shadow.moved(self.step, pc, sp, jumped, self._link is not None)
            frameless = sp == top.sp - (self._arch.word if self._link is None else 0)
            if frameless and not self.shadow.finished and self.shadow.top is top:
                self._note_hop(was, pc, instruction.jumped(was, pc))

    def _owner(self, address: int) -> int | None:
        """The run-time start of the named function that address belongs to."""
        if address not in self._owners:
            start = None
            if path := self._guest.path_at(address):
                bias = self._guest.modules[path][1]
                if (owner := self._symbols[path].owner(address - bias)) is not None:
                    start = bias + owner
            self._owners[address] = start
        return self._owners[address]

    def _note_hop(self, was: int, pc: int, jumped: bool) -> None:
        """Keeps what may be a tail call. Without symbols, that is any jump."""
        source, target = self._owner(was), self._owner(pc)
        if source is not None and source == target:
            return
        if jumped or target == pc:  # assembly can run on into the next function
            self.shadow.hopped(was, pc, once=source is None or target is None)

    def _deliver(self, signal: int) -> None:
        pc, sp = self._here, self.registers[self._sp]
        self.shadow.push(Activation(Kind.INTERRUPTED, pc, sp, self.step, pc))
        handler = self._guest.functions.get("on_signal")
        if handler is None or self._guest.stub.run_to({handler}, signal) != SIGTRAP:
            raise RefereeError(f"signal {signal} at {pc:#x} did not reach on_signal")
        self.registers = self._guest.stub.registers()
        self.shadow.push(self._just_entered(Kind.TRAMPOLINE))
        self._guest.cover(self.shadow.top.resume, PF_R | PF_X)
