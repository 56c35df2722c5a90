"""A stack unwinder and call-graph profiler for Linux ELF programs on many architectures.

The names in `__all__` are the API; see docs/library.md. They are imported on first use, so that
the command starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from unspool.api import attach, backtrace, connect, open, signature
    from unspool.cursor import Cursor
    from unspool.errors import UnspoolError, UnwindError
    from unspool.export.writing import Tables
    from unspool.frames import End, Frame, Kind, Method
    from unspool.outputs.crash_page import crash_page
    from unspool.profile.crashes import Build, Crash, Group, group
    from unspool.reports.comparing import Comparison, Difference, compare
    from unspool.reports.difference_rows import TotalDifference
    from unspool.reports.library import FunctionCost, Profile, StackCost
    from unspool.session import Session
    from unspool.stacks import Cause, CauseKind, Signal, Stack, Stacks, Wait
    from unspool.walk.mappings import Mapping
    from unspool.walk.snapshot import Snapshot

__version__ = "0.1.0"

__all__ = [
    "Build",
    "Cause",
    "CauseKind",
    "Comparison",
    "Crash",
    "Cursor",
    "Difference",
    "End",
    "Frame",
    "FunctionCost",
    "Group",
    "Kind",
    "Mapping",
    "Method",
    "Profile",
    "Session",
    "Signal",
    "Snapshot",
    "Stack",
    "StackCost",
    "Stacks",
    "Tables",
    "TotalDifference",
    "UnspoolError",
    "UnwindError",
    "Wait",
    "__version__",
    "attach",
    "backtrace",
    "compare",
    "connect",
    "crash_page",
    "group",
    "open",
    "signature",
]

_HOMES = {
    "api": ("attach", "backtrace", "connect", "open", "signature"),
    "cursor": ("Cursor",),
    "errors": ("UnspoolError", "UnwindError"),
    "export.writing": ("Tables",),
    "frames": ("End", "Frame", "Kind", "Method"),
    "outputs.crash_page": ("crash_page",),
    "profile.crashes": ("Build", "Crash", "Group", "group"),
    "reports.comparing": ("Comparison", "Difference", "compare"),
    "reports.difference_rows": ("TotalDifference",),
    "reports.library": ("FunctionCost", "Profile", "StackCost"),
    "session": ("Session",),
    "stacks": ("Cause", "CauseKind", "Signal", "Stack", "Stacks", "Wait"),
    "walk.mappings": ("Mapping",),
    "walk.snapshot": ("Snapshot",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"unspool.{home}"), name)
        raise AttributeError(f"module 'unspool' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
