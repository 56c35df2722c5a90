from collections.abc import Callable

from unspool.arch import Arch
from unspool.binary.module import Module
from unspool.frames import End, Method
from unspool.walk.site import Site, Step
from unspool.walk.space import AddressSpace

class Walker:
    stitches: bool  # whether a Stitcher may add to its stacks
    def __init__(
        self,
        make_site: Callable[[Arch, Module | None, int, bool, bool | None], Site],
        depth: int,
        /,
    ) -> None: ...
    def step(self, number: int) -> Step: ...
    def methods(self) -> list[Method]:
        """Of every step so far."""
    def walk_thread(
        self,
        space: AddressSpace,
        values: dict[int, int],
        read: Callable[[int, int], bytes],
        cut: bool,
        depth: int,
        keep: bool,
    ) -> tuple[list[int], End, list[dict[int, int]]]:
        """The steps from these registers, by slot; and with `keep`, the registers of each."""
