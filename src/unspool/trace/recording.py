"""A run of a program under QEMU, as an exact recording. It runs when its profile is read."""

import logging
import signal
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from unspool.background import start_thread
from unspool.errors import FormatError, UnspoolError
from unspool.frames import Frame
from unspool.modules.analysed import AnalysedBinary
from unspool.profile.model import CALLS, INSTRUCTIONS, Profile, Sample
from unspool.profile.patterns import Pattern, hint
from unspool.sources.live.command import Command
from unspool.sources.recording import Recording
from unspool.sources.unwinding import Unwinding
from unspool.trace.blocks import Code
from unspool.trace.feed import Feed
from unspool.trace.functions import Files, Functions
from unspool.trace.qemu import Plugin, Qemu
from unspool.trace.results import Results
from unspool.trace.tracker import Thread, Tracker

log = logging.getLogger(__name__)

_EXECS = ("execve", "execveat", "fexecve")


@dataclass(frozen=True)
class Tracing:
    start_at: Sequence[str]
    stop_at: Sequence[str]
    keeps_stubs: bool


def _feed(qemu: Qemu) -> Feed:
    plugin = qemu.plugin()
    if isinstance(plugin, Plugin):
        from unspool.trace.rings import Rings

        return Rings(qemu, plugin)
    from unspool.trace.log import Log

    qemu.check()
    log.warning(
        "%s loads no plugin (%s), so its log is read, which is hundreds of times slower; %s",
        qemu.path,
        plugin.cause,
        plugin.advice,
    )
    return Log(qemu)


def _pass_on_signals(command: Command) -> None:
    """From here on, a signal that would end us is the program's to act on."""
    ending = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
    caught = {number for number in ending if signal.getsignal(number) != signal.SIG_IGN}
    signal.pthread_sigmask(signal.SIG_BLOCK, caught)

    def take() -> None:
        while info := signal.sigwaitinfo(caught):
            if info.si_pid:  # the terminal's own have reached it
                command.send(info.si_signo, unless_it_ends=True)

    start_thread(take)


class TracedRecording(Recording):
    def __init__(self, qemu: Qemu, tracing: Tracing, unwinding: Unwinding) -> None:
        super().__init__(qemu.words[0])
        self._qemu, self._tracing, self._feed = qemu, tracing, self.enter_context(_feed(qemu))
        self._switches = {
            "--start-at": list(map(Pattern, tracing.start_at)),
            "--stop-at": list(map(Pattern, tracing.stop_at)),
        }
        self.locator = unwinding.locator
        self.files = Files(unwinding.locator, qemu.sysroot)
        self._functions = Functions(*self._switches.values())
        self._code = Code(
            qemu.arch, self.files, self._functions, self._feed.translation, unwinding.lines
        )
        self._tracker = Tracker(self._code, tracing.keeps_stubs)
        self._results = Results(
            self._code, self._tracker, tracing.keeps_stubs, unwinding.tail_calls
        )
        steps = self._results.steps
        self.profile = Profile(self.name, self._batches(), self._results.stacks, steps.__getitem__)
        self.profile.summed = self.profile.exact = True
        self.profile.instruction_counts = self._results.instruction_counts
        self.status, self.signal = 0, 0  # as a shell gives it; the one that ended the program
        self._threads: dict[int, Thread] = {}

    @property
    def events(self) -> list[str]:
        return [INSTRUCTIONS, CALLS]

    def binary_of(self, module: str, build_id: str | None) -> AnalysedBinary | None:
        return self.files.binaries.get(module)

    def _batches(self) -> Iterator[list[Sample]]:
        self._run()
        yield self._results.samples(self._qemu.program.name)

    def _run(self) -> None:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it is ignored, statuses are thrown away
        command = self._qemu.command(self._feed.options)
        try:
            _pass_on_signals(command)
            command.start()
            first = Thread(collects=not self._tracing.start_at)
            self._threads = self._feed.run(command, self._tracker, first)
        except FormatError as error:
            raise UnspoolError(self.name, str(error), "mend its wild writes first") from error
        finally:
            command.send(signal.SIGKILL)
            self.status, self.signal = command.wait(), command.signal
        if not self._code.blocks:
            cause = f"{self._qemu.path} did not start it"
            raise UnspoolError(self.name, cause, "check --qemu and --sysroot")

    def stacks(self) -> dict[int, list[Frame]]:
        """Where each thread was when the program ended, by its number."""
        return {number: self._results.stack(thread) for number, thread in self._threads.items()}

    def remarks(self) -> Iterator[str]:
        names = [function.name or "" for function in self._functions]
        for option, patterns in self._switches.items():
            for pattern in patterns:
                if pattern not in self._functions.matched:
                    advice = hint(pattern.text, names)
                    yield f"{option} {pattern.text} matches no function that ran; {advice}"
        if count := self._tracker.ambiguous:
            yield (
                f"{count:,} jumps out of functions could have reached more than one frame of a "
                "recursion; the innermost was taken, so inclusive costs there may be off"
            )
        if count := self._tracker.strays:
            yield (
                f"{count:,} jumps reached a function that was not on the stack, as a coroutine's "
                "do; it is shown under the function that jumped"
            )
        if any(name.lstrip("_") in _EXECS for name in names):
            yield "what the program started with exec was not traced"
        yield from self.files.problems
        yield from self._feed.remarks()
