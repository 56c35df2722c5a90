"""A Dask cluster as an Executor. Dask is an optional extra, and only this module imports it."""

import contextlib
import logging
import time
import warnings
from collections.abc import Iterator
from typing import Any

from unspool.errors import UnspoolError
from unspool.fleet.workers import Workers

log = logging.getLogger(__name__)

_CONNECT_SECONDS = 10
_WARN_SECONDS, _GIVE_UP_SECONDS = 10, 300  # with no worker; a cloud can take minutes to start one
_LEAST_JOBS = 4  # a cluster may still be growing


@contextlib.contextmanager
def dask_workers(address: str, jobs: int | None) -> Iterator[Workers]:
    """For the command, as it silences Dask's own log, which tells of a death in a traceback."""
    try:
        from distributed import Client
    except ImportError:
        advice = "install it with: pip install 'unspool[cluster]'"
        raise UnspoolError("--cluster", "it needs Dask", advice) from None
    for theirs in map(logging.getLogger, ("distributed", "tornado", "asyncio")):
        theirs.handlers, theirs.propagate = [logging.NullHandler()], False
    warnings.filterwarnings("ignore", module="distributed")
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except Exception as error:  # its kind depends on the address, and on who answers there
        cause = (
            f"no Dask scheduler answers ({str(error).splitlines()[0] if str(error) else error!r})"
        )
        advice = "give the address that `dask scheduler` prints, such as tcp://head:8786"
        raise UnspoolError(address, cause, advice) from None
    try:
        jobs = jobs or max(len(client.nthreads()), _LEAST_JOBS)
        executor = client.get_executor(pure=False)
        yield Workers(jobs, executor, name=address, while_waiting=_Watch(client, address))
    finally:
        with contextlib.suppress(OSError):
            client.close(timeout=_CONNECT_SECONDS)


class _Watch:
    """Dask would wait for ever for a worker to join."""

    def __init__(self, client: Any, address: str) -> None:
        self._client, self._address = client, address
        self._empty_since: float | None = None
        self._has_warned = False

    def __call__(self) -> None:
        try:
            has_workers = self._client.nthreads(callback_timeout=_GIVE_UP_SECONDS)
        except Exception:
            raise UnspoolError(self._address, "the scheduler has gone", "start it again") from None
        now = time.monotonic()
        self._empty_since = None if has_workers else self._empty_since or now
        waited = now - (self._empty_since or now)
        advice = f"start some with `dask worker {self._address}`"
        if waited > _GIVE_UP_SECONDS:
            raise UnspoolError(self._address, "it has no workers", advice)
        if waited > _WARN_SECONDS and not self._has_warned:
            self._has_warned = True
            log.warning("%s: waiting for workers; %s", self._address, advice)
