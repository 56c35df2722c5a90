from collections.abc import Callable

from unspool.frames import End, Method
from unspool.rules.candidates import Methods
from unspool.walk.site import Step
from unspool.walk.space import AddressSpace

class Walker:
    ignores_load_addresses: bool  # a step in a file then has the file's own address
    def __init__(self, methods: Methods, depth: int, /) -> None: ...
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
    def stack_pointers(self) -> list[int]:
        """In each step of the last walk."""
