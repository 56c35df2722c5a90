"""Opens the recording in an archive, with the files that it came with."""

import dataclasses

from unspool.errors import UnspoolError
from unspool.modules.archive import Archive
from unspool.sources.opening import recording_from
from unspool.sources.recording import Input, Recording
from unspool.sources.unwinding import Unwinding


def archived_recording(source: Input, unwinding: Unwinding) -> Recording:
    if unwinding.locator.archive:
        raise UnspoolError(source.name, "it holds another archive", "unpack it with tar")
    archive = Archive(source.name, source.file)
    if archive.holds_dump:
        raise UnspoolError(source.name, "it holds a dump", "read it with `unspool stack`")
    unwinding = dataclasses.replace(
        unwinding,
        locator=unwinding.locator.with_archive(archive),
        kallsyms=unwinding.kallsyms or archive.kallsyms,
    )
    first, *others = map(archive.open, archive.inputs)
    size = sum(archive.extent(member)[1] for member in archive.inputs)
    return recording_from(Input(source.name, first, None, size, others), unwinding)
