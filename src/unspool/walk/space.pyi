from collections.abc import Callable

from unspool.arch import Arch
from unspool.modules.module import Module
from unspool.walk.mappings import Mapping, Mappings

class AddressSpace:
    @property
    def arch(self) -> Arch: ...
    @property
    def mappings(self) -> Mappings: ...
    def __init__(
        self, arch: Arch, mappings: Mappings, module_of: Callable[[Mapping, Arch], Module]
    ) -> None: ...
