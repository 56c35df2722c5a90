"""Recognising the call before a return address."""

from unspool.arch.model import Call
from unspool.binary.image import Binary
from unspool.code.starts import Starts


def call_before(binary: Binary, pointer: int) -> Call | None:
    """The call that leaves `pointer`, with its Thumb bit, as the return address.

    Instructions of varying length cannot be read backward with certainty; a direct call to
    something other than code is taken for the end of another instruction.
    """
    arch = binary.arch
    for call in arch.calls_before(arch, binary.read_before(pointer & arch.code_mask, 8), pointer):
        if call.target == pointer and not binary.derived(Starts).follows_its_call(pointer):
            continue
        if call.target is None or binary.is_code(call.target):
            return call
    return None
