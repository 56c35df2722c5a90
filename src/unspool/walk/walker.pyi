from collections.abc import Callable

from unspool.arch import Arch
from unspool.binary.module import Module
from unspool.walk.site import Site, Step

class Walker:
    def __init__(
        self,
        make_site: Callable[[Arch, Module | None, int, bool, bool | None], Site],
        depth: int,
        /,
    ) -> None: ...
    def step(self, number: int) -> Step: ...
