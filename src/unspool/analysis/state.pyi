from typing import NamedTuple, NewType

from unspool.analysis.decoder import Decoder

Value = NewType("Value", int)  # it has a meaning only to its Machine. The unknown one is false.

class PastCall(NamedTuple):
    resume: int  # its return address
    sp: Value
    opaque: bool  # we have not seen the callee return

class Machine:
    steps: int  # instructions left to interpret. Counting, not timing, keeps the result the same.
    decoder: Decoder
    def __init__(self, decoder: Decoder, steps: int = 0) -> None: ...
    @property
    def start(self) -> State: ...
    def initial(self, slot: int) -> Value:
        """What the register holds at the start."""
    def padding(self, pointer: int) -> int | None:
        """Its size if the instruction is padding, or else 0. None if there is no instruction."""
    def plus(self, value: Value, addend: int) -> Value: ...
    def base(self, value: Value) -> Value:
        """Without its offset."""
    def difference(self, value: Value, other: Value) -> int | None:
        """None unless they have one base."""
    def height(self, value: Value) -> int | None:
        """Above the stack pointer at the start. None if it is not based on that."""
    def as_constant(self, value: Value) -> int | None: ...
    def loaded_from(self, value: Value) -> Value:
        """The address, if its base is the word that lay there at the start."""
    def initial_slot(self, value: Value) -> int | None:
        """The slot, if its base is what a register held at the start."""

class State:
    """It never changes."""

    @property
    def registers(self) -> list[Value]: ...
    @property
    def sp(self) -> Value: ...
    @property
    def slots(self) -> dict[Value, Value]:
        """The stack words that matter to unwinding, by address."""
    @property
    def resumed(self) -> bool:
        """Only padding has run since the latest call."""
    @property
    def cloned(self) -> bool:
        """A system call has made a thread, and this may be it."""
    def calls(self, most: int) -> list[PastCall]:
        """Those on the path that first led here, the latest first."""
    def has_saved(self, slot: int) -> bool:
        """Whether a word of the stack holds what that register did at the start."""
    def system_call_number(self) -> int | None: ...
    def makes_thread(self) -> bool:
        """Whether a system call in this state is a clone, and not one with no stack, as fork's."""
    def ends_thread(self) -> bool: ...
    def target(self, pointer: int) -> Value:
        """Where the instruction at `pointer` goes from this state."""
    def after(self, pointer: int, keep_pushed: bool = False) -> State:
        """Once the instruction at `pointer` has done its work; a call has not yet returned.

        With `keep_pushed`, a word that it pushes is kept even if it is no saved register.
        """
    def after_call(self, resume: int) -> State: ...
