"""Single-steps a guest from main on and keeps its shadow stack."""

from collections.abc import Iterator

from ..elf import PF_R, PF_X
from ..errors import RefereeError
from ..symbols import symbols_of
from .gdbstub import SIGTRAP
from .guest import Guest
from .isa import Instruction, decode, reservation_exits
from .shadow import Activation, Kind, ShadowStack

_STEP_LIMIT = 600_000
_CPSR_THUMB = 0x20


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
        self.registers = guest.stub.registers()
        self.shadow = ShadowStack(self._just_entered(Kind.CALL))

    def run(self) -> Iterator[int]:
        """Yields the pc before each instruction, until main returns, an exit, or enough steps."""
        while not self.shadow.finished and self.step != self._enough:
            pc = self.registers[self._pc]
            yield pc
            self.step += 1
            if self.step > _STEP_LIMIT:
                raise RefereeError(f"the program still runs after {_STEP_LIMIT} instructions")
            instruction = self._instruction(pc)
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
            thumb = self._arch.family == "arm" and bool(self.registers[-1] & _CPSR_THUMB)
            self._decoded[pc] = decode(self._arch, self._guest.read(pc, 16), thumb)
        return self._decoded[pc]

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
        pc, sp = self.registers[self._pc], self.registers[self._sp]
        if self._link is None:
            return Activation(kind, self._guest.word(sp), sp + self._arch.word, self.step, pc)
        return Activation(kind, self.registers[self._link] & self._address_mask, sp, self.step, pc)

    def _follow(self, was: int, instruction: Instruction) -> None:
        pc, sp = self.registers[self._pc], self.registers[self._sp]
        after = was + instruction.size
        if self._link is None:
            linked = instruction.pushes_return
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
        pc, sp = self.registers[self._pc], self.registers[self._sp]
        self.shadow.push(Activation(Kind.INTERRUPTED, pc, sp, self.step, pc))
        handler = self._guest.functions.get("on_signal")
        if handler is None or self._guest.stub.run_to({handler}, signal) != SIGTRAP:
            raise RefereeError(f"signal {signal} at {pc:#x} did not reach on_signal")
        self.registers = self._guest.stub.registers()
        self.shadow.push(self._just_entered(Kind.TRAMPOLINE))
        self._guest.cover(self.shadow.top.resume, PF_R | PF_X)
