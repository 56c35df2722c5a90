"""The text of a Rust panic, with or without symbols.

The function that calls the panic hook is still running when the program aborts. Its frame has the
hook's argument, in which lie side by side, in an order that the compiler picks:

    payload: &dyn Any      a pointer to a `String` or a `&str`, and one to its vtable
    location: &Location    the file's name, the line and the column
"""

from collections.abc import Sequence
from itertools import pairwise

from unspool.diagnosis.process import Activation, Process
from unspool.sources.memory import PAGE
from unspool.stacks import Cause, CauseKind

_DEPTH = 16  # frames
_REACH = 4  # words from the location to the payload
_MOST_LINES = 1 << 20


def rust_panic(process: Process, frames: Sequence[Activation]) -> Cause | None:
    word = process.arch.word
    for frame, caller in pairwise(frames[:_DEPTH]):
        if not (frame.sp and caller.sp and frame.site and frame.site.binary):
            continue
        if not (image := process.image_at(frame.frame.address)):
            continue
        words = process.arch.words(process.held(frame.sp, min(caller.sp - frame.sp, PAGE)))
        for at, (data, vtable) in enumerate(pairwise(words)):
            if not frame.sp <= data < frame.sp + 4 * PAGE or not image.holds(vtable):
                continue
            size, alignment = (process.constant(vtable + n * word) for n in (1, 2))
            if alignment != word or size not in (2 * word, 3 * word):
                continue
            near = words[max(at - _REACH, 0) : at + _REACH]
            location = next(filter(None, (_location(process, each) for each in near)), None)
            if location and (text := _string(process, data, size // word)):
                return Cause(CauseKind.PANIC, f"{text} (at {location})")
    return None


def _string(process: Process, address: int, size: int) -> str | None:
    """The length comes last. A String's capacity, before or after its pointer, is no address."""
    *others, length = process.words(address, size) or (0,)
    return process.text(max(others), length) if others else None


def _location(process: Process, address: int) -> str | None:
    arch = process.arch
    name, length, *rest = (
        process.constant(address + at) or 0 for at in range(0, 2 * arch.word + 8, arch.word)
    )
    if not 3 < length < PAGE or not (file := process.text(name, length)):
        return None
    numbers = b"".join(each.to_bytes(arch.word, arch.order) for each in rest)
    line, column = (int.from_bytes(numbers[at : at + 4], arch.order) for at in (0, 4))
    file = file.rstrip("\0")
    return f"{file}:{line}:{column}" if file.endswith(".rs") and 0 < line < _MOST_LINES else None
