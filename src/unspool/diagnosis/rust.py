"""The text of a Rust panic, with or without symbols.

The function that calls the panic hook is still running when the program aborts. Its frame has the
hook's argument, in which lie side by side, in an order that the compiler picks:

    payload: &dyn Any      a pointer to a `String` or a `&str`, and one to its vtable
    location: &Location    the file's name, the line and the column

Link-time optimisation can inline the hook and dissolve its argument. What is left is in the frames
of its callers, which have handed the location and the text inward.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise

from unspool.diagnosis.process import Activation, Process
from unspool.memo import Memo
from unspool.sources.memory import PAGE
from unspool.stacks import Cause, CauseKind

_DEPTH = 16  # frames
_REACH = 3  # words between two members of one of these structs
_MOST_LINES = _LONGEST = 1 << 20
_SHORTEST_LITERAL = 4


def rust_panic(process: Process, frames: Sequence[Activation]) -> Cause | None:
    frames_held = _Frames(process, frames[:_DEPTH])
    searches = frames_held.by_argument, frames_held.by_formatted, frames_held.by_literal
    message = next((message for search in searches for message in search()), None)
    return Cause(CauseKind.PANIC, message) if message else None


class _Frames:
    """Each search gives the messages that it finds, innermost first."""

    def __init__(self, process: Process, frames: Sequence[Activation]) -> None:
        self._process, self._word = process, process.arch.word
        self._frames = [
            process.arch.words(process.held(frame.sp, min(caller.sp - frame.sp, PAGE)))
            for frame, caller in pairwise(frames)
            if frame.sp and caller.sp
        ]
        self._stack = range(frames[0].sp or 0, frames[-1].sp or 0) if frames else range(0)
        self._locations = Memo[int, str | None](partial(_location, process))

    def _location_among(self, words: Sequence[int]) -> str | None:
        return next(filter(None, map(self._locations.__getitem__, words)), None)

    def by_argument(self) -> Iterator[str]:
        """A vtable begins with the destructor, the size and the alignment."""
        process, word = self._process, self._word
        for words in self._frames:
            for at, (data, vtable) in enumerate(pairwise(words)):
                if data not in self._stack or not process.image_at(vtable):
                    continue
                size, alignment = (process.constant(vtable + n * word) or 0 for n in (1, 2))
                if alignment != word or size not in (2 * word, 3 * word):
                    continue
                location = self._location_among(words[max(at - _REACH, 0) : at + 2 + _REACH])
                # The length comes last. A String's capacity, wherever it lies, is no address.
                *others, length = process.words(data, size // word) or (0,)
                if location and others and (text := process.text(max(others), length)):
                    yield f"{text} (at {location})"

    def by_formatted(self) -> Iterator[str]:
        """The String lies beside a pointer to its format, and that beside the location."""
        for words in self._frames:
            for at in range(len(words) - 2):
                capacity, start = sorted(words[at : at + 2])
                if not 0 < (length := words[at + 2]) <= capacity < _LONGEST:
                    continue
                for source in (*words[max(at - 1, 0) : at], *words[at + 3 : at + 4]):
                    location = source in self._stack and self._location_beside(source)
                    if location and (text := self._text(start, length)):
                        yield f"{text} (at {location})"

    def _location_beside(self, pointer: int) -> str | None:
        """Beside what it points at, or beside a copy of itself."""
        near = list(self._process.words(pointer, _REACH))
        for words in self._frames:
            for at in (at for at, word in enumerate(words) if word == pointer):
                near += words[max(at - 1, 0) : at + 2]
        return self._location_among(near)

    def by_literal(self) -> Iterator[str]:
        """It is in the file. Unlike stale words, it and the location are in several frames."""
        counts = Counter(word for words in self._frames for word in dict.fromkeys(words))
        for pointer in (word for word, count in counts.items() if count > 1):
            if not (location := self._locations[pointer]):
                continue
            last = max(n for n, words in enumerate(self._frames) if pointer in words)
            inner = (dict.fromkeys(pairwise(words)) for words in self._frames[: last + 1])
            for (start, length), count in Counter(p for pairs in inner for p in pairs).items():
                image = count > 1 and length >= _SHORTEST_LITERAL and self._process.image_at(start)
                if image and (text := self._text(start, length)) and not text.endswith(".rs"):
                    yield f"{text} (at {location})"

    def _text(self, start: int, length: int) -> str | None:
        if length > _LONGEST or re.search(
            rb"[\0-\x08]", self._process.read(start, min(length, PAGE))
        ):
            return None
        return self._process.text(start, length)


def _location(process: Process, address: int) -> str | None:
    """A Location is a `&str` and two 32-bit numbers."""
    arch = process.arch
    if address % arch.word or not process.image_at(address):
        return None
    offsets = range(0, 2 * arch.word + 8, arch.word)
    name, length, *rest = (process.constant(address + at) or 0 for at in offsets)
    if not 3 < length < PAGE or not (file := process.text(name, length)):
        return None
    numbers = b"".join(each.to_bytes(arch.word, arch.order) for each in rest)
    line, column = (int.from_bytes(numbers[at : at + 4], arch.order) for at in (0, 4))
    file = file.rstrip("\0")
    return f"{file}:{line}:{column}" if file.endswith(".rs") and 0 < line < _MOST_LINES else None
