"""A callgrind file that unspool wrote, as a summed profile."""

from unspool.errors import FormatError, UnspoolError
from unspool.profile.stored import HEADING, VERSION, restored
from unspool.sources.recording import Input, SummedRecording
from unspool.sources.unwinding import Unwinding

_AGAIN = "write or copy it again"


def callgrind_recording(source: Input, unwinding: Unwinding) -> SummedRecording:
    """The format's own records hold arcs, from which no stack can be told. Ours adds the stacks."""
    heading, is_ours = HEADING.encode(), False
    for line in source.file:
        if line.startswith(heading):
            break
        is_ours = is_ours or line.startswith(b"creator: unspool")
    else:
        if is_ours:
            raise UnspoolError(source.name, "it ends before its stacks", _AGAIN)
        cause = "it is another tool's callgrind file, which holds no stacks"
        raise UnspoolError(source.name, cause, "open it with KCachegrind or callgrind_annotate")
    version = line[len(heading) :].strip()
    if version.isdigit() and version != b"%d" % VERSION:
        raise UnspoolError(source.name, "a later unspool wrote it", "upgrade unspool")
    try:
        profile, events = restored(source.file, source.name)
    except FormatError as error:
        raise UnspoolError(source.name, str(error), _AGAIN) from error
    remark = "exact counts" if profile.exact else "sums of samples"
    return SummedRecording(profile, events, [f"{remark}, from a callgrind file"])
