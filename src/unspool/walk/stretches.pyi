from unspool.modules.analysed import AnalysedBinary
from unspool.rule import Place
from unspool.rules.candidates import Methods
from unspool.rules.ordinary import Stretch

class Stretches:
    def __init__(self, binary: AnalysedBinary, methods: Methods) -> None: ...
    def settle(self, place: Place) -> tuple[Stretch, int, int | None, bytes | None] | None:
        """Its stretch, its function, what is called there, and its first Rule if that is known."""
