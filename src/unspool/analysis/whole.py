"""Sweeps all of a binary's code, span by span, on several cores."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import cycle
from typing import Generic, NamedTuple, TypeVar

from unspool.analysis.analysis import Analysis
from unspool.analysis.sweep import LONGEST_SPAN, Sweep
from unspool.forking import in_fork

T = TypeVar("T")

_LONGEST_PADDING = 64  # bytes
_SHARE, _WORTH_A_FORK = 1 << 14, 1 << 17  # bytes of code
_MOST_CORES = 8  # one of them takes in the results of all


class Swept(NamedTuple):
    """A range of code. Those of a binary follow each other, with no gap and no overlap."""

    start: int  # it can lie past the start of the sweep
    end: int  # past any padding that follows the sweep
    sweep: Sweep | None  # None beyond the limit of a span's length


class _Done(NamedTuple, Generic[T]):
    result: T
    end: int


class WholeBinary(Generic[T]):
    """`work` may run in a fork, so it must change nothing, and give what can be pickled."""

    def __init__(self, analysis: Analysis, work: Callable[[Swept], T]) -> None:
        self._analysis, self._work = analysis, work

    def results(self, cores: int = 1) -> Iterator[T]:
        """By address. This process and its forks take shares of the code in turn.

        A span can grow past its end, so a fork may begin a share where no span does. Until the two
        are in step this process does the work, so the result is the same on any number of cores.
        """
        areas = self._analysis.starts.areas
        shares = [
            range(at, min(at + _SHARE, end))
            for start, end in areas
            for at in range(start, end, _SHARE)
        ]
        count = max(min(cores, _MOST_CORES, sum(map(len, shares)) // _WORTH_A_FORK), 1)
        with ExitStack() as forks:
            results: list[Iterator[dict[int, _Done[T]]]] = [iter(())]
            for n in range(1, count):
                results.append(forks.enter_context(in_fork(map(self._all_in, shares[n::count]))))
            address, area_starts = 0, dict(areas)
            for share, coming in zip(shares, cycle(results)):
                ready = next(coming, {})
                address = max(address, share.start) if share.start in area_starts else address
                while address < share.stop:
                    done = ready.get(address) or self._span_at(address)
                    yield done.result
                    address = done.end

    def _all_in(self, share: range) -> dict[int, _Done[T]]:
        """The spans that start in it, by address."""
        found, first = {}, next(self._analysis.starts.spans_before(share.start))
        address = share.start if first.start == share.start else first.end
        while address < share.stop:
            found[address] = done = self._span_at(address)
            address = done.end
        return found

    def _span_at(self, address: int) -> _Done[T]:
        """From `address` on."""
        span, sweep = next(self._analysis.starts.spans_before(address)), None
        if address >= span.start + LONGEST_SPAN:
            # No sweep comes so far. If the span's size is false, other functions lie within it.
            end = min(span.end, self._analysis.binary.symbols.bounds_at(address).stop)
        else:
            sweep = self._analysis.swept(span, by_pointer=True)
            end = self._past_padding(sweep)
        end = max(end, address + 1)
        return _Done(self._work(Swept(address, end, sweep)), end)

    def _past_padding(self, sweep: Sweep) -> int:
        """Its end; or the next stated function, if only padding lies between: a sweep less."""
        analysis, end = self._analysis, sweep.draft.end
        address = end
        while address - end <= _LONGEST_PADDING and not analysis.modes.has_two:
            if analysis.starts.stated(address):
                return address
            if not (size := sweep.machine.padding(address)):
                break
            address += size
        return end
