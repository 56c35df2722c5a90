"""From the walk's steps to named frames."""

from collections.abc import Callable

from unspool.frames import Frame, Kind, Method
from unspool.symbolize.demangle import function_name
from unspool.symbolize.names import function_at, sources_at
from unspool.walk.site import Site
from unspool.walk.walker import Walker

KernelFrame = Callable[[int, Method, bool], Frame]  # (address, method, interrupted)


class Namer:
    def __init__(self, walker: Walker, kernel_frame: KernelFrame, lines: bool) -> None:
        self._walker, self._kernel_frame, self._lines = walker, kernel_frame, lines

    def frames(self, step: int) -> tuple[Frame, ...]:
        site, address, method, interrupted, trampoline = self._walker.step(step)
        if site is None:
            return (self._kernel_frame(address, method, interrupted),)
        kind = Kind.SIGNAL if trampoline or site.trampoline else Kind.CALL
        return self._user_frames(site, address, kind, method)

    def _user_frames(
        self, site: Site, address: int, kind: Kind, method: Method
    ) -> tuple[Frame, ...]:
        module, binary, place = site.module, site.binary, site.place
        if not module:
            return (Frame(address, kind, method),)
        if not binary or not place:
            return (Frame(address, kind, method, module=module.path, build_id=module.build_id),)
        lookup = place.address if kind is Kind.SIGNAL else place.lookup
        name, start = function_at(binary, lookup)
        home = module.path, binary.elf.build_id, place.address
        file = line = None
        inlined = []
        if self._lines:
            *inlined, (_, file, line) = sources_at(binary, lookup)
        offset = None if start is None else place.address - start
        return (
            *(
                Frame(address, Kind.INLINE, method, s and function_name(s), None, f, n, *home)
                for s, f, n in inlined
            ),
            Frame(address, kind, method, name, offset, file, line, *home, start),
        )
