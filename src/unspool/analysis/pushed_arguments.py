"""For an ABI that pushes arguments, as i386's does, so that the stack pointer keeps moving.

A function that returns a struct takes the pointer to it off the stack. If we cannot see the
function, only what its caller does next shows that:

    push %eax               where the struct goes
    call div@plt            ends in `ret $4`
    add  $12,%esp           and not 16
"""

from collections import Counter
from itertools import pairwise

from unspool.analysis.caller import Caller
from unspool.analysis.rows import Stretch
from unspool.analysis.state import Machine, PastCall
from unspool.arch import Arch
from unspool.rule import Rule


class PushedArguments:
    def __init__(self, arch: Arch, machine: Machine) -> None:
        self._machine, self._word, self._alignment = machine, arch.word, arch.abi.call_alignment

    def popping_call(self, calls: list[PastCall], deficit: int) -> PastCall | None:
        """The one to blame if the stack pointer is so many bytes too low after these calls."""
        pairs = pairwise(reversed(calls))
        suspects = [call for call, then in pairs if self._seems_to_pop(call, then)]
        suspects += [call for call in calls if call.opaque][:1]
        explained = deficit % self._word == 0 and 0 < deficit <= self._word * len(suspects)
        return suspects[0] if explained else None

    def misaligning_call(
        self, call: PastCall, then: PastCall, caller: Caller | None
    ) -> PastCall | None:
        """The stack is aligned at every call that may leave the file, so also at the second."""
        depth = (caller and self._machine.difference(caller.sp, call.sp)) or 0
        return call if depth % self._alignment == 0 and self._seems_to_pop(call, then) else None

    def _seems_to_pop(self, call: PastCall, then: PastCall) -> bool:
        """Whether the next call finds the stack a word out of line with this one."""
        fall = self._machine.difference(call.sp, then.sp)
        return call.opaque and fall is not None and fall % self._alignment == self._word


def votes_for_frame(arch: Arch, stretch: Stretch) -> Counter[Rule]:
    """For the frame that a landing pad is entered in: that of the body, with no arguments pushed.

    A jump mostly finds none pushed. A call has some, and commonly one aligned block of them.
    """
    rule, alignment = stretch.rule, arch.abi.call_alignment
    if rule.cfa.offset % alignment:
        return Counter()
    without_arguments = rule._replace(cfa=rule.cfa._replace(offset=rule.cfa.offset - alignment))
    votes = {rule: 8 * stretch.jumps + stretch.others, without_arguments: 2 * stretch.others}
    return +Counter(votes)
