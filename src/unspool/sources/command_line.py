"""The command line of a stopped program."""

from unspool import limits
from unspool.sources.loader import AT_RANDOM
from unspool.sources.target import Target

_SEARCHED = 1 << 13  # words: for the auxiliary vector, the environment and the arguments
_BLOCK = 256  # words that are read at a time
_LAST_ARGUMENT = 1024  # bytes


def spaced(arguments: bytes) -> str | None:
    """Of arguments that each end in a NUL, as in /proc/PID/cmdline."""
    line = arguments[: limits.MESSAGE.most].rstrip(b"\0 ").replace(b"\0", b" ")
    return line.decode(errors="backslashreplace") or None


def from_stack(target: Target, auxv: dict[int, int]) -> str | None:
    """The first thread's stack begins as below, and then has the bytes that AT_RANDOM points at.

    argc  argv[0] ... NULL  envp[0] ... NULL  the auxiliary vector
    """
    arch, words, top = target.arch, tuple[int, ...](), auxv.get(AT_RANDOM, 0)
    size = _BLOCK * arch.word
    start = top - top % arch.word
    while len(words) < _SEARCHED and start > size:
        step = start % size or size
        while step and len(data := target.memory(start - step, step)) < step:
            step -= arch.word  # a small core's piece of the stack begins anywhere
        if not step:
            break
        start -= step
        words = arch.words(data) + words
        if pointers := _arguments(words, top):  # to strings that lie end to end
            length = min(max(pointers) - min(pointers) + _LAST_ARGUMENT, limits.MESSAGE.most)
            strings = target.memory(min(pointers), length).split(b"\0")
            return spaced(b"\0".join(strings[: len(pointers)]))
    return None


def _arguments(words: tuple[int, ...], top: int) -> tuple[int, ...]:
    """The last words that are a count, so many pointers to beyond `top`, and a NULL."""
    pointers = 0  # since the last NULL, counting downward
    for at in reversed(range(len(words))):
        if 0 < words[at] == pointers and words[at + 1 + pointers : at + 2 + pointers] == (0,):
            return words[at + 1 : at + 1 + pointers]
        pointers = pointers + 1 if words[at] > top else 0
    return ()
