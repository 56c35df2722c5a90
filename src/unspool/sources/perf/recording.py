"""A perf.data recording, as a profile."""

import contextlib
import logging
import shutil
import struct
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO

from unspool.binary.locate import Locator
from unspool.errors import FormatError, UnspoolError
from unspool.profile.model import Profile, Sample
from unspool.profile.stacks import StackTree
from unspool.rules.candidates import DEFAULT_METHODS, Methods
from unspool.sources.naming import Namer
from unspool.sources.perf.header import PIPE_HEADER_SIZE, Header
from unspool.sources.perf.machine import Machine
from unspool.sources.perf.samples import SampleReader
from unspool.sources.perf.sideband import Sideband
from unspool.sources.perf.stream import RecordStream
from unspool.sources.tasks import Tasks
from unspool.walk.site import Site
from unspool.walk.walker import Walker

log = logging.getLogger(__name__)

_MAX_DEPTH = 1 << 14  # a stack copy holds no more words
_ADVICE = "give a whole file that `perf record` wrote on x86, ARM, AArch64, PowerPC or RISC-V"


class Recording(contextlib.ExitStack):
    """`path` is a file, a pipe, the folder of `perf record --threads`, or "-"."""

    def __init__(
        self,
        path: Path,
        locator: Locator,
        kallsyms: Path | None = None,
        lines: bool = True,
        methods: Methods = DEFAULT_METHODS,
    ) -> None:
        super().__init__()
        self.name = "standard input" if str(path) == "-" else str(path)
        self.size: int | None = None
        self.on_progress: Callable[[int], None] = lambda bytes_read: None
        with self._reporting_errors(), contextlib.ExitStack() as files:
            self.header, self._stream = self._open(path, files)
            self.push(files.pop_all())
        self.machine = Machine(self.header, locator, kallsyms)
        self.tasks = Tasks(locator, self.machine.build_id_of)
        self.sideband = Sideband(self.header, self.machine, self.tasks)
        self.walker, stacks = Walker(partial(Site, methods), _MAX_DEPTH), StackTree()
        reader = SampleReader(self.walker, stacks, self.tasks, self.sideband)
        namer = Namer(self.walker, self.machine.kernel_frame, lines)
        self.profile = Profile(self.name, self._batches(reader), stacks, namer.frames)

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

    def _open(self, path: Path, files: contextlib.ExitStack) -> tuple[Header, RecordStream]:
        file: BinaryIO = sys.stdin.buffer
        if str(path) != "-":
            path = path / "data" if path.is_dir() else path
            file = files.enter_context(path.open("rb"))
            self.size = path.stat().st_size or None
        start = file.read(PIPE_HEADER_SIZE)
        header = Header(start)
        if not header.piped:
            if not file.seekable():  # the build-ids and the architecture come last
                source, file = file, files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
                file.write(start)
                shutil.copyfileobj(source, file)
            header.read_file(file)
        others = []
        if header.has_thread_files and self.size:
            others = [p for p in sorted(path.parent.glob("data.[0-9]*")) if p.is_file()]
            self.size += sum(other.stat().st_size for other in others)
        threads: list[BinaryIO] = [files.enter_context(other.open("rb")) for other in others]
        return header, RecordStream(header, file, threads)

    def _batches(self, reader: SampleReader) -> Iterator[list[Sample]]:
        stream, count = self._stream, 0
        with self._reporting_errors():
            for until, keep in stream.releases():
                self.on_progress(stream.bytes_read)
                if batch := reader.drain(stream.queue, until, keep):
                    count += len(batch)
                    yield batch
        damage = stream.damage or ("perf did not finish it" if self.header.unfinished else None)
        if not count:
            advice = _ADVICE if damage else "record for longer, or at a higher frequency"
            raise UnspoolError(
                self.name, f"it holds no samples{f', and {damage}' if damage else ''}", advice
            )
        if damage:
            log.warning("%s is cut short (%s); using its %d samples", self.name, damage, count)
        if skipped := reader.damaged + self.sideband.damaged:
            log.warning("%s: left out %d damaged records", self.name, skipped)
