"""The files and functions that a run has met."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from unspool.binary.symbols import Symbol
from unspool.errors import UnspoolError
from unspool.modules.analysed import AnalysedBinary
from unspool.modules.locate import Locator
from unspool.modules.module import is_file
from unspool.profile.patterns import Pattern
from unspool.symbolize.demangle import function_name
from unspool.trace.tracker import Trait
from unspool.trace.translation import File, Spot, Translation


class Function(NamedTuple):
    start: Spot
    name: str | None
    traits: int
    is_stub: bool = False


class Files:
    def __init__(self, locator: Locator, sysroot: Path | None) -> None:
        self._locator, self._sysroot = locator, sysroot and sysroot.resolve()
        self._opened: dict[str, File | None] = {}
        self._biases: dict[int, File] = {}
        self.problems: list[str] = []
        self.binaries: dict[str, AnalysedBinary] = {}  # by the path that the program knows

    def spot(self, block: Translation) -> Spot:
        file = self._open(block.path) if block.path else None
        if file and (address := file.binary.code_address(block.offset)) is not None:
            self._biases[block.address - address] = file
            return Spot(file, address)
        for bias, file in self._biases.items():  # a BSS PLT is mapped from no file
            segment = file.binary.segment_at(block.address - bias)
            if segment and segment.executable and segment.writable:
                return Spot(file, block.address - bias)
        return Spot(None, block.address)

    def _open(self, name: str) -> File | None:
        if name not in self._opened:
            path, root = Path(name), self._sysroot
            known_as = f"/{path.relative_to(root)}" if root and path.is_relative_to(root) else name
            try:
                self.binaries[known_as] = self._locator.open(path)
                self._opened[name] = File(self.binaries[known_as], known_as)
            except UnspoolError:
                self._opened[name] = None
                if is_file(name):
                    self.problems.append(f"{name} cannot be read, so its functions have no names")
        return self._opened[name]


def _symbol_of(binary: AnalysedBinary, start: int) -> Symbol | None:
    symbol = binary.symbols.at(start)
    reaches_over = symbol and symbol.start != start and binary.is_listed_without_size(symbol)
    return None if reaches_over else symbol


class Functions(list[Function]):
    """Numbered from 1."""

    def __init__(self, starts: Sequence[Pattern], stops: Sequence[Pattern]) -> None:
        super().__init__([Function(Spot(None, 0), None, 0)])
        self._switches = {Trait.STARTS: starts, Trait.STOPS: stops}
        self.at: dict[Spot, int] = {}  # by start
        self.matched: set[Pattern] = set()

    def number(self, start: Spot, trait: int = 0, name: str | None = None) -> int:
        """Of the function that starts here. The other arguments count if it is new."""
        if (number := self.at.get(start)) is None:
            number = self.at[start] = len(self)
            self.append(self._new(start, int(trait), name))
        return number

    def _new(self, start: Spot, traits: int, name: str | None) -> Function:
        if traits == Trait.STUB:
            return Function(start, name, traits, is_stub=True)
        symbol = start.file and _symbol_of(start.file.binary, start.address)
        if symbol and traits != Trait.TRAMPOLINE:
            name = function_name(symbol.name)
        for trait, patterns in self._switches.items():
            if name and (matching := {pattern for pattern in patterns if pattern.matches(name)}):
                traits |= trait
                self.matched |= matching
        return Function(start, name, traits)
