"""What the tests share. Apart from running the command, nothing here uses unspool."""

from .command import DEMO, UNSPOOL, Stack, refusal, script, unspool
from .perfdata import PID, STACK, Event, PerfData
from .programs import Program, assemble, build, demo_program, library, with_lld
from .tools import LIBC_ROWS, ROWS, binutil, output, require, require_row

__all__ = [
    "DEMO",
    "LIBC_ROWS",
    "PID",
    "ROWS",
    "STACK",
    "UNSPOOL",
    "Event",
    "PerfData",
    "Program",
    "Stack",
    "assemble",
    "binutil",
    "build",
    "demo_program",
    "library",
    "output",
    "refusal",
    "require",
    "require_row",
    "script",
    "unspool",
    "with_lld",
]
