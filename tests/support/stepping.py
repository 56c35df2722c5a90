"""A sample at every instruction of a program that the referee cannot follow.

Its shadow stack starts at main and knows one stack. Here the truth is in the program's source: each
test says which chains of the program's own functions can be.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks import referee
from benchmarks.referee.elf import PF_X
from benchmarks.referee.inputs.levels import degrade
from benchmarks.referee.recording import toolchain
from benchmarks.referee.recording.affinity import on_one_core
from benchmarks.referee.recording.guest import Guest, launch
from benchmarks.referee.recording.isa import decode, reservation_exits
from benchmarks.referee.recording.recipes import Recipe
from benchmarks.referee.symbols import symbols_of

from .perfdata import Event, PerfData
from .tools import require_row

PROGRAMS = Path(__file__).resolve().parents[1] / "programs"
_COPY, _MOST_STEPS, _CPSR_THUMB = 16384, 100_000, 0x20


class Walked(NamedTuple):
    functions: list[str | None]  # of the real frames, innermost first, by the symbols as built
    addresses: list[int]
    methods: list[str]
    end: str

    def among(self, names: set[str]) -> list[str]:
        return [name for name in self.functions if name in names]

    def is_true(self, *chains: list[str]) -> bool:
        """Whether its own functions are a run of one of the chains: to the end, if it is whole."""
        own = self.among({name for chain in chains for name in chain})
        length = None if self.end == "outermost" else len(own)
        return not own or any(own == each[n:][:length] for each in chains for n in range(len(each)))


class Stepped:
    """Each stretch names two functions: it runs from the next call of one to that of the other."""

    def __init__(
        self,
        recipe: Recipe,
        row: str,
        folder: Path,
        *stretches: tuple[str, str],
        start: str = "main",
    ) -> None:
        require_row(row, cxx=recipe.cxx)
        self._sysroot = folder.resolve() / "sysroot"
        self._recording = PerfData(row, Event(stack_size=_COPY))
        program = toolchain.build(recipe, row, self._sysroot)
        arch = referee.ARCHES[row]
        with on_one_core(), launch(arch, self._sysroot, program, start=start) as guest:
            self._guest = guest
            self._recording.comm(recipe.name, execs=True)
            for low, high, flags, path, offset in guest.mappings:
                if path:
                    self._recording.mmap(path, low, high - low, offset, bool(flags & PF_X))
            for first, last in stretches:
                guest.stub.run_to(_entries(guest, first))
                for registers in _steps(guest, _entries(guest, last)):
                    stack = guest.read(registers[arch.sp], _COPY)
                    self._recording.sample(registers["pc"], stack, registers)
        self._symbols = {path: symbols_of(elf.data) for path, (elf, _) in guest.modules.items()}

    def _function(self, address: int) -> str | None:
        if not (path := self._guest.path_at(address)):
            return None
        function = self._symbols[path].at(address - self._guest.modules[path][1])
        return function and re.sub(r"\..*", "", function.name.lstrip("."))

    def unwind(self, level: str, *arguments: str) -> list[Walked]:
        for path, (elf, _) in self._guest.modules.items():
            (self._sysroot / path[1:]).write_bytes(degrade(elf.data, level).data)
        walked = []
        for stack in self._recording.unwind("--sysroot", self._sysroot, "--no-inline", *arguments):
            frames = [frame for frame in stack["frames"] if frame["kind"] != "tail-call"]
            addresses = [int(frame["address"], 16) for frame in frames]
            # A planted return address follows no call: it is the start of its function.
            exact = [n == 0 or frame["function_offset"] == 0 for n, frame in enumerate(frames)]
            names = [self._function(at - (not e)) for at, e in zip(addresses, exact, strict=True)]
            walked.append(Walked(names, addresses, [f["method"] for f in frames], stack["end"]))
        return walked


def _entries(guest: Guest, function: str) -> set[int]:
    """On ELFv2, a call within one file may skip a function's first two instructions."""
    start = guest.functions[function]
    return {start, start + 8} if guest.arch.name == "ppc64le" else {start}


def _steps(guest: Guest, last: set[int]) -> Iterator[dict[str, int]]:
    arch, stub = guest.arch, guest.stub
    for _ in range(_MOST_STEPS):
        registers = dict(zip(arch.registers, stub.registers(), strict=True))
        if (pc := registers["pc"] & arch.code_mask) in last:
            return
        yield registers
        code = guest.read(pc, 64)
        compressed = pc != registers["pc"] or registers.get("cpsr", 0) & _CPSR_THUMB
        instruction = decode(arch, code, bool(compressed))
        if instruction.reserves:
            stub.run_to(reservation_exits(arch, pc, code))
            continue
        if instruction.slot and not instruction.likely:  # qemu would step the two as one
            stub.run_to({pc + instruction.slot})
            yield dict(zip(arch.registers, stub.registers(), strict=True))
        stub.step()
    raise AssertionError(f"the program still runs after {_MOST_STEPS} instructions")
