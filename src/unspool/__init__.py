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
    from unspool.frames import End, Frame, Kind, Method
    from unspool.profile.crashes import Build, Crash, Group, group
    from unspool.session import Session
    from unspool.stacks import Cause, CauseKind, Signal, Stack, Stacks, Wait
    from unspool.walk.mappings import Mapping
    from unspool.walk.snapshot import Snapshot

__version__ = "0.1.0"

__all__ = [
    "Build",
    "Cause",
    "CauseKind",
    "Crash",
    "Cursor",
    "End",
    "Frame",
    "Group",
    "Kind",
    "Mapping",
    "Method",
    "Session",
    "Signal",
    "Snapshot",
    "Stack",
    "Stacks",
    "UnspoolError",
    "UnwindError",
    "Wait",
    "__version__",
    "attach",
    "backtrace",
    "connect",
    "group",
    "open",
    "signature",
]

_HOMES = (
    "errors",
    "frames",
    "stacks",
    "walk.mappings",
    "walk.snapshot",
    "profile.crashes",
    "session",
    "cursor",
    "api",
)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in __all__:
            for home in _HOMES:
                if found := vars(import_module(f"unspool.{home}")).get(name):
                    return found
        raise AttributeError(f"module 'unspool' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
