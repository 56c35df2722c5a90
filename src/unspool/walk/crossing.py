"""What may be believed beyond a change of stack in Go, where a sample's copy does not reach.

The runtime calls C, the vDSO and much of itself on the thread's own stack, but leaves the frame
pointer alone. So the kernel's chain runs on into the goroutine's stack. stitcher.pyx follows it,
and asks here about each pair of neighbours that it has not seen.
"""

from typing import NamedTuple

from unspool.analysis.go_callers import Callers, GoCall
from unspool.analysis.tail_calls import Function, Jumps
from unspool.arch.model import Call
from unspool.binary.go import GoFunction
from unspool.modules.analysed import AnalysedBinary
from unspool.rule import Proof
from unspool.rules.go import INJECTED, comes_back
from unspool.walk.proofs import proof_of_calling
from unspool.walk.site import Site

_GROWS, _CALLS_BACK, _CALLS_C = "runtime.morestack", "runtime.cgocallback", "runtime.cgocall"


class Switch(NamedTuple):
    """A frame whose caller is on another stack."""

    needs_below: str | None = None  # the goroutine is held still only while this function runs
    saved_depth: int | None = None  # see `Go.saved_depth`


class Link(NamedTuple):
    """An entry of the chain that is accepted."""

    skipped: int | None = None  # a return address that the chain passed over, in the callee's file
    has_gap: bool = False  # it passed over frames that cannot be told
    is_in_c: bool = False  # it is left out: frames in C need not keep records
    is_root: bool = False


def go_function(site: Site | None) -> GoFunction | None:
    if not (site and site.binary and site.place):
        return None
    return site.binary.go.at(site.place.lookup)


def is_in(site: Site, name: str) -> bool:
    function = go_function(site)
    return function is not None and function.name == name


def switch_at(site: Site) -> Switch | None:
    function = go_function(site)
    if not (function and function.switches and site.binary and site.place):
        return None
    if function.name == _GROWS:  # it also preempts, and then the goroutine runs on elsewhere
        return Switch(needs_below="runtime.copystack")
    return Switch(saved_depth=site.binary.go_rules.saved_depth(function, site.place))


def link(below: Site | None, callee: Site, caller: Site) -> Link | None:
    """None unless `caller` can be the entry after `callee`. A switch has called `below`."""
    running, calling = go_function(callee), go_function(caller)
    if not (running and callee.binary and callee.place) or running.name in INJECTED:
        return None
    if running.name == _CALLS_BACK:
        return _out_of_c(caller)
    if not calling or not (caller.call or calling.name == "runtime.goexit"):
        return None
    found = Link(is_root=calling.name == "runtime.goexit")
    target = None if found.is_root or not caller.call else caller.call.target
    if running.name == _GROWS:  # called from a prologue, before the function has a record
        return found._replace(has_gap=True)
    if running.switches and not comes_back(running):
        return None
    if callee.binary.go.frame_size(running, callee.place.lookup):
        if target == running.start or (target is None and not running.switches):
            return found
        # A change of stack is never called through a pointer, and is where a chain may go astray.
        needed = Proof.CERTAIN if running.switches else Proof.POSSIBLE
        return found if proof_of_calling(caller, callee) >= needed else None
    calls = _skipped_calls(callee.binary, running, go_function(below), target)
    if len(calls) == 1:
        return found._replace(skipped=calls[0].returns_to)
    return found._replace(has_gap=True) if calls or target is None else None


def _skipped_calls(
    binary: AnalysedBinary, frameless: GoFunction, closure: GoFunction | None, target: int | None
) -> list[GoCall]:
    """Those that can have entered a function with no record, as `systemstack` is before Go 1.21.

    The chain lacks its caller: the next entry follows the call of that caller, to `target`.
    """
    callers = binary.go_callers
    if target is None:
        return callers.calls_with_closure(frameless, closure) if closure else []
    skipped = binary.go.at(target)
    calls = callers.calls(skipped, frameless) if skipped else []
    return [call for call in calls if closure and closure.start in call.pointers] or calls


def _out_of_c(caller: Site) -> Link:
    """The chain is taken up again where Go called the C that has called back."""
    table = caller.binary and caller.binary.go
    called = table and caller.call and table.at(caller.call.target or 0)
    resumes = called and called.name in (_CALLS_C, "runtime.asmcgocall")
    return Link(has_gap=True, is_in_c=not resumes)


def callers_of_c(below: Site, switch: Site, depth: int) -> Callers:
    """Of `asmcgocall`, for when the C that it runs has put something else in the frame pointer.

    cgo makes a function in Go for each in C, and the code of that one points at it.
    """
    binary, running, start = switch.binary, go_function(switch), below.function()
    if not (binary and running and switch.place and below.binary and start):
        return Callers()
    table, callers = binary.go, binary.go_callers
    in_c = Function(below.binary.analysis, start)
    ways = [call for each in table.named(_CALLS_C) for call in callers.calls(each, running)]
    if len(ways) != 1:
        return Callers()
    (way,) = ways
    depth -= callers.frame_bytes(running, switch.place.lookup)
    depth -= callers.frame_bytes(way.caller, way.returns_to - 1)
    calls = [call for call in callers.calls_of(way.caller) if _runs(binary, call, in_c)]
    outer = callers.at_depth(calls, depth)
    return outer._replace(returns=(way.returns_to, *outer.returns)) if outer.returns else outer


def _runs(binary: AnalysedBinary, call: GoCall, in_c: Function) -> bool:
    """Whether the C function that a call of `cgocall` passes is this one, or jumps to it."""
    table = binary.go
    passed = (at for at in call.pointers if binary.is_code(at) and not table.at(at))
    return any(Jumps(binary.analysis, Call(at), in_c).proof() is Proof.CERTAIN for at in passed)
