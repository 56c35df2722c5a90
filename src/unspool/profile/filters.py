"""A profile with some of its samples and frames left out. Each stack and step is judged once."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from operator import attrgetter
from typing import TypeVar

from unspool.errors import UnspoolError
from unspool.frames import Frame, Kind, printable
from unspool.memo import Memo, numbering
from unspool.profile.matching import any_code_in, unnamed_in
from unspool.profile.model import CALLS, Profile, Sample, short_names
from unspool.profile.passing import Matches, Shares
from unspool.profile.patterns import Pattern, hint
from unspool.profile.times import Span, Window

T = TypeVar("T")

_TASK = attrgetter("pid", "tid", "comm", "event")
_STACK = attrgetter("stack")
_LISTED = 8


@dataclass(frozen=True)
class Filters:
    """A sample must pass each kind of filter, by any of the values that it has."""

    pid: tuple[int, ...] = ()
    tid: tuple[int, ...] = ()
    comm: tuple[str, ...] = ()
    time: Span | None = None
    event: str | None = None
    focus: tuple[str, ...] = ()
    focus_module: tuple[str, ...] = ()
    hide: tuple[str, ...] = ()
    hide_module: tuple[str, ...] = ()
    fold_recursion: bool = False
    no_inline: bool = False
    no_tail_calls: bool = False
    no_kernel: bool = False

    def __bool__(self) -> bool:
        return self != Filters()

    @property
    def keeps_every_stack(self) -> bool:
        """Of a trace, with all of its real frames."""
        return not replace(self, event=None, no_inline=False, no_tail_calls=False, no_kernel=False)


class _Names:
    """The patterns of one option. It remembers what it was shown, to explain a miss."""

    def __init__(self, option: str, texts: Sequence[str]) -> None:
        self.option, self._patterns = option, list(map(Pattern, texts))
        self._seen = Memo[str, bool](lambda name: any(p.matches(name) for p in self._patterns))

    def __bool__(self) -> bool:
        return bool(self._patterns)

    def match(self, *names: str | None) -> bool:
        return bool(self._patterns) and sum(self._seen[name] for name in names if name) > 0

    def advice(self) -> Iterator[tuple[str, str | None]]:
        """For each pattern; None if it has matched."""
        for pattern in self._patterns:
            names = (name for name in self._seen if not name.startswith("/"))
            advice = None if any(map(pattern.matches, self._seen)) else hint(pattern.text, names)
            yield f"{self.option} {pattern.text}", advice


def _without_cycles(items: Sequence[T], keys: Sequence[object]) -> list[T]:
    """Innermost first. Of a key's items the first stays, and all up to its last are left out."""
    last = dict(zip(keys, range(len(keys)), strict=True))
    kept, n = [], 0
    while n < len(items):
        kept.append(items[n])
        n = last[keys[n]] + 1
    return kept


def _names_of(frame: Frame) -> tuple[str, ...]:
    """A sum or a comparison may show code with no name as `[module]`."""
    label, module = frame.label, unnamed_in(frame.label)
    return (label,) if module is None else (label, any_code_in(module))


def _function(frame: Frame) -> object:
    """Frames that are not known to be in one function are no recursion."""
    known = frame.function or frame.function_address is not None
    return (frame.label, frame.module) if known else object()


def _listed(values: Iterable[object]) -> str:
    names = [str(value) for value in dict.fromkeys(values) if value is not None]
    if not names:
        return "it records none, so leave the option out"
    return f"give one of {', '.join(names[:_LISTED])}{', …' * (len(names) > _LISTED)}"


