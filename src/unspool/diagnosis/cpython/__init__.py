from collections.abc import Iterator

from unspool.diagnosis.process import Process
from unspool.stacks import Stack


def with_python_frames(process: Process, stacks: Iterator[Stack]) -> Iterator[Stack]:
    return stacks
