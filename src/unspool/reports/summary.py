"""How many stacks are whole, why the others ended, and what to do about it."""

from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from unspool.arch.instruction import Flow
from unspool.frames import End, Method
from unspool.origins import as_given
from unspool.profile.stacks import Pieces
from unspool.reports.guessed import advice_on_guesses, causes_of_guesses
from unspool.reports.naming_advice import advice_on_names
from unspool.sources.perf.instructions import frame_change
from unspool.sources.recording import LARGEST_COPY, NO_COPY, Recording, SampledRecording
from unspool.walk.site import Site

FILES_NAMED, FILES_LISTED = 3, 10  # on a terminal, and on a page


class Diagnosis(NamedTuple):
    """All that is said of a recording: by `summary`, `advice_by_end` and `notes`."""

    summary: list[str]
    advice: dict[End, list[str]]
    notes: list[str]


class Diagnosed(Recording):
    """Stands for one that was unwound earlier, or for several."""

    @property
    @abstractmethod
    def diagnosis(self) -> Diagnosis: ...


def diagnosis_of(recording: Recording) -> Diagnosis:
    """Once it has been read."""
    return Diagnosis(
        list(map(as_given, summary(recording))), advice_by_end(recording), list(notes(recording))
    )


def summary(recording: Recording) -> Iterator[str]:
    if isinstance(recording, Diagnosed):
        yield from recording.diagnosis.summary
    if isinstance(recording, SampledRecording):
        yield from _of_unwinding(recording)
        yield from advice_on_names(recording)
    yield from recording.remarks()
    yield from recording.profile.remarks()


def advice_by_end(recording: Recording) -> dict[End, list[str]]:
    """What would mend the stacks that end for each reason: `summary` has only the commonest."""
    if isinstance(recording, Diagnosed):
        return recording.diagnosis.advice
    if not isinstance(recording, SampledRecording):
        return {}
    return {
        end: [
            *filter(None, [advice_on(recording, end, steps)]),
            *abridged(list(files_to_blame(recording, end, steps)), FILES_LISTED),
        ]
        for end, steps in last_steps(recording).items()
        if end is not End.OUTERMOST
    }


def notes(recording: Recording) -> Iterator[str]:
    """What else is worth mending, however the stacks end."""
    if isinstance(recording, Diagnosed):
        yield from recording.diagnosis.notes
    if isinstance(recording, SampledRecording):
        yield from abridged(file_problems(recording), FILES_LISTED)
        yield from loss_lines(recording.lost, recording.loss_advice)
        yield from advice_on_names(recording)
    yield from recording.remarks()
    yield from recording.profile.remarks()


def last_steps(recording: SampledRecording) -> dict[End, Counter[int | None]]:
    profile = recording.profile.whole
    found = defaultdict[End, Counter[int | None]](Counter)
    for (end, step), count in profile.tally.endings().items():
        found[end][step] = count
    return found


def stack_lines(ends: Counter[End], scanned: int) -> Iterator[str]:
    total, whole = ends.total(), ends[End.OUTERMOST]
    line = f"{total:,} samples, {whole:,} with a whole stack ({whole / (total or 1):.1%})"
    if others := [f"{end} ({n:,})" for end, n in ends.most_common() if end is not End.OUTERMOST]:
        line += f"; the others end in {', '.join(others)}"
    yield line
    if scanned:
        yield f"{scanned:,} stacks hold a frame found by scanning; --methods can rule that out"


def _of_unwinding(recording: SampledRecording) -> Iterator[str]:
    by_end = last_steps(recording)
    ends = Counter({end: steps.total() for end, steps in by_end.items()})
    yield from stack_lines(ends, count_scanned(recording))
    del ends[End.OUTERMOST]
    problems = file_problems(recording)
    if ends:
        ((end, _),) = ends.most_common(1)
        problems = [*files_to_blame(recording, end, by_end[end]), *problems]
        if advice := advice_on(recording, end, by_end[end]):
            yield f"{end}: {advice}"
    yield from abridged(problems, FILES_NAMED)
    yield from loss_lines(recording.lost, recording.loss_advice)


