"""Keeps a recorder and its qemu on one core, where taking turns is quickest."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def on_one_core() -> Iterator[None]:
    """Takes a core that no other recorder holds. If there is none, nothing is pinned."""
    allowed = os.sched_getaffinity(0)
    with socket.socket(socket.AF_UNIX) as claim:
        for core in sorted(allowed, reverse=True):
            try:  # an abstract name has one owner, and vanishes with it
                claim.bind(f"\0unspool-referee-core-{core}")
            except OSError:
                continue
            os.sched_setaffinity(0, {core})
            break
        try:
            yield
        finally:
            os.sched_setaffinity(0, allowed)
