"""From a recording and a function's name to its annotation."""

import logging
import re
from collections.abc import Iterator

from unspool.annotation.code import Code
from unspool.annotation.costs import Annotation, Annotator
from unspool.annotation.sources import SourceFiles
from unspool.errors import UnspoolError
from unspool.frames import printable
from unspool.outputs.annotated import AnnotatedText, Scale, abridged
from unspool.outputs.annotated_json import AnnotatedJson
from unspool.outputs.documents import document_text
from unspool.profile.model import CALLS, FOLDED
from unspool.profile.patterns import Pattern, hint
from unspool.profile.totals import Function
from unspool.reports.request import Request, first_event
from unspool.reports.summary import file_problems
from unspool.sources.recording import Recording, SampledRecording
from unspool.writing import writing

log = logging.getLogger(__name__)

_BY_START = re.compile(r"(?P<module>.+)\+0x(?P<start>[0-9a-f]+)", re.IGNORECASE)
_FILES_NAMED = 2


def source_files(recording: Recording, request: Request) -> SourceFiles:
    return SourceFiles(request.source_dirs, recording.locator.sysroots if recording.locator else ())


def write_annotation(
    recording: Recording, request: Request, name: str, with_lines: bool
) -> list[str]:
    """Returns lines that say what could not be shown."""
    profile = recording.profile
    with writing(request.output) as write:
        sampled = {task.event for task in profile.read().by_task(by_period=False)}
        if not sampled:
            raise UnspoolError(recording.name, "it holds no samples", "record for longer")
        event = _event(sorted(sampled), recording, request)
        code = Code(profile, recording.binary_of, with_lines)
        annotator = Annotator(profile, code, event, request.by_period)
        functions = _functions(annotator, name, request.top, recording)
        annotations = list(map(annotator.annotation, functions))
        unit = profile.unit(event, request.by_period)
        scale = Scale(printable(event), printable(unit), annotator.functions.whole, profile.exact)
        files = source_files(recording, request)
        if request.as_json:
            listed = list(map(AnnotatedJson(scale, files).of, annotations))
            about = {"source": recording.name, "event": event, "unit": unit, "cost": scale.whole}
            text = document_text(about | {"functions": listed})
        else:
            tables = ("".join(AnnotatedText(each, scale, files).lines()) for each in annotations)
            text = [f"{scale.event}: {scale.whole:,} {scale.unit}\n", "\n".join(tables)]
        recording.close()
        write(text)
    remarks = (line for each in annotations for line in _remarks(each, scale, with_lines))
    return [*dict.fromkeys(remarks), *missing_sources(files)]


def _event(names: list[str], recording: Recording, request: Request) -> str:
    event = first_event(names, recording, request)
    if event == FOLDED:
        cause = "folded stacks hold neither lines nor addresses"
        raise UnspoolError(recording.name, cause, "give the recording that they were made of")
    if event == CALLS and recording.profile.exact:
        cause = "annotate shows a trace's instructions, and how often each call ran"
        raise UnspoolError(recording.name, cause, "leave out --event")
    return event


def _functions(annotator: Annotator, name: str, limit: int, recording: Recording) -> list[Function]:
    """The dearest first. `module+0xSTART` finds a function even if it has a name."""
    known, pattern = annotator.functions, Pattern(name)
    by_start = _BY_START.fullmatch(name)
    starting = (
        annotator.starting_at(by_start["module"], int(by_start["start"], 16)) if by_start else ()
    )
    found = [
        function
        for function in known.dearest_first(lambda function: function)
        if pattern.matches(function.label) or function in starting
    ]
    if not found:
        advice = hint(name, (function.label for function in known.total))
        cause = f"no sample lies in a function called {name}"
        for problem in (
            file_problems(recording)[:1] if isinstance(recording, SampledRecording) else ()
        ):
            log.warning("%s", problem)  # which may be why
        raise UnspoolError(recording.name, cause, advice)
    if limit and found[limit:]:
        log.warning("%s matches %d functions; --top 0 shows all", name, len(found))
    return found[: limit or None]


def _remarks(annotation: Annotation, scale: Scale, with_lines: bool) -> Iterator[str]:
    function, parts = annotation.function, annotation.parts
    if function.in_kernel:
        yield f"{function.label} is the kernel's, whose instructions are not shown"
    elif not parts:
        yield (
            f"{function.label} has no instructions to show: {function.module or 'its code'} is "
            "no file that was found, or the profile lacks addresses; give binaries with --sysroot"
        )
    elif with_lines and not any(part.listing.binary.names.has_sources for part in parts):
        yield f"{function.module} has no lines; build with -g, or give --debug-dir"
    if any(part.costs is None for part in parts):
        yield (
            "only lines have counts: those of instructions need a trace that is written as "
            "callgrind by this release or a later one, with no filter then or now"
        )
    if annotation.unplaced:
        yield (
            f"{annotation.unplaced / scale.whole:.2%} went through tail calls of {function.label} "
            "that more than one instruction can have made, and is in no row"
        )


def missing_sources(files: SourceFiles) -> Iterator[str]:
    if missing := files.missing:
        yield (
            f"no source was found for {abridged(missing, _FILES_NAMED)}; "
            "give its folder with --source-dir, or set DEBUGINFOD_URLS"
        )