class Filtered(Profile):
    """It shares its tree and the numbers of its steps with the whole profile.

    `events` are those of the recording, as far as they are known. Unless `strict`, it is only a
    warning that no sample passes.
    """

    tells_of_misses = True  # or else whoever reads it asks for its `matches`

    def __init__(
        self, whole: Profile, filters: Filters, events: Callable[[], list[str]], strict: bool
    ) -> None:
        super().__init__(whole.source, self._passing(), whole.stacks, self._frames_of)
        self._whole, self._filters, self._events, self._strict = whole, filters, events, strict
        self.summed, self.exact = whole.summed, whole.exact
        if filters.keeps_every_stack:
            self.instruction_counts = whole.instruction_counts
        if filters.time and whole.summed:
            raise UnspoolError(whole.source, "it holds sums, which have no times", "omit --time")
        self._comm = _Names("--comm", filters.comm)
        self._focus = _Names("--focus", filters.focus)
        self._focus_module = _Names("--focus-module", filters.focus_module)
        self._hide = _Names("--hide", filters.hide)
        self._hide_module = _Names("--hide-module", filters.hide_module)
        unwanted = {
            Kind.INLINE: filters.no_inline,
            Kind.TAIL_CALL: filters.no_tail_calls,
            Kind.KERNEL: filters.no_kernel,
        }
        self._kinds = {kind for kind, is_unwanted in unwanted.items() if is_unwanted}
        self._hides = bool(self._hide or self._hide_module or self._kinds)

        self._tasks = Memo(self._wants_task)
        self._all_frames = Memo(whole.frames_of)
        self._shown = Memo(self._shown_frames)
        self._step_in_focus = Memo(self._has_focus)
        self._in_focus = Memo[int, bool](
            lambda stack: any(list(map(self._step_in_focus.__getitem__, self.stacks.steps(stack))))
        )
        numbers = numbering()
        self._function = Memo[int, int](lambda step: numbers[_function(self._shown[step][-1])])
        self._reshaped = Memo(self._reshape)
        self._window = filters.time and Window(filters.time)
        if self._window:
            whole.watchers.append(self._window.watch)
        # Of samples: "read", "in time" and "kept"; "rows" counts a sum once.
        self._counts = Counter[str]()
        self._periods = defaultdict[str, Counter[str]](Counter)  # by the same stages, then event

    @property
    def whole(self) -> Profile:
        return self._whole

    @property
    def has_waits(self) -> bool:
        """A source may learn this only as it is read, and tell either profile."""
        return self._whole.has_waits

    @has_waits.setter
    def has_waits(self, value: bool) -> None:
        self._whole.has_waits = value

    def _wants_task(self, task: tuple[int | None, int | None, str | None, str]) -> bool:
        (pid, tid, comm, event), filters = task, self._filters
        return (
            (not self._comm or self._comm.match(comm))
            and (not filters.pid or pid in filters.pid)
            and (not filters.tid or tid in filters.tid)
            and (self._wants_event(event) or (self.exact and event == CALLS))
        )

    def _wants_event(self, event: str) -> bool:
        """Its name may be given without its modifiers."""
        name = self._filters.event
        if not name or name == event:
            return True
        return name in short_names(event) and name not in self._events()

    def _has_focus(self, step: int) -> bool:
        frames = self._all_frames[step]
        modules = (name for frame in frames for name in (frame.module_name, frame.module))
        names = (name for frame in frames for name in _names_of(frame))
        return self._focus.match(*names) | self._focus_module.match(*modules)

    def _is_hidden(self, frame: Frame) -> bool:
        return (
            self._hide.match(*_names_of(frame))
            | self._hide_module.match(frame.module_name, frame.module)
            | (frame.kind in self._kinds)
        )

    def _shown_frames(self, step: int) -> tuple[Frame, ...]:
        frames = self._all_frames[step]
        if self._hides:
            frames = tuple(frame for frame in frames if not self._is_hidden(frame))
        if self._filters.fold_recursion and len(frames) > 1:  # from outside: the real frame stays
            frames = tuple(_without_cycles(frames[::-1], [*map(_function, frames[::-1])]))[::-1]
        return frames

    def _frames_of(self, step: int) -> tuple[Frame, ...]:
        """A step with no frame left is in no stack, but may still be asked about."""
        return self._shown[step] or self._all_frames[step]

    def _reshape(self, stack: int) -> int:
        steps = self.stacks.steps(stack)
        steps = list(compress(steps, map(self._shown.__getitem__, steps)))
        if self._filters.fold_recursion:
            steps = _without_cycles(steps, list(map(self._function.__getitem__, steps)))
        return self.stacks.add(steps, self.stacks.end(stack))

    def _is_hidden_call(self, sample: Sample) -> bool:
        """Its caller gets a hidden function's instructions, but was not called more often."""
        steps = self.stacks.steps(sample.stack) if sample.event == CALLS else []
        return bool(steps) and self._is_hidden(self._all_frames[steps[0]][-1])

    def _count(self, stage: str, samples: list[Sample]) -> None:
        if self.has_waits or self.whole.units:
            periods = self._periods[stage]
            for sample in samples:
                periods[sample.event] += sample.period
        if self.summed:
            self._counts[stage] += sum(s.period for s in samples if s.event != CALLS)
        else:
            self._counts[stage] += len(samples)

    def passed(self, samples: list[Sample]) -> list[Sample]:
        self._count("read", samples)
        if self._window:
            samples = self._window.within(samples)
        self._count("in time", samples)
        samples = list(compress(samples, map(self._tasks.__getitem__, map(_TASK, samples))))
        if self._focus or self._focus_module:
            samples = list(compress(samples, map(self._in_focus.__getitem__, map(_STACK, samples))))
        if self.exact and self._hides:
            samples = [sample for sample in samples if not self._is_hidden_call(sample)]
        if self._hides or self._filters.fold_recursion:
            reshaped = self._reshaped
            samples = [sample.with_stack(reshaped[sample.stack]) for sample in samples]
        self._count("kept", samples)
        self._counts["rows"] += len(samples)
        return samples

    def _passing(self) -> Iterator[list[Sample]]:
        yield from filter(None, map(self.passed, self._whole.batches()))
        self.finish()

    def _advice(self) -> Iterator[tuple[str, str | None]]:
        """As in Matches. A filter is not tried if an earlier one has left nothing."""
        filters, tasks, window = self._filters, self._tasks, self._window
        if window and self._counts["in time"]:
            yield "--time", None
        elif window:
            if window.first is None:
                yield "--time", "its samples have no times"
            else:
                length, first = (window.latest - window.first) / 1e9, window.first / 1e9
                yield "--time", f"its samples span {length:.3f} seconds, from @{first:.3f}"
            return
        pids = dict.fromkeys(pid for pid, _tid, _comm, _event in tasks)
        tids = dict.fromkeys(tid for _pid, tid, _comm, _event in tasks)
        for option, wanted, present in ("--pid", filters.pid, pids), ("--tid", filters.tid, tids):
            for number in wanted:
                yield f"{option} {number}", None if number in present else _listed(present)
        yield from self._comm.advice()
        if filters.event:
            events = sorted({event for *_, event in tasks})
            has_matched = any(map(self._wants_event, events))
            yield f"--event {filters.event}", None if has_matched else _listed(events)
        if any(tasks.values()):
            yield from self._focus.advice()
            yield from self._focus_module.advice()
        if self._counts["rows"]:
            yield from self._hide.advice()
            yield from self._hide_module.advice()

    def matches(self) -> Matches:
        """Once it has been read."""
        if not self._counts["read"]:
            return Matches()
        return Matches(
            dict(self._advice()),
            has_read=True,
            has_kept=bool(self._counts["rows"]),
            has_hidden=not all(self._shown.values()),
            has_shown=any(self._shown.values()),
        )

    def finish(self) -> None:
        if self.tells_of_misses:
            self.matches().tell(self.source, self._strict)

    def shares(self) -> Shares:
        """How many waits passed says nothing of how long they were, so those count by period."""
        shares = Shares(timeless=self._window.timeless if self._window else 0)
        for stage, amounts in ("read", shares.read), ("kept", shares.kept):
            if self.has_waits or self.whole.units:
                for event, period in self._periods[stage].items():
                    amounts[f"{self.unit(event, by_period=True)} of {printable(event)}"] = period
            else:
                amounts["instructions" if self.exact else "samples"] = self._counts[stage]
        return shares

    def remarks(self) -> Iterator[str]:
        return self.shares().remarks()
