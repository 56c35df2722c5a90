"""Runs a library in a fork of this process, on input that may crash it or keep it busy."""

import atexit
import contextlib
import faulthandler
import gc
import os
import pickle
import resource
import signal
import threading
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn, TypeVar

T = TypeVar("T")
_WAITING = 10  # times the CPU time, by the clock

_forking = threading.Lock()  # a child must not inherit the end that another writes to
_children = set[int]()
os.register_at_fork(after_in_child=_children.clear)


class Failed(Exception):
    """The text says how."""


@atexit.register
def _end_children() -> None:
    for pid in list(_children):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def isolated(work: Callable[[], T], seconds: int, memory: int | None = None) -> T:
    """The result of `work`, which gets that much CPU time and more memory. Raises Failed."""
    try:
        with _forking:
            reading, writing = os.pipe()
            try:
                if not (pid := os.fork()):
                    os.close(reading)
                    _serve(work, seconds, memory, writing)
            except OSError:
                os.close(reading)
                raise
            finally:
                os.close(writing)
    except OSError as error:
        raise Failed(f"no process can be started: {error.strerror}") from error
    _children.add(pid)
    try:
        with os.fdopen(reading, "rb") as answers:
            answer: T | Failed = pickle.load(answers)
    except (EOFError, pickle.UnpicklingError):
        answer = Failed(f"its reader crashed, or took more than {seconds} seconds")
    finally:
        _children.remove(pid)
        with contextlib.suppress(ProcessLookupError, ChildProcessError):  # if SIGCHLD is ignored
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
    if isinstance(answer, Failed):
        raise answer
    return answer


def _limit_growth(memory: int) -> None:
    with contextlib.suppress(OSError, ValueError):  # no /proc, or the user's own limit is lower
        pages = int(Path("/proc/self/statm").read_bytes().split()[0])
        most = pages * resource.getpagesize() + memory
        resource.setrlimit(resource.RLIMIT_AS, (most, most))


def _serve(work: Callable[[], object], seconds: int, memory: int | None, writing: int) -> NoReturn:
    try:
        gc.disable()  # the finalizers are the parent's
        faulthandler.disable()
        with os.fdopen(writing, "wb") as answers, open(os.devnull, "wb") as quiet:  # noqa: PTH123
            os.dup2(quiet.fileno(), 2)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            with contextlib.suppress(ValueError):  # the user's own limit is lower
                resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
            if memory:
                _limit_growth(memory)
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(_WAITING * seconds)  # on a lock that another thread held at the fork
            try:
                answer = work()
            except Exception as error:
                answer = Failed(str(error).partition("\n")[0] or type(error).__name__)
            pickle.dump(answer, answers)
    finally:
        os._exit(0)
