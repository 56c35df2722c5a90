"""The user's command that leads to a board's shell, such as ssh, and the bytes through it."""

import contextlib
import fcntl
import os
import select
import signal
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from unspool.board.script import COMMAND_LINE
from unspool.errors import UnspoolError

_PIPE_SIZE = 1 << 20  # it takes what comes while the unwinder keeps our reader from running
_COMPLAINTS_KEPT = 4096
_PARTING_SECONDS = 5  # for the agent to end its command and itself


class Lost(Exception):
    """The connection has ended, or is of no more use. The text says how."""


def _has_terminal() -> bool:
    """Whether we are in its foreground."""
    try:
        with Path("/dev/tty").open("rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def _stand_apart() -> None:
    """A signal for our process group ends the recording, after which there is more to fetch.

    At a terminal the command must stay in that group, to be able to ask for a password.
    """
    for number in signal.SIGINT, signal.SIGQUIT:
        signal.signal(number, signal.SIG_IGN)
    if not _has_terminal():
        os.setsid()


class Connection:
    """One thread may read while another writes."""

    def __init__(self, name: str, words: Sequence[str]) -> None:
        try:
            self._process = subprocess.Popen(
                [*words, COMMAND_LINE],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                preexec_fn=_stand_apart,
            )
        except OSError as error:
            cause = f"{words[0]} cannot be run ({error.strerror})"
            raise UnspoolError(name, cause, "install it, or name another with --via") from error
        assert self._process.stdin and self._process.stdout and self._process.stderr
        self._input, self._output = self._process.stdin, self._process.stdout
        self._errors = self._process.stderr
        with contextlib.suppress(OSError):
            fcntl.fcntl(self._output, fcntl.F_SETPIPE_SZ, _PIPE_SIZE)
        os.set_blocking(self._input.fileno(), False)
        self._poll = select.poll()
        for pipe in self._output, self._errors:
            self._poll.register(pipe, select.POLLIN)
        self._unread, self._complaints = bytearray(), b""

    def write(self, data: bytes, seconds: float) -> None:
        """`seconds` is the longest that it may go without progress."""
        rest, poll = memoryview(data), select.poll()
        poll.register(self._input, select.POLLOUT)
        while rest:
            if not poll.poll(seconds * 1000):
                raise Lost(f"it took no input for {seconds:g} s")
            try:
                rest = rest[os.write(self._input.fileno(), rest) :]
            except BlockingIOError:
                continue
            except BrokenPipeError:
                return  # the reader will find out why

    def _take_complaints(self) -> None:
        if more := os.read(self._errors.fileno(), _COMPLAINTS_KEPT):
            self._complaints = (self._complaints + more)[-_COMPLAINTS_KEPT:]
        else:
            self._poll.unregister(self._errors)

    def forget_complaints(self) -> None:
        """Those so far were a banner."""
        self._complaints = b""

    def _fill(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while ready := dict(self._poll.poll(max(deadline - time.monotonic(), 0) * 1000)):
            if self._errors.fileno() in ready:
                self._take_complaints()
            if self._output.fileno() in ready:
                if not (data := os.read(self._output.fileno(), _PIPE_SIZE)):
                    raise Lost(self._last_words())
                self._unread += data
                if (self._process.poll() or 0) < 0:  # though what it started has the pipes still
                    raise Lost("it was killed")
                return
            if time.monotonic() > deadline:
                break
        raise Lost(f"it was silent for {seconds:g} s")

    def _last_words(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        if self._errors.fileno() in dict(self._poll.poll(0)):
            self._take_complaints()
        if lines := self._complaints.decode(errors="replace").strip().splitlines():
            return lines[-1][:300].rstrip(". ")
        if (status := self._process.returncode) is None:
            return "it was closed"
        return f"it ended with status {status}" if status >= 0 else "it was killed"

    def read(self, size: int, seconds: float) -> bytes:
        while len(self._unread) < size:
            self._fill(seconds)
        data = bytes(self._unread[:size])
        del self._unread[:size]
        return data

    def read_line(self, longest: int, seconds: float) -> bytes:
        """Or that much of one."""
        while (end := self._unread.find(b"\n", 0, longest)) < 0 and len(self._unread) < longest:
            self._fill(seconds)
        return self.read(end + 1 or longest, seconds)

    def cut(self) -> None:
        self._process.kill()

    def close(self, patiently: bool) -> None:
        """The end of its input is what ends the agent. Nobody may be writing."""
        self._input.close()
        hang_up = select.poll()
        hang_up.register(self._output, 0)
        if hang_up.poll(_PARTING_SECONDS * 1000 * patiently):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(1)
        self._process.terminate()  # ssh then puts the terminal right, if it was asking something
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        self._process.kill()
        self._process.wait()
