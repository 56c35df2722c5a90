"""From the walk's steps to named frames."""

from collections.abc import Callable, Iterator

from unspool.frames import Frame, Kind, Method
from unspool.rule import Place
from unspool.walk.known_frames import KnownFrames
from unspool.walk.site import Site, Step
from unspool.walk.walker import Walker

KernelFrame = Callable[[int, Method, bool], Frame]  # (address, method, interrupted)


class Namer:
    def __init__(
        self, walker: Walker, kernel_frame: KernelFrame | None, lines: bool, tail_calls: bool = True
    ) -> None:
        self._shows_tail_calls = tail_calls
        self._kernel_frame, self._lines = kernel_frame, lines
        name = f"frames {lines=} {tail_calls=}"
        self.frames = KnownFrames(walker, self.frames_at, self._lasts, name).frames

    def _lasts(self, site: Site) -> bool:
        if not site.binary or not site.place:
            return False
        return not self._lines or site.binary.names.lines.lasting

    def frames_at(self, step: Step) -> tuple[Frame, ...]:
        site, address, method = step[:3]
        if site is None:
            assert self._kernel_frame
            return (self._kernel_frame(address, method, step.interrupted),)
        kind = Kind.SIGNAL if step.trampoline or site.trampoline else Kind.CALL
        module, binary, place = site.module, site.binary, site.place
        if not module or not site.is_mapped:
            return (Frame(address, kind, method),)
        if not binary or not place:
            frame = Frame(address, kind, method, module=module.path, build_id=module.build_id)
            lookup = address - (not step.interrupted)
            generated = kind is Kind.CALL and module.jit and module.jit.function_at(lookup)
            return (generated.named(frame, lookup, self._lines) if generated else frame,)
        if site.call and binary.go.at(place.lookup):
            kind = Kind.CALL  # a handler has only made the interrupted code call it
        if kind is Kind.SIGNAL:  # no call precedes it, but the pc may be just past its end
            place = place._replace(interrupted=not (step.trampoline and site.sigreturn))
        name, start, suffix = binary.names.function_at(place)
        home = module.path, binary.elf.build_id, place.address
        callee = step.callee if self._shows_tail_calls else None
        frames = list(self._tail_calls(step, site, callee)) if callee else []
        file = line = None
        if self._lines:
            *inlined, (_, file, line) = binary.names.sources_at(place.lookup)
            frames += [
                Frame(address, Kind.INLINE, method, s, None, f, n, *home) for s, f, n in inlined
            ]
        offset = None if start is None else place.address - start
        return (
            *frames,
            Frame(address, kind, method, name, offset, file, line, *home, start, suffix),
        )

    def _tail_calls(self, step: Step, site: Site, callee: Site) -> Iterator[Frame]:
        for code, start in reversed(site.left_by_tail_calls(callee)):
            home = site if code.binary is site.binary else callee
            module, binary = home.module, home.binary
            assert binary
            yield Frame(
                step.address,
                Kind.TAIL_CALL,
                step.method,
                binary.names.function_at(Place(start, interrupted=True)).name,
                module=module.path if module else None,
                build_id=binary.elf.build_id,
                function_address=start,
            )
