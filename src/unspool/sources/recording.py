"""What the commands and the library need of a recording, whatever its format."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import BinaryIO, NamedTuple

from unspool.errors import UnspoolError
from unspool.memo import Memo
from unspool.modules.analysed import AnalysedBinary
from unspool.modules.locate import Locator, NotFound
from unspool.modules.module import is_file
from unspool.profile.filters import Filtered, Filters
from unspool.profile.model import Profile
from unspool.rules.candidates import Methods
from unspool.sources.tasks import Tasks
from unspool.stacks import Stack
from unspool.walk.mappings import Mappings
from unspool.walk.walker import Walker

LARGEST_COPY = 65528  # of a stack, by the kernel
NO_COPY = (
    "these samples have no copy of a stack, as in a kernel thread, during exec or exit, "
    "or when the stack has just grown"
)
_MAX_DEPTH = 1 << 14  # a stack copy holds no more words


class Input(NamedTuple):
    name: str  # for messages
    file: BinaryIO  # at its first byte; it may be a pipe
    path: Path | None = None  # of a regular file
    size: int | None = None
    others: Sequence[BinaryIO] = ()  # its other files, if they do not lie beside `path`


class Recording(contextlib.ExitStack):
    """A profile and what is known about it. A format makes one from an Input and an Unwinding."""

    profile: Profile
    locator: Locator | None = None  # for the code of its functions

    def __init__(self, name: str, size: int | None = None) -> None:
        super().__init__()
        self.name, self.size = name, size
        self.on_progress: Callable[[int], None] = lambda bytes_read: None

    @property
    def events(self) -> list[str]:
        """In the order in which the user gave them, if that is known."""
        return []

    @property
    def lost_share(self) -> float:
        """Of its samples, those that never reached it. Known once it has been read."""
        return 0

    def ignore_load_addresses(self) -> None:
        """For an output that shows none. A program's processes then share their stacks."""

    def look_ahead(self) -> None:
        """Lets it prepare, in other threads, to name the frames of what it reads."""

    def remarks(self) -> Iterator[str]:
        """The last lines of the summary."""
        return iter(())

    def binary_of(self, module: str, build_id: str | None) -> AnalysedBinary | None:
        """The file of the frames that have these, once it has been read."""
        if self.locator and is_file(module) and "\0" not in module:
            for arch in self.locator.arches_of(module, build_id):
                with contextlib.suppress(NotFound):
                    return self.locator.find(module, build_id, arch)
        return None

    def filter(self, filters: Filters, strict: bool = True) -> None:
        """Before it is read. Unless `strict`, it is only a warning that no sample passes."""
        if filters:
            self.profile = Filtered(self.profile, filters, lambda: self.events, strict)

    def samples(self) -> Iterator[Stack]:
        """As the library gives them."""
        profile = self.profile
        frames_of = Memo(profile.frames_of).__getitem__
        for batch in profile.batches():
            for sample in batch:
                fields = sample.as_dict()
                del fields["stack"]
                steps, end = profile.stacks.steps(sample.stack), profile.stacks.end(sample.stack)
                frames = tuple(chain.from_iterable(map(frames_of, steps)))
                yield Stack(**fields, source=profile.source, end=end, frames=frames)

    def sampled(self, user: str) -> "SampledRecording":
        """For a `user` that cannot do with sums."""
        if not isinstance(self, SampledRecording):
            cause = f"it holds sums, and {user} needs samples"
            raise UnspoolError(self.name, cause, "give a perf.data or a Sysprof capture")
        return self


class SummedRecording(Recording):
    """Needs no unwinding. profile/summed.py builds its profile, and `remarks` are its summary."""

    def __init__(self, profile: Profile, events: list[str], remarks: Sequence[str] = ()) -> None:
        super().__init__(profile.source)
        self.profile, self._events, self._remarks = profile, events, remarks

    @property
    def events(self) -> list[str]:
        return self._events

    def remarks(self) -> Iterator[str]:
        return iter(self._remarks)


class SampledRecording(Recording):
    """Samples that are unwound as they are read. A subclass sets `tasks` and `profile`."""

    tasks: Tasks
    cpus = 1  # that its machine had, at least

    # What the summary advises, in the terms of the tool that records.
    copy_option = "--call-graph dwarf"
    copy_size_option = "--call-graph dwarf,{}"
    loss_advice = "record with a lower -F or a larger --mmap-pages"

    def __init__(self, source: Input, methods: Methods) -> None:
        super().__init__(source.name, source.size)
        self.walker = Walker(methods, _MAX_DEPTH)

    def ignore_load_addresses(self) -> None:
        self.walker.ignores_load_addresses = True

    def binary_of(self, module: str, build_id: str | None) -> AnalysedBinary | None:
        named = (each for each in self.tasks.modules.values() if each.path == module)
        return next((each.binary for each in named if each.build_id == build_id), None)

    @property
    def stack_size(self) -> int:
        """How many bytes of each stack were copied, at most."""
        return 0

    @property
    def stopped_early(self) -> int:
        """How many stacks are truncated though their copy had room for more."""
        return 0

    def _remarks_on_copies(self) -> Iterator[str]:
        if count := self.stopped_early:
            yield (
                f"{count:,} copies stop at an untouched page, as in a large local array, and a "
                "larger size will not mend them; build with -fstack-clash-protection"
            )

    def advice_on_chains(self) -> str:
        """Why the stacks that end as `callchain` do, and what would make them whole."""
        if self.stack_size:
            return NO_COPY
        advice = f"for whole stacks record with {self.copy_option}"
        return f"the kernel followed frame pointers; {advice}"

    @property
    def lost(self) -> int:
        """How many samples never reached the recording."""
        return 0

    @property
    def lost_share(self) -> float:
        lost = self.lost
        return lost / (lost + sum(self.profile.whole.tally.endings().values())) if lost else 0

    @property
    def kallsyms(self) -> Path | None:
        """The file that kernel frames have been named from, if it is not in the recording."""
        return None

    @property
    def kernel(self) -> str | None:
        """What tells its kernel from another, if that is known."""
        return None

    def keep_files(self) -> dict[str, str]:
        """A live one copies what it needs for later. Returns entries for its table of build-ids."""
        return {}

    def mappings_of(self, pid: int) -> Mappings:
        """Those that the latest batch of samples was unwound in."""
        return self.tasks.processes[pid].mappings
