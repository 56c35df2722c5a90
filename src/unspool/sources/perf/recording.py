"""A perf.data recording, as a profile."""

import contextlib
import logging
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from unspool.arch.supported import FAMILIES
from unspool.binary.elf import ElfFile
from unspool.errors import FormatError, UnspoolError
from unspool.profile.model import OFF_CPU, Profile, Sample
from unspool.profile.stacks import StackTree
from unspool.sources.holes import describe_holes
from unspool.sources.jit.finding import Origin
from unspool.sources.perf.header import PIPE_HEADER_SIZE, Header
from unspool.sources.perf.machine import Machine
from unspool.sources.perf.notes import methods_by_code
from unspool.sources.perf.samples import SampleReader
from unspool.sources.perf.sideband import Sideband
from unspool.sources.perf.stream import RecordStream
from unspool.sources.recording import Input, SampledRecording
from unspool.sources.tasks import Tasks
from unspool.sources.unwinding import Unwinding
from unspool.walk.naming import Namer

log = logging.getLogger(__name__)

_ADVICE = f"give a whole file that `perf record` wrote on {FAMILIES}"


class PerfRecording(SampledRecording):
    def __init__(self, source: Input, unwinding: Unwinding) -> None:
        super().__init__(source, unwinding.methods)
        with self._reporting_errors(), contextlib.ExitStack() as files:
            self.header, self._stream = self._open(source, files)
            self.push(files.pop_all())
        self.machine = Machine(self.header, unwinding.locator, unwinding.kallsyms)
        self.locator = unwinding.locator
        self.tasks = Tasks(unwinding.locator, self.machine.build_id_of)
        self.tasks.origin = Origin(source.path, self._is_here, self.header.build_ids.get)
        self.tasks.differs = self._differs
        self.sideband = Sideband(self.header, self.machine, self.tasks)
        stacks = StackTree()
        self._reader = SampleReader(self.walker, stacks, self.tasks, self.sideband)
        self._reader.stored_methods = methods_by_code(unwinding.methods)
        namer = Namer(self.walker, self.machine.kernel_frame, unwinding.lines, unwinding.tail_calls)
        self.profile = Profile(self.name, self._batches(), stacks, namer.frames)

    def look_ahead(self) -> None:
        self.machine.reads_ahead = True
        if self.tasks.origin.file:
            self._stream.read_ahead()

    def _differs(self, path: str, elf: ElfFile) -> str | None:
        """perf's own recordings have inodes instead, which `FilesByInode` goes by."""
        return self.tasks.differs_from_recorded(path, elf) if self.header.is_by_record else None

    def _advise_as_recorded(self) -> None:
        if self.header.is_by_record:
            self.copy_option, self.copy_size_option = "a --stack-size above 0", "--stack-size {}"
            self.loss_advice = "record with a lower --frequency or --stack-size"

    def _is_here(self) -> bool:
        return self.header.hostname in ("", os.uname().nodename)

    @property
    def events(self) -> list[str]:
        return [event.name for event in self.header.events if not event.is_dummy]

    @property
    def stack_size(self) -> int:
        return max(event.stack_size for event in self.header.events)

    @property
    def lost(self) -> int:
        return self.sideband.lost

    @property
    def kallsyms(self) -> Path | None:
        return self.machine.kallsyms_used

    @property
    def kernel(self) -> str | None:
        header = self.header
        return f"{header.machine} {header.release}" if header.release else None

    @property
    def stopped_early(self) -> int:
        return self._reader.stopped_early

    def advice_on_chains(self) -> str:
        events = self.header.events
        if any(event.has_call_stack for event in events):
            return (
                "the processor's branch records hold only the last 16 or 32 calls, none from "
                "before the recording, and lose count at an exception or a signal; "
                f"for whole stacks record with {self.copy_option}"
            )
        if any(event.is_perfs_wait for event in events):
            return (
                "the kernel followed frame pointers, as it always does for perf's waits; "
                "for whole stacks use `unspool record --off-cpu`"
            )
        return super().advice_on_chains()

    def remarks(self) -> Iterator[str]:
        yield from self._remarks_on_copies()
        if self.machine.lacks_kernel_names:
            yield f"kernel frames have no names; {self._advice_on_kernel_names()}"

    def _advice_on_kernel_names(self) -> str:
        return "give the target's /proc/kallsyms with --kallsyms"

    @contextlib.contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UnspoolError(self.name, error.strerror or str(error), _ADVICE) from error
        except FormatError as error:
            raise UnspoolError(self.name, str(error), _ADVICE) from error
        except struct.error as error:
            raise UnspoolError(self.name, "its header is damaged", _ADVICE) from error

    def _open(self, source: Input, files: contextlib.ExitStack) -> tuple[Header, RecordStream]:
        file, path = source.file, source.path
        start = file.read(PIPE_HEADER_SIZE)
        header = Header(start)
        if not header.piped:
            if not file.seekable():  # the build-ids and the architecture come last
                import shutil
                import tempfile

                file = files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
                file.write(start)
                shutil.copyfileobj(source.file, file)
            header.read_file(file)
        others = []
        if header.has_thread_files and path and self.size:
            others = [p for p in sorted(path.parent.glob("data.[0-9]*")) if p.is_file()]
            self.size += sum(other.stat().st_size for other in others)
        threads: list[BinaryIO] = [files.enter_context(other.open("rb")) for other in others]
        return header, RecordStream(header, file, [*threads, *source.others])

    def _batches(self) -> Iterator[list[Sample]]:
        stream, reader, count = self._stream, self._reader, 0
        with self._reporting_errors():
            for until, keep in stream.releases():
                self.on_progress(stream.bytes_read)
                if not count:  # a pipe's events come with its records
                    self.profile.has_waits = OFF_CPU in self.events
                if batch := reader.drain(stream.queue, until, keep):
                    count += len(batch)
                    yield batch
        if batch := self.sideband.waits.unfinished(stream.queue.latest):
            count += len(batch)
            yield batch
        self._advise_as_recorded()
        self._check(count, reader.damaged + self.sideband.damaged)

    def _check(self, count: int, skipped: int) -> None:
        """Once it has been read."""
        damage = self._stream.damage or (
            "its recorder did not finish it" if self.header.unfinished else None
        )
        holes = self._stream.holes and describe_holes(self._stream.holes)
        if self._stream.lost_compressed:
            holes = f"{holes}, as compressed records cannot be read past a hole"
        if not count:
            cause = holes or damage
            advice = _ADVICE if cause else "record for longer, or at a higher frequency"
            raise UnspoolError(
                self.name, f"it holds no samples{f', and {cause}' if cause else ''}", advice
            )
        self.tasks.refuse_if_unsupported(self.name)
        if holes:
            log.warning("%s is damaged (%s); using its other %d samples", self.name, holes, count)
        if damage:
            log.warning("%s is cut short (%s); using its %d samples", self.name, damage, count)
        if skipped:
            log.warning("%s: left out %d damaged records", self.name, skipped)
