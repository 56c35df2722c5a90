"""Runs a library in a fork of this process, on input that may crash it or keep it busy."""

import atexit
import contextlib
import faulthandler
import gc
import os
import pickle
import resource
import signal
import socket
import threading
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, NoReturn

_IDLE_SECONDS = 1
_WAITING = 10  # times the CPU time, by the clock
_LONGEST_MESSAGE = 1 << 18


class _Child(NamedTuple):
    pid: int
    channel: socket.socket


class Isolated:
    """Calls `work` in a child, where each call gets so much CPU time, and all so much more memory.

    A fork takes milliseconds, so one child serves until it has been idle for a second.
    """

    _child: _Child | None

    def __init__(self, work: Callable[[str], str], seconds: float, memory: int) -> None:
        self._work, self._seconds, self._memory = work, seconds, memory
        self._forget_child()
        os.register_at_fork(after_in_child=self._forget_child)
        atexit.register(self._end_child)

    def __call__(self, text: str) -> str | None:
        """None if it fails in a new child. An older one may only have been idle too long.

        Raises OSError if the input is not to blame, as when there can be no child.
        """
        with self._lock:
            with contextlib.suppress(OSError):
                if self._child and (answer := self._ask(text)):
                    return answer
            return self._ask(text)

    def _ask(self, text: str) -> str | None:
        answer: str | None = None
        try:
            self._child = self._child or self._fork()
            self._child.channel.send(pickle.dumps(text), socket.MSG_NOSIGNAL)
            answer = pickle.loads(self._child.channel.recv(_LONGEST_MESSAGE))
        except (EOFError, pickle.UnpicklingError):  # the input has cost the child its life
            pass
        finally:
            if answer is None:  # also after Ctrl-C, or the next call would get this one's answer
                self._end_child()
        return answer

    def _forget_child(self) -> None:
        self._child = None
        self._lock = threading.Lock()

    def _end_child(self) -> None:
        child, self._child = self._child, None
        if child:
            child.channel.close()
            # The program that uses the library may have reaped it, and its pid be another's.
            with contextlib.suppress(ChildProcessError, ProcessLookupError):
                if not os.waitpid(child.pid, os.WNOHANG)[0]:
                    os.kill(child.pid, signal.SIGKILL)
                    os.waitpid(child.pid, 0)

    def _fork(self) -> _Child:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            ours.settimeout(_WAITING * self._seconds)
            if not (pid := os.fork()):
                self._serve(theirs)
        return _Child(pid, ours)

    def _serve(self, channel: socket.socket) -> NoReturn:
        try:
            gc.disable()  # the finalizers are the parent's
            faulthandler.disable()
            # Whoever reads from one of the parent's pipes waits for every writer to close it.
            os.closerange(0, channel.fileno())
            os.closerange(channel.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
            signal.signal(signal.SIGPROF, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals() - {signal.SIGPROF})
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            _limit_growth(self._memory)
            channel.settimeout(_IDLE_SECONDS)
            while question := channel.recv(_LONGEST_MESSAGE):
                signal.setitimer(signal.ITIMER_PROF, self._seconds)
                channel.send(pickle.dumps(self._work(pickle.loads(question))))
        finally:
            os._exit(0)


def _limit_growth(memory: int) -> None:
    with contextlib.suppress(OSError, ValueError):  # no /proc, or the user's own limit is lower
        pages = int(Path("/proc/self/statm").read_bytes().split()[0])
        most = pages * resource.getpagesize() + memory
        resource.setrlimit(resource.RLIMIT_AS, (most, most))
