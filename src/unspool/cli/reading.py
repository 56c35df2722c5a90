"""Reading a recording for a command: with progress while it runs, and a summary after."""

import contextlib
import gc
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from unspool.cli.output import say
from unspool.errors import UnspoolError
from unspool.native.huge_pages import use_huge_pages
from unspool.profile.filters import Filters
from unspool.reports.reading import prepare
from unspool.reports.summary import summary
from unspool.sources.opening import open_recording
from unspool.sources.recording import Recording
from unspool.sources.unwinding import Unwinding
from unspool.writing import spare

_PATIENCE_SECONDS = 0.5
_USUAL = Path("unspool.data"), Path("perf.data")  # what `record` and `perf record` write


def usual_recording() -> Path:
    """For a command that is given no file."""
    found = list(filter(os.path.exists, _USUAL))
    if not found:
        cause = f"it has no {' and no '.join(map(str, _USUAL))}"
        raise UnspoolError("this folder", cause, "name a file, or make one with `unspool record`")
    if found[1:]:
        say(f"reading {found[0]}, not {found[1]}")
    return found[0]


def _show_progress(recording: Recording) -> None:
    """Starts a bar once the run has proved long. It ends when the recording is read."""
    began = time.monotonic()

    def start(bytes_read: int) -> None:
        if time.monotonic() - began < _PATIENCE_SECONDS:
            return
        from unspool.cli.progress import bar_of_bytes

        bar = bar_of_bytes("Unwinding", redirect_stdout=False)
        task = recording.enter_context(bar).add_task("", total=recording.size)
        recording.on_progress = lambda done: bar.update(task, completed=done)

    recording.on_progress = start


@contextlib.contextmanager
def summarized(recording: Recording, lead: str = "") -> Iterator[Recording]:
    """Closes the recording, and prints its summary with `lead` before each line."""
    gc.disable()  # what a run keeps is a cache, and what it drops has no cycles
    with recording:
        yield recording
    say(*(lead + line for line in summary(recording)))


@contextlib.contextmanager
def reading(
    path: Path,
    unwinding: Unwinding,
    output: Path | None,
    progress: bool = True,
    filters: Filters | None = None,
    lead: str = "",
    by_period: bool = False,
) -> Iterator[Recording]:
    spare(output, [path, path / "data"], "the recording itself")
    use_huge_pages()
    with summarized(open_recording(path, unwinding), lead) as recording:
        prepare(recording, unwinding, filters or Filters(), by_period)
        recording.look_ahead()
        if progress and sys.stderr.isatty():
            _show_progress(recording)
        yield recording
