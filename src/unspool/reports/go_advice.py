"""What the summary says of stacks that end in a Go program, at or beyond a change of stack."""

from unspool.frames import End
from unspool.sources.perf.encoding import Field, Flag
from unspool.sources.perf.recording import PerfRecording
from unspool.sources.recording import SampledRecording
from unspool.walk.crossing import go_function
from unspool.walk.site import Site


def _has_user_chains(recording: SampledRecording) -> bool:
    return isinstance(recording, PerfRecording) and any(
        event.sample_type & Field.CALLCHAIN and Flag.EXCLUDE_CALLCHAIN_USER not in event.flags
        for event in recording.header.events
        if not event.is_dummy
    )


def go_advice(recording: SampledRecording, end: End, site: Site | None) -> str | None:
    """`site` is where most of the stacks with this end stop."""
    if not site or not (function := go_function(site)):
        return None
    if end is End.GUESSED and function.name == "runtime.goexit":
        return (
            "these may lack frames at a change of stack in Go, which a sample does not hold: "
            "the C that called back, or the callers just beyond the change"
        )
    if end is End.CALLCHAIN and recording.stack_size:
        return (
            "the kernel's frame-pointer chain ends in the goroutine's stack; "
            "for deep ones, raise kernel.perf_event_max_stack"
        )
    if end is not End.UNREADABLE_MEMORY or (site.interrupted and not function.switches):
        return None
    # Any other function is the last that could be read off the code, from a sample in C.
    is_in_c = function.name == "runtime.asmcgocall" or not function.switches
    place = "where" if function.switches else "above a call of C, for which"
    where = f"most often in {function.name}, {place} Go changes stacks"
    if site.arch.abi.go.saved_pointer is None:
        return f"{where}; on {site.arch.name} it keeps no frame pointer that leads across"
    if not _has_user_chains(recording):
        return (
            f"{where}; the kernel's frame-pointer chain leads across, so record with "
            "`unspool record`, or with `perf record --call-graph fp`"
        )
    if is_in_c:
        return f"{where}; build the C and its libraries with -fno-omit-frame-pointer"
    return f"{where} and no frame pointer leads back to the goroutine"
