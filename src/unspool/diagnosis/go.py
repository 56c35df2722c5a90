"""The text of a Go panic or fatal error. Go's functions keep their names when it is stripped."""

from collections.abc import Sequence
from itertools import pairwise

from unspool.diagnosis.process import Activation, Process
from unspool.sources.memory import PAGE
from unspool.stacks import Cause, CauseKind

_FATAL = "runtime.throw", "runtime.fatal"
_CAPTURED = 3  # words
_STRING, _SIGNED, _UNSIGNED, _KIND_MASK = 24, range(2, 7), range(7, 13), 31  # reflect's kinds


def go_panic(process: Process, frames: Sequence[Activation]) -> Cause | None:
    for at, (frame, caller) in enumerate(pairwise(frames)):
        own = range(frame.sp or 0, min(caller.sp or 0, (frame.sp or 0) + PAGE))
        if frame.frame.function == "runtime.gopanic":
            return Cause(CauseKind.PANIC, _value(process, own, frames[max(at - 1, 0) : at + 2]))
        if frame.frame.function in _FATAL:
            text = _argument(process, own)
            return Cause(
                CauseKind.STACK_OVERFLOW if text == "stack overflow" else CauseKind.PANIC, text
            )
    return None


def _value(process: Process, own: range, frames: Sequence[Activation]) -> str | None:
    """gopanic gives fatalpanic a pointer to the `_panic` in its own frame.

    The value is an interface among the first words of that. If it was an error or a Stringer, the
    runtime has replaced it with its text.
    """
    for pointer in dict.fromkeys(process.words_of(frames)):
        if pointer in own:
            for kind, data in pairwise(process.words(pointer, 3)):
                if text := _printed(process, kind, data):
                    return text
    return None


def _printed(process: Process, type_at: int, data: int) -> str | None:
    """A type begins with its size, another word, a hash, three bytes, and its kind."""
    word = process.arch.word
    if not process.image_at(type_at):
        return None
    size, described = process.constant(type_at), process.constant(type_at + word + 8)
    if not size or described is None:
        return None
    kind = described.to_bytes(word, process.arch.order)[-1] & _KIND_MASK
    if kind == _STRING and size == 2 * word and len(string := process.words(data, 2)) == 2:
        start, length = string
        return process.text(start, length)
    if kind in (*_SIGNED, *_UNSIGNED) and size <= 8:
        number = process.number(data, size, signed=kind in _SIGNED)
        return None if number is None else str(number)
    return None


def _argument(process: Process, own: range) -> str | None:
    """The function prints it in a closure: a pointer to code, and then what that has captured."""
    words = process.arch.words(process.held(own.start, len(own)))
    for at, code in enumerate(words):
        image = process.image_at(code)
        function = image and image.binary.go.at(code - image.bias)
        if function and function.name.removesuffix(".func1") in _FATAL:
            for start, length in pairwise(words[at + 1 : at + 1 + _CAPTURED]):
                if 0 < length < PAGE and (text := process.text(start, length)):
                    return text
    return None
