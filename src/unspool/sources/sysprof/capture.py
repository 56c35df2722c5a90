"""A Sysprof capture, as a profile."""

import contextlib
import logging
from collections.abc import Callable, Iterator

from unspool.errors import FormatError, UnspoolError
from unspool.profile.model import Profile, Sample
from unspool.profile.stacks import StackTree
from unspool.sources.holes import describe_holes
from unspool.sources.jit.finding import Origin
from unspool.sources.recording import Input, SampledRecording
from unspool.sources.sysprof.kernel import Kernel
from unspool.sources.sysprof.samples import SampleReader
from unspool.sources.sysprof.sideband import Sideband
from unspool.sources.sysprof.stream import TYPE_AT, FrameStream, Type
from unspool.sources.unwinding import Unwinding
from unspool.walk.mappings import Mappings
from unspool.walk.naming import Namer

log = logging.getLogger(__name__)

_ADVICE = "give a whole capture that Sysprof wrote"


class Capture(SampledRecording):
    copy_option = "sysprof-cli --stack-size, or `unspool record`"
    copy_size_option = "a stack size of {}"

    def __init__(self, source: Input, unwinding: Unwinding) -> None:
        super().__init__(source, unwinding.methods)
        with self._reporting_errors():
            self.stream = stream = FrameStream(source.file)
            early_frames = stream.early_frames((Type.MAP, Type.FORK, Type.FILE_CHUNK))
        self.sideband = Sideband(stream.prefix, unwinding.locator, early_frames)
        self.tasks, stacks = self.sideband.tasks, StackTree()
        here = unwinding.locator.assumes_host
        self.tasks.origin = Origin(
            source.path, lambda: here, live=here and not source.file.seekable()
        )
        self.reader = SampleReader(self.walker, stacks, self.sideband, stream.prefix == ">")
        self._kernel, self._has_all_chunks = (
            Kernel(stream.prefix, unwinding.kallsyms),
            bool(early_frames),
        )
        for frame in early_frames:
            if frame[TYPE_AT] == Type.FILE_CHUNK:
                self._kernel.take_chunk(frame)
        namer = Namer(self.walker, self._kernel.frame, unwinding.lines, unwinding.tail_calls)
        self.profile = Profile(self.name, self._batches(), stacks, namer.frames)

    @property
    def stack_size(self) -> int:
        return self.reader.largest_copy

    @property
    def stopped_early(self) -> int:
        return self.reader.stopped_early

    def mappings_of(self, pid: int) -> Mappings:
        return self.sideband.mappings(pid)

    def remarks(self) -> Iterator[str]:
        yield from self._remarks_on_copies()
        if self._kernel.lacks_names:
            yield "kernel frames have no names; give the target's /proc/kallsyms with --kallsyms"

    @contextlib.contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UnspoolError(self.name, error.strerror or str(error), _ADVICE) from error
        except FormatError as error:
            raise UnspoolError(self.name, str(error), _ADVICE) from error

    def frames(self) -> Iterator[list[bytes]]:
        """As they come. Read these or the profile, not both."""
        with self._reporting_errors():
            yield from self.stream.batches()

    def _batches(self) -> Iterator[list[Sample]]:
        read_as: dict[int, Callable[[bytes], Sample | None]]
        read_as = {Type.SAMPLE: self.reader.from_chain, Type.STACK_USER: self.reader.from_copy}
        count = unusable = 0
        for frames in self.frames():
            self.on_progress(self.stream.bytes_read)
            batch: list[Sample] = []
            for frame in frames:
                if not (read := read_as.get(frame[TYPE_AT])):
                    if batch and frame[TYPE_AT] in (Type.MAP, Type.FORK):
                        yield batch  # while its mappings hold
                        batch = []
                    self._take(frame)
                elif sample := read(frame):
                    batch.append(sample)
                    count += 1
                else:
                    unusable += 1
            if batch:
                yield batch
        damage = self.stream.damage
        holes = self.stream.holes and describe_holes(self.stream.holes)
        if not count:
            damage = holes or damage
            cause = "none of its samples is usable" if unusable else "it holds no samples"
            advice = _ADVICE if damage or unusable else "record for longer, with CPU sampling on"
            raise UnspoolError(self.name, f"{cause}, and {damage}" if damage else cause, advice)
        self.tasks.refuse_if_unsupported(self.name)
        if holes:
            log.warning("%s is damaged (%s); using its other %d samples", self.name, holes, count)
        if damage:
            log.warning("%s is cut short (%s); using its %d samples", self.name, damage, count)
        if unusable:
            log.warning(
                "%s: left out %d samples, damaged or with no registers", self.name, unusable
            )

    def _take(self, frame: bytes) -> None:
        if frame[TYPE_AT] != Type.FILE_CHUNK:
            self.sideband.take(frame)
        elif not self._has_all_chunks:
            self._kernel.take_chunk(frame)
