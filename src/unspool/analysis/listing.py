"""The instructions around an address, as text."""

from collections.abc import Callable
from typing import NamedTuple

from unspool.analysis.analysis import Analysis
from unspool.analysis.destinations import Destinations
from unspool.analysis.disassembler import disassemble
from unspool.arch import Arch
from unspool.arch.instruction import Flow, Instruction, direct
from unspool.arch.model import Call
from unspool.rule import Place


class Line(NamedTuple):
    address: int
    code: bytes
    text: str
    target: str | None  # the name of what it calls, or of where it jumps to in another function


def listing(
    analysis: Analysis, name_of: Callable[[Call], str | None], place: Place, before: int, after: int
) -> list[Line]:
    """Code cannot be read backward, so what comes before is taken from the analysis."""
    decoder, mask = analysis.decoder, analysis.binary.arch.code_mask
    found = analysis.find(place)
    own = list(found.instructions()) if found else []
    pointers = [pointer for pointer in own if pointer & mask < place.address][-before:]
    possible = analysis.modes.pointers_to(place)
    known = (pointer for pointer in own if pointer & mask == place.address and place.thumb is None)
    pointer = next(known, possible[0])
    for _ in range(after + 1):
        if not (instruction := decoder.at(pointer)):
            break
        pointers.append(pointer)
        pointer += instruction.size
        if own and pointer not in own:
            break
    destinations = Destinations(decoder, own)

    def target(at: int, flow: Flow) -> str | None:
        if not (to := destinations.of(at)):
            return None
        if flow is Flow.JUMP and to.target is not None:
            ends = (Place(end & mask, interrupted=True) for end in (at, to.target))
            if len(set(map(analysis.function_start, ends))) == 1:
                return None
        return name_of(to)

    return [
        Line(
            at & mask,
            decoder.code(at & mask, each.size),
            _text(analysis.binary.arch, decoder.code(at & mask), at, each),
            target(at, each.flow),
        )
        for at in pointers
        if (each := decoder.at(at))
    ]


def _text(arch: Arch, code: bytes, pointer: int, instruction: Instruction) -> str:
    is_gap = instruction.flow is Flow.STOP and instruction.idle  # zeros, which may disassemble
    text = None if is_gap else disassemble(arch, code, pointer)
    return text or _described(instruction, arch.code_mask)


def _described(instruction: Instruction, mask: int) -> str:
    """For the instructions that the disassembler must not see, or does not know."""
    if (target := direct(instruction.target)) is not None:
        return f"({instruction.flow.name.lower()} {target & mask:#x})"
    kinds = {
        "(system call)": instruction.system_call,
        "(trap)": instruction.flow is Flow.STOP,
        "(switch)": instruction.flow is Flow.JUMP,
        "(it)": instruction.predicates,
        "nop": instruction.idle,
    }
    return next((words for words, fits in kinds.items() if fits), "(not decoded)")
