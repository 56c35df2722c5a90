from unspool.analysis.decoder import Decoder
from unspool.analysis.starts import Starts
from unspool.binary.image import Binary
from unspool.binary.plt import Plt

class Callees:
    def __init__(self, binary: Binary, decoder: Decoder, plt: Plt, starts: Starts) -> None: ...
    def returns(self, pointer: int) -> bool:
        """False if its name or its code shows that the function never does."""
    def returns_through(self, slot: int) -> bool:
        """Likewise, for the function whose pointer is in a GOT slot."""
    def runs_off_end(self, resume: int) -> bool:
        """Whether only padding lies between a call and the end of its function."""
