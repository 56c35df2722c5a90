"""How many stacks are whole, why the others ended, and what to do about it."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from unspool.arch.instruction import Flow
from unspool.frames import End, Method
from unspool.profile.stacks import Pieces
from unspool.reports.guessed import advice_on_guesses, causes_of_guesses
from unspool.reports.naming_advice import advice_on_names
from unspool.sources.perf.instructions import frame_change
from unspool.sources.recording import LARGEST_COPY, NO_COPY, Recording, SampledRecording
from unspool.walk.site import Site

_FILES_NAMED, _FILES_LISTED = 3, 10  # on a terminal, and on a page


def summary(recording: Recording) -> Iterator[str]:
    if isinstance(recording, SampledRecording):
        yield from _of_unwinding(recording)
        yield from advice_on_names(recording)
    yield from recording.remarks()
    yield from recording.profile.remarks()


def advice_by_end(recording: Recording) -> dict[End, list[str]]:
    """What would mend the stacks that end for each reason: `summary` has only the commonest."""
    if not isinstance(recording, SampledRecording):
        return {}
    return {
        end: [
            *filter(None, [_advice(recording, end, steps)]),
            *_abridged(_files_to_blame(recording, end, steps), _FILES_LISTED),
        ]
        for end, steps in _last_steps(recording).items()
        if end is not End.OUTERMOST
    }


def notes(recording: Recording) -> Iterator[str]:
    """What else is worth mending, however the stacks end."""
    if isinstance(recording, SampledRecording):
        yield from _abridged(_problems(recording), _FILES_LISTED)
        yield from _losses(recording)
        yield from advice_on_names(recording)
    yield from recording.remarks()
    yield from recording.profile.remarks()


def _last_steps(recording: SampledRecording) -> dict[End, Counter[int | None]]:
    profile = recording.profile.whole
    last_steps = defaultdict[End, Counter[int | None]](Counter)
    for (end, step), count in profile.tally.endings().items():
        last_steps[end][step] = count
    return last_steps


def _of_unwinding(recording: SampledRecording) -> Iterator[str]:
    last_steps = _last_steps(recording)
    ends = Counter({end: steps.total() for end, steps in last_steps.items()})
    total, whole = ends.total(), ends.pop(End.OUTERMOST, 0)
    line = f"{total:,} samples, {whole:,} with a whole stack ({whole / (total or 1):.1%})"
    if ends:
        line += "; the others end in " + ", ".join(f"{e} ({n:,})" for e, n in ends.most_common())
    yield line

    if scanned := _scanned(recording):
        yield f"{scanned:,} stacks hold a frame found by scanning; --methods can rule that out"

    problems = _problems(recording)
    if ends:
        ((end, _),) = ends.most_common(1)
        problems = _files_to_blame(recording, end, last_steps[end]) + problems
        if advice := _advice(recording, end, last_steps[end]):
            yield f"{end}: {advice}"
    yield from _abridged(problems, _FILES_NAMED)
    yield from _losses(recording)


def _problems(recording: SampledRecording) -> list[str]:
    modules = recording.tasks.modules.values()
    return [str(module.problem) for module in modules if module.problem and not module.symbol_file]


def _files_to_blame(recording: SampledRecording, end: End, steps: Counter[int | None]) -> list[str]:
    """Their problems, with the file that ends most stacks first."""
    if end is End.GUESSED:
        blamed = causes_of_guesses(recording).in_lacking_files.most_common()
    elif end in (End.MISSING_BINARY, End.BINARY_MISMATCH):
        blamed = _commonest(steps)
    else:
        return []
    problems = Counter[str]()
    for step, count in blamed:
        site = recording.walker.step(step).site
        if site and site.module and site.module.problem:
            problems[str(site.module.problem)] += count
    return [problem for problem, _ in problems.most_common()]


def _abridged(problems: list[str], most: int) -> Iterator[str]:
    problems = list(dict.fromkeys(problems))
    yield from problems[:most]
    if problems[most:]:
        yield f"{len(problems) - most} more files are missing or do not match"


def _losses(recording: SampledRecording) -> Iterator[str]:
    if recording.lost:
        yield f"{recording.lost:,} samples were lost; {recording.loss_advice}"


def _scanned(recording: SampledRecording) -> int:
    profile = recording.profile.whole
    marks = [b"?" * (method is Method.SCAN) for method in recording.walker.methods()]
    groups = profile.tally.joined(Pieces(marks), by_period=False) if any(marks) else {}
    return sum(count for paths in groups.values() for marked, count in paths.items() if marked)


def _commonest(steps: Counter[int | None]) -> list[tuple[int, int]]:
    return [(step, count) for step, count in steps.most_common() if step is not None]


def _is_at_return(site: Site) -> bool:
    instruction = frame_change(site.arch, site.module, site.offset) if site.interrupted else None
    return bool(instruction and instruction.flow is Flow.RETURN)


def _advice(recording: SampledRecording, end: End, steps: Counter[int | None]) -> str | None:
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
