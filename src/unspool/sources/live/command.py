"""The command that is recorded. It starts as it would have from the shell."""

import contextlib
import os
import resource
import signal
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from unspool.background import start_thread
from unspool.errors import UnspoolError

Environment = dict[bytes, bytes]

_GRACE_SECONDS = 0.25


def first_environment() -> Environment:
    """Python adds LC_CTYPE to its own."""
    entries = Path("/proc/self/environ").read_bytes().split(b"\0")
    return dict(entry.partition(b"=")[::2] for entry in entries if entry.find(b"=") > 0)


class Command:
    """A child that waits to `start`, so that it can be sampled from its first instruction."""

    def __init__(
        self, words: Sequence[str], open_files: int | None, environment: Environment | None = None
    ) -> None:
        self._name, self.signal = words[0], 0  # the one that ended it
        (waiting, self._go), (self._errors, reporting) = os.pipe(), os.pipe()
        self.pid = os.fork()
        if not self.pid:
            self._become(words, open_files, environment, waiting, reporting)
        os.close(waiting)
        os.close(reporting)
        self._started, self._ended = False, threading.Event()

    def _become(
        self,
        words: Sequence[str],
        open_files: int | None,
        environment: Environment | None,
        waiting: int,
        reporting: int,
    ) -> NoReturn:
        try:
            os.close(self._go)
            for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them
                signal.signal(number, signal.SIG_DFL)
            if open_files is not None:
                most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
                resource.setrlimit(resource.RLIMIT_NOFILE, (open_files, most))
            environment = first_environment() if environment is None else environment
            if os.read(waiting, 1):
                os.execvpe(words[0], list(words), environment)
        except (OSError, ValueError) as error:
            os.write(reporting, str(getattr(error, "strerror", error)).encode())
        finally:
            os._exit(127)

    def start(self) -> None:
        self._started = True
        with contextlib.suppress(BrokenPipeError):
            os.write(self._go, b"!")
        if cause := os.read(self._errors, 1000).decode():
            raise UnspoolError(self._name, f"cannot be run ({cause})", "check the command")
        start_thread(self._watch)

    def _watch(self) -> None:
        """Leaves it a zombie, so that its number stays its own."""
        with contextlib.suppress(ChildProcessError):
            os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT)
        self._ended.set()

    def ends_within(self, seconds: float | None) -> bool:
        return self._ended.wait(seconds)

    def send(self, number: int, unless_it_ends: bool = False) -> None:
        """A signal to our whole process group has reached it already."""
        if not self._ended.wait(_GRACE_SECONDS * unless_it_ends):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(self.pid, number)

    def wait(self) -> int:
        """Its exit status, as a shell gives it."""
        if not self._started:
            os.kill(self.pid, signal.SIGKILL)
        code = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        self._ended.set()
        self.signal = max(-code, 0)
        return code if code >= 0 else 128 - code
