"""What the summary says of a profile that is mostly code which only its runtime can name."""

from collections import Counter
from collections.abc import Iterator

from unspool.diagnosis.cpython import EVALUATION_LOOP
from unspool.profile.stacks import Pieces
from unspool.sources.recording import SampledRecording

_INTERPRETED, _UNNAMED, _NAMED = b"i", b"u", b"n"  # the last two are of generated code
_FLAGS = {  # by how the name of a runtime's file begins
    ("node", "libnode"): "run node with --perf-prof",
    ("libjvm",): "run java with -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit",
    ("python", "libpython"): "put the perf-PID.map that -X perf wrote beside the recording",
}


def advice_on_names(recording: SampledRecording) -> Iterator[str]:
    """Nothing once any generated code has a name: the flag was given."""
    paths = [module.path for module in recording.tasks.modules.values()]
    if not recording.tasks.jits and not any("python" in path for path in paths):
        return
    profile, steps = recording.profile.whole, range(len(recording.walker.methods()))
    marks = [_mark(recording, step) for step in steps]
    if _NAMED in marks or not any(marks):
        return
    total, samples = 0, Counter[bytes]()
    for stacks in profile.tally.joined(Pieces(marks), by_period=False).values():
        for marked, count in stacks.items():
            total += count
            samples.update({mark: count for mark in (_INTERPRETED, _UNNAMED) if mark in marked})
    if 2 * samples[_UNNAMED] > total:
        share, remedy = samples[_UNNAMED] / total, _remedy(paths)
        yield f"{share:.0%} of the samples are under JIT code that has no names; {remedy}"
    elif 2 * samples[_INTERPRETED] > total:
        yield (
            f"{samples[_INTERPRETED] / total:.0%} of the samples are under Python's interpreter; "
            "to name its functions, run Python 3.12 or later with -X perf, or PYTHONPERFSUPPORT=1"
        )


def _mark(recording: SampledRecording, step: int) -> bytes:
    site = recording.walker.step(step).site
    if not site or not site.module:
        return b""
    function = recording.profile.whole.frames_of(step)[-1].function
    if site.module.is_generated:
        return _NAMED if function else _UNNAMED
    return _INTERPRETED if function == EVALUATION_LOOP else b""


def _remedy(paths: list[str]) -> str:
    names = [path.rpartition("/")[2] for path in paths]
    for beginnings, remedy in _FLAGS.items():
        if any(name.startswith(beginnings) for name in names):
            return remedy
    return "have its runtime write a perf map or a jitdump"
