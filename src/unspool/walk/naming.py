"""From the walk's steps to named frames."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from unspool.analysis.tail_calls import Function
from unspool.frames import Frame, Kind, Method
from unspool.modules.analysed import AnalysedBinary
from unspool.rule import Place
from unspool.symbolize.lines import NOWHERE, BreakpadLines
from unspool.walk.known_frames import KnownFrames, frames_in_file, tail_call_frames
from unspool.walk.proofs import left_by_tail_calls
from unspool.walk.site import Site, Step
from unspool.walk.walker import Walker

if TYPE_CHECKING:
    from unspool.binary.breakpad import SymbolFile

KernelFrame = Callable[[int, Method, bool], Frame]  # (address, method, interrupted)


class TailCall(NamedTuple):
    """A function that was left by a jump."""

    name: str | None
    start: int
    in_callers_file: bool  # or else in that of the function which runs


class Namer:
    """`frames` gives those of a step by its number, and `frames_at` the same the long way."""

    def __init__(
        self, walker: Walker, kernel_frame: KernelFrame | None, lines: bool, tail_calls: bool = True
    ) -> None:
        self._kernel_frame, self._lines, self._tail_calls = kernel_frame, lines, tail_calls
        self.frames = KnownFrames(walker, self.frames_at, _tail_calls, lines, tail_calls).frames

    def frames_at(self, step: Step) -> tuple[Frame, ...]:
        """Innermost first."""
        site, address, method = step.site, step.address, step.method
        if site is None:
            assert self._kernel_frame
            return (self._kernel_frame(address, method, step.interrupted),)
        kind, place = site.kind(step.trampoline), site.place_to_name(step.trampoline)
        module, binary = site.module, site.binary
        if not module or not site.is_mapped:
            return (Frame(address, kind, method),)
        if not binary or not place:
            frame = Frame(address, kind, method, module=module.path, build_id=module.build_id)
            if helper := site.helper():
                offset = address - helper.start
                return (frame._replace(function=helper.name, function_offset=offset),)
            if module.symbol_file:
                return self._by_symbol_file(frame, module.symbol_file, site)
            lookup = address - (not step.interrupted)
            generated = kind is Kind.CALL and module.jit and module.jit.function_at(lookup)
            return (generated.named(frame, lookup, self._lines) if generated else frame,)
        function = binary.names.function_at(place)
        sources = binary.names.sources_at(place.lookup) if self._lines else NOWHERE
        frames = frames_in_file(
            address, kind, method, module.path, module.build_id, place.address, function, sources
        )
        callee = step.callee if self._tail_calls and site.call else None
        if callee and callee.module and callee.binary and (running := callee.function()):
            left = _tail_calls(site, callee.binary, running)
            return tail_call_frames(address, method, left, module, callee.module) + frames
        return frames

    def _by_symbol_file(self, frame: Frame, symbols: "SymbolFile", site: Site) -> tuple[Frame, ...]:
        """A Breakpad file does not tell the binary's own addresses, so the frames have none."""
        from unspool.symbolize.demangle import function_name  # which a warm cache does without

        lookup = site.offset - (not site.interrupted and frame.kind is Kind.CALL)
        *inlined, real = BreakpadLines(symbols).at(lookup) if self._lines else NOWHERE
        frames = [
            frame._replace(kind=Kind.INLINE, function=each.function, file=each.file, line=each.line)
            for each in inlined
        ]
        frame = frame._replace(file=real.file, line=real.line)
        if function := symbols.function_at(lookup):
            offset = site.offset - function.start
            frame = frame._replace(function=function_name(function.name), function_offset=offset)
        return *frames, frame


def _tail_calls(caller: Site, binary: AnalysedBinary, running: int) -> tuple[TailCall, ...]:
    """Those between a call and the function that starts at `running`, innermost first."""
    found = []
    for code, start in reversed(left_by_tail_calls(caller, Function(binary.analysis, running))):
        home = binary if code.binary is binary else caller.binary
        assert home
        name = home.names.function_at(Place(start, interrupted=True)).name
        found.append(TailCall(name, start, in_callers_file=home is caller.binary))
    return tuple(found)
