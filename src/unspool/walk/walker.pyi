from collections.abc import Callable

from unspool.arch import Arch
from unspool.binary.module import Module
from unspool.frames import Method
from unspool.walk.site import Site

class Walker:
    def __init__(
        self,
        make_site: Callable[[Arch, Module | None, int, bool, bool | None], Site],
        depth: int,
        /,
    ) -> None: ...
    def step(self, number: int) -> tuple[Site | None, int, Method, bool, bool]:
        """A frame's site (None in the kernel), run-time address and method; whether it was
        interrupted; and whether it is a signal trampoline's."""