def file_problems(recording: SampledRecording) -> list[str]:
    modules = recording.tasks.modules.values()
    return [str(module.problem) for module in modules if module.problem and not module.symbol_file]


def files_to_blame(
    recording: SampledRecording, end: End, steps: Counter[int | None]
) -> dict[str, int]:
    """Their problems, with how many stacks each file ends, the most first."""
    if end is End.GUESSED:
        blamed = causes_of_guesses(recording).in_lacking_files.most_common()
    elif end in (End.MISSING_BINARY, End.BINARY_MISMATCH):
        blamed = _commonest(steps)
    else:
        return {}
    problems = Counter[str]()
    for step, count in blamed:
        site = recording.walker.step(step).site
        if site and site.module and site.module.problem:
            problems[str(site.module.problem)] += count
    return dict(problems.most_common())


def abridged(problems: list[str], most: int) -> Iterator[str]:
    problems = list(dict.fromkeys(problems))
    yield from problems[:most]
    if problems[most:]:
        yield f"{len(problems) - most} more files are missing or do not match"


def loss_lines(lost: int, advice: str) -> Iterator[str]:
    if lost:
        yield f"{lost:,} samples were lost; {advice}"


def count_scanned(recording: SampledRecording) -> int:
    profile = recording.profile.whole
    marks = [b"?" * (method is Method.SCAN) for method in recording.walker.methods()]
    groups = profile.tally.joined(Pieces(marks), by_period=False) if any(marks) else {}
    return sum(count for paths in groups.values() for marked, count in paths.items() if marked)


def _commonest(steps: Counter[int | None]) -> list[tuple[int, int]]:
    return [(step, count) for step, count in steps.most_common() if step is not None]


def _is_at_return(site: Site) -> bool:
    instruction = frame_change(site.arch, site.module, site.offset) if site.interrupted else None
    return bool(instruction and instruction.flow is Flow.RETURN)


def advice_on(recording: SampledRecording, end: End, steps: Counter[int | None]) -> str | None:
    step = next((step for step, _ in _commonest(steps)), None)
    if end in (End.UNREADABLE_MEMORY, End.CALLCHAIN, End.GUESSED) and step is not None:
        from unspool.reports.go_advice import go_advice

        if advice := go_advice(recording, end, recording.walker.step(step).site):
            return advice
    if end is End.GUESSED:
        return advice_on_guesses(recording)
    if end is End.STACK_TRUNCATED:
        if recording.stopped_early >= steps.total():
            return None  # the recording's own remark says why
        size = recording.stack_size
        if size >= LARGEST_COPY:
            return f"these stacks are deeper than the {size} bytes that perf can copy"
        larger = min(max(4 * size, 8192), LARGEST_COPY)
        option = recording.copy_size_option.format(larger)
        return f"{size} bytes of stack were copied; record with {option}"
    if end is End.CALLCHAIN:
        return recording.advice_on_chains()
    if end is End.NO_STACK and recording.stack_size:
        return NO_COPY
    if end is End.NO_STACK:
        return f"these samples hold no stack; record with {recording.copy_option}"
    if end is End.TOO_DEEP:
        return "these stacks are cut at their innermost 16,384 frames"
    if step is None:
        return None
    site = recording.walker.step(step).site
    if site and site.module and site.module.problem:
        return None
    frame = recording.profile.whole.frames_of(step)[-1]
    where = f"most often in {frame.label} ({frame.module or 'no mapping'})"
    if end is End.NO_RULE and site and not site.binary:
        return f"{where}, which is in no file; have the JIT keep frame pointers"
    if end is End.NO_RULE:
        return f"{where}; build it with -fasynchronous-unwind-tables, or give its debug file"
    if end is End.UNREADABLE_MEMORY and site and _is_at_return(site):
        return (
            f"{where}; a precise sample of a return is taken once its address has left the stack; "
            "for whole stacks record a less precise event, such as -e cycles:p"
        )
    if end is End.UNREADABLE_MEMORY:
        return f"{where}, whose caller lies outside the stack copy, as on another stack"
    return f"{where}; check that this is the file that ran"
