"""Which frames of a deep stack a person is shown, and what is said of the others."""

from collections.abc import Iterator, Sequence

from unspool.frames import Frame
from unspool.profile.recursion import runs

_ENDS_SHOWN = 200  # runs at either end of a stack whose recursion has no cycle


def folded(frames: Sequence[Frame], all_in: str) -> Iterator[int | str]:
    """The number of each frame to show, and a remark wherever some are left out.

    `all_in` is the option that gives every frame.
    """
    found = list(runs(frames))
    hidden = range(_ENDS_SHOWN, len(found) - _ENDS_SHOWN if len(found) > 3 * _ENDS_SHOWN else 0)
    for index, (start, length, times) in enumerate(found):
        if index in hidden:
            if index == hidden.start:
                count = found[hidden.stop].start - start
                yield f"{count:,} frames are left out; {all_in} has them all"
            continue
        yield from range(start, start + length)
        if times > 1:
            which = "this frame repeats" if length == 1 else f"these {length} frames repeat"
            yield f"{which} {times - 1:,} more times, to #{start + length * times - 1}"
