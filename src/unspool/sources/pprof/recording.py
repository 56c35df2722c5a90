"""A pprof profile as a summed recording."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from unspool import limits
from unspool.errors import FormatError, UnspoolError
from unspool.frames import End, Frame, printable
from unspool.memo import Memo
from unspool.profile.model import OFF_CPU, Profile, Sample
from unspool.profile.stacks import StackTree
from unspool.sources.pprof.events import Event, Measure, events_of, is_exact
from unspool.sources.pprof.locations import Locations, end_of
from unspool.sources.pprof.message import Message
from unspool.sources.recording import Input, SummedRecording
from unspool.sources.unwinding import Unwinding

_CHUNK = 1 << 20
_EVENTS_NAMED, _FILES_NAMED = 8, 3  # in the summary


class _Thread(NamedTuple):
    pid: int | None
    tid: int | None
    comm: str | None


_Column = dict[_Thread, Counter[int]]  # the sums of one sample type, by thread and then by stack


class _Stacks:
    """Interns the samples' stacks. A location is a step, and gets its frames when first used."""

    def __init__(self, message: Message, locations: Locations) -> None:
        self._message, self._locations = message, locations
        self.tree = StackTree()
        self.frames: list[tuple[Frame, ...]] = []  # by step
        self._step = Memo(self._new_step)
        self._end = Memo[bytes, End | None](lambda id: end_of(message.location(id)))
        self._depths: list[int] = []  # by step: how many frames it has,
        self._lengths: list[int] = []  # and how many characters their names
        self._longest = self._frame_count = 0

    def _new_step(self, id: bytes) -> int:
        limits.PPROF_ENTRIES.check(len(self.frames) + 1)
        frames = self._locations.frames(self._message.location(id))
        length = sum([len(frame.function or frame.module or "") for frame in frames])
        self._longest = max(self._longest, length)
        self._depths.append(len(frames))
        self._lengths.append(length)
        self.frames.append(frames)
        return len(self.frames) - 1

    def add(self, ids: list[bytes]) -> int:
        end = self._end[ids[-1]] if ids else End.NO_STACK
        steps = list(map(self._step.__getitem__, ids[:-1] if end else ids))
        # A few bytes can stand for many frames with long names, which an output must spell out.
        depth = sum(map(self._depths.__getitem__, steps))
        self._frame_count += depth
        limits.PPROF_DEPTH.check(depth)
        limits.PPROF_FRAMES.check(self._frame_count)
        if len(steps) * self._longest > limits.PPROF_STACK_TEXT.most:
            limits.PPROF_STACK_TEXT.check(sum(map(self._lengths.__getitem__, steps)))
        return self.tree.add(steps, end or End.OUTERMOST)


class _PprofProfile(Profile):
    """It makes its samples only when it is read, as the weight may be chosen until then."""

    summed = True

    def __init__(
        self, source: str, stacks: _Stacks, events: list[Event], columns: list[_Column]
    ) -> None:
        super().__init__(source, self._samples(), stacks.tree, stacks.frames.__getitem__)
        self._events, self._columns = events, columns
        self._measures: dict[str, Measure] = {}
        for event in events:
            self._weigh(event.name, event.weight)
            if event.period and (count := _total(columns, event.weight)):
                self.sample_ns[event.name] = _total(columns, event.period) / count
        self.has_waits = self.units.get(OFF_CPU) == "ns"

    def _weigh(self, event: str, measure: Measure) -> None:
        self._measures[event] = measure
        if measure.unit != "samples":
            self.units[event] = measure.unit

    def prefer_periods(self) -> None:
        for event in self._events:
            self._weigh(event.name, event.period or event.weight)

    def _samples(self) -> Iterator[list[Sample]]:
        for event, measure in self._measures.items():
            if batch := [
                Sample(pid, tid, comm, None, None, event, value * measure.scale, stack)
                for (pid, tid, comm), sums in self._columns[measure.column].items()
                for stack, value in sums.items()
            ]:
                yield batch


def _columns(source: str, message: Message, stacks: _Stacks) -> list[_Column]:
    label = Memo(message.label)

    def thread_of(labels: tuple[bytes, ...]) -> _Thread:
        values = dict(map(label.__getitem__, labels))
        pid, tid = (n if isinstance(n := values.get(key), int) else None for key in ("pid", "tid"))
        return _Thread(pid, tid, comm if isinstance(comm := values.get("comm"), str) else None)

    threads, columns = Memo(thread_of), [_Column() for _ in message.sample_types]
    known = set[_Thread]()
    for sample in message.samples():
        if min(sample.values) < 0:
            cause = "it has negative values, as a difference of two pprof profiles does"
            raise UnspoolError(source, cause, "give `unspool diff` the two that it was made from")
        if not any(sample.values):
            continue
        thread, stack = threads[sample.labels], stacks.add(sample.location_ids)
        known.add(thread)
        limits.THREADS.check(len(known))
        for column, value in zip(columns, sample.values, strict=True):
            if value:
                if thread not in column:
                    column[thread] = Counter()
                sums = column[thread]
                sums[stack] = sums.get(stack, 0) + value
    return columns


def _total(columns: list[_Column], measure: Measure) -> int:
    return sum(sums.total() for sums in columns[measure.column].values()) * measure.scale


def _check_totals(events: list[Event], columns: list[_Column]) -> None:
    """Outputs keep a weight in 64 bits."""
    for event in events:
        for measure in filter(None, (event.weight, event.period)):
            limits.PPROF_TOTAL.check(_total(columns, measure))


def _contents(source: Input) -> bytes:
    chunks, size = [], 0
    while chunk := source.file.read(_CHUNK):
        size += len(chunk)
        limits.PPROF_BYTES.check(size)
        chunks.append(chunk)
    return b"".join(chunks)


def _remarks(events: list[str], locations: Locations) -> Iterator[str]:
    yield f"sums of {_listed(events, _EVENTS_NAMED)}, from a pprof profile"
    if locations.unnamed:
        paths = _listed([path or "no mapping" for path in locations.unnamed], _FILES_NAMED)
        advice = "a file with the recorded build-id can be given with --sysroot or --debug-dir"
        yield f"it has no names for addresses in {paths}; {advice}"


def _listed(names: list[str], most: int) -> str:
    more = f" and {len(names) - most:,} more" if names[most:] else ""
    return printable(", ".join(names[:most])) + more


def pprof_recording(source: Input, unwinding: Unwinding) -> SummedRecording:
    """The source's file gives the plain message."""
    locations = Locations(unwinding)
    try:
        message = Message(_contents(source))
        stacks = _Stacks(message, locations)
        events, columns = events_of(message), _columns(source.name, message, stacks)
        _check_totals(events, columns)
    except limits.PastLimit as error:
        advice = "make a smaller one, as with `go tool pprof -proto -focus=NAME`"
        raise UnspoolError(source.name, str(error), advice) from error
    except FormatError as error:
        cause = f"its pprof data is damaged or cut short, as {error}"
        raise UnspoolError(source.name, cause, "write or copy it again") from error
    profile = _PprofProfile(source.name, stacks, events, columns)
    profile.exact = is_exact(message)
    names = [event.name for event in events]
    return SummedRecording(profile, names, list(_remarks(names, locations)))
