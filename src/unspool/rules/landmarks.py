"""Bytes without which a special case cannot arise. Code near them is not ordinary.

Whoever teaches `Site` or `Candidates.at` another special case must keep it out of the stretches
of ordinary code: by a landmark here, or by a test of the function in `Candidates.shortcut`.
"""

import re
from typing import NamedTuple

from unspool.analysis.analysis import CLONE_REACH
from unspool.analysis.retpolines import LONGEST_RETPOLINE
from unspool.arch import Arch
from unspool.binary.plt_bounds import LONGEST_STUB
from unspool.rules.signal import LONGEST_TRAMPOLINE, trampoline_calls


class Landmark(NamedTuple):
    pattern: re.Pattern[bytes]
    reach: int  # how far from a match the special case can lie, on either side


def landmarks(arch: Arch) -> list[Landmark]:
    cases = (
        (trampoline_calls(arch).pattern, LONGEST_TRAMPOLINE + 1),
        (arch.platform.system_calls.instruction, CLONE_REACH),  # a new thread
        (arch.abi.speculation_trap, LONGEST_RETPOLINE),
        (arch.abi.stubs_in_text, LONGEST_STUB),
    )
    reaches = dict(sorted(cases))  # of equal patterns, the longest
    return [Landmark(re.compile(each, re.S), reach) for each, reach in reaches.items() if each]
