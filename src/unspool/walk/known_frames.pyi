from collections.abc import Callable, Iterable

from unspool.frames import Frame, Kind, Method
from unspool.modules.analysed import AnalysedBinary
from unspool.modules.module import Module
from unspool.symbolize.lines import Sources
from unspool.symbolize.names import Function
from unspool.walk.naming import TailCall
from unspool.walk.site import Site, Step
from unspool.walk.walker import Walker

def frames_in_file(
    address: int,
    kind: Kind,
    method: Method,
    path: str,
    build_id: str | None,
    in_file: int,
    function: Function,
    sources: Sources,
) -> tuple[Frame, ...]:
    """The inline frames at an address, and then the real one."""

def tail_call_frames(
    address: int, method: Method, tail_calls: Iterable[TailCall], caller: Module, callee: Module
) -> tuple[Frame, ...]: ...

class KnownFrames:
    def __init__(
        self,
        walker: Walker,
        frames_at: Callable[[Step], tuple[Frame, ...]],
        tail_calls_at: Callable[[Site, AnalysedBinary, int], Iterable[TailCall]],
        lines: bool,
        tail_calls: bool,
        /,
    ) -> None:
        """`frames_at` names the steps that are in no file."""
    def frames(self, number: int) -> tuple[Frame, ...]:
        """Of a step, innermost first."""
