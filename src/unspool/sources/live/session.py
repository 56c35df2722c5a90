"""One live recording: its command, its drainer, and the signals that end it."""

import contextlib
import os
import pickle
import signal
import socket
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO, NoReturn, cast

from unspool.background import start_thread
from unspool.errors import UnspoolError
from unspool.modules.host import host_kernel_build_id
from unspool.sources import libc
from unspool.sources.live import running
from unspool.sources.live.channel import Outlet, channel
from unspool.sources.live.command import Command
from unspool.sources.live.drainer import Drainer
from unspool.sources.live.pinned import PinnedFiles
from unspool.sources.live.pinning import Pinner
from unspool.sources.live.plan import PREFIX, Sampled, Sampling, name_of, pids_of
from unspool.sources.live.sampler import EVERY_PROCESS, Sampler
from unspool.sources.perf.container import empty_header
from unspool.sources.perf.machine import KERNEL
from unspool.sources.process import leader_in

_TIME_IS_UP, _DONE = b"t", b"d"


def _leader(pid: int) -> int:
    """Of the process that a thread belongs to."""
    with contextlib.suppress(OSError):
        return leader_in(Path(f"/proc/{pid}/status").read_bytes()) or pid
    return pid


class Session(contextlib.ExitStack):
    """Nothing runs before `start`.

    Raises UnspoolError if the kernel refuses. Closing it waits for the command, and sets `status`.
    """

    def __init__(self, target: Sampled, sampling: Sampling, open_files: int | None = None) -> None:
        super().__init__()
        self.sampling, self.status = sampling, 0
        self.name, self._pids, self._command = name_of(target), [EVERY_PROCESS], None
        self._timed_out = self._finished = False
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it is ignored, statuses are thrown away
        if pids := pids_of(target):
            self._pids = sorted(set(map(_leader, pids)))
        elif target and isinstance(target, Sequence):
            self._command = Command(target, open_files)
            self._pids = [self._command.pid]
            self.callback(self._wait_for, self._command)
        try:
            self._fork_drainer()
        except BaseException:
            self.close()
            raise

    def _wait_for(self, command: Command) -> None:
        if not self._finished:  # the recording failed
            command.send(signal.SIGTERM)
        status = command.wait()
        self.status = 0 if self._timed_out and status == 128 + signal.SIGTERM else status

    def _fork_drainer(self) -> None:
        (inlet, outlet), listing = channel(), libc.memory_file("pinned files")
        self._control, theirs = socket.socketpair()
        if not (pid := os.fork()):
            inlet.close()
            self._control.close()
            self._drain(theirs, Pinner(listing), outlet)
        outlet.close()
        theirs.close()
        self.callback(os.waitpid, pid, 0)
        self.callback(os.close, listing)
        self.enter_context(self._control)
        self.records = cast(BinaryIO, self.enter_context(inlet))
        self.pinned_files = PinnedFiles(listing, pid)
        with self._control.makefile("rb") as answers:
            answer = pickle.load(answers)
        if isinstance(answer, UnspoolError):
            raise answer
        self.header, host = empty_header(PREFIX), os.uname()
        self.header.events, self.has_kernel_frames = answer
        self.cpus = os.cpu_count() or 1
        self.header.hostname, self.header.release = host.nodename, host.release
        self.header.machine, self.header.command_line = host.machine, ["unspool", *sys.argv[1:]]
        if build_id := host_kernel_build_id():
            self.header.build_ids[KERNEL] = build_id

    def _drain(self, control: socket.socket, pinner: Pinner, outlet: Outlet) -> NoReturn:
        """The drainer's life. It holds the files until the other end of `control` is closed."""
        try:
            os.setsid()  # out of the terminal's reach
            try:
                sampler = Sampler(self.name, self.sampling, self._pids, bool(self._command))
            except UnspoolError as error:
                control.sendall(pickle.dumps(error))
                raise BrokenPipeError from None
            drainer = Drainer(sampler, pinner, outlet)
            drainer.describe(running.kernel_records() if sampler.granted.kernel else ())
            control.sendall(pickle.dumps((sampler.events, sampler.granted.kernel)))
            if control.recv(1):
                if not self._command:
                    drainer.attach(self.sampling)
                timed_out = drainer.run(self.sampling.seconds, control.fileno())
                drainer.finish()
                control.sendall(_TIME_IS_UP if timed_out else _DONE)
                outlet.flush()
                outlet.close()
                while control.recv(1):
                    pass
        except ConnectionError:
            pass
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(0)

    def start(self) -> None:
        """From here on, a signal that would end us ends the recording."""
        ignored = {n for n in signal.Signals if signal.getsignal(n) == signal.SIG_IGN}
        caught = {signal.SIGINT, signal.SIGTERM, *({signal.SIGHUP, signal.SIGQUIT} - ignored)}
        signal.pthread_sigmask(signal.SIG_BLOCK, caught)
        self._control.sendall(b"!")
        if self._command:
            self._command.start()
        start_thread(lambda: self._take_signals(caught, ignored))
        self._outcome = start_thread(self._take_outcome)

    def _take_signals(self, caught: set[signal.Signals], ignored: set[signal.Signals]) -> None:
        while info := signal.sigwaitinfo(caught):
            with contextlib.suppress(OSError):
                self._control.sendall(b"!")
            if self._command and info.si_pid:  # the terminal's own have reached the command
                number = signal.SIGTERM if info.si_signo in ignored else info.si_signo
                self._command.send(number, unless_it_ends=True)

    def _take_outcome(self) -> None:
        with contextlib.suppress(OSError):
            outcome = self._control.recv(1)
            self._finished, self._timed_out = bool(outcome), outcome == _TIME_IS_UP
        if self._timed_out and self._command:
            self._command.send(signal.SIGTERM)

    def ended_well(self) -> bool:
        """Once the records have ended: False if the drainer was killed."""
        self._outcome.join()
        return self._finished
