"""Bytes without which a special case cannot arise, as a system call is for a new thread."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from unspool.analysis.extent import Extent
from unspool.binary.image import Binary

_LONGEST_MATCH = 32  # bytes


class Landmark(NamedTuple):
    pattern: bytes  # in which a dot matches any byte; empty if the architecture has no such case
    reach: int  # how far from a match the special case can lie, on either side


class Landmarks:
    def __init__(self, binary: Binary, landmarks: Iterable[Landmark]) -> None:
        reaches = dict(sorted(landmarks))  # of equal patterns, the longest
        self._searches = [(re.compile(each, re.S).search, n) for each, n in reaches.items() if each]
        self._binary, self._margin = binary, max(reaches.values()) + _LONGEST_MATCH

    def leave_out_of(self, extent: Extent) -> None:
        binary, margin = self._binary, self._margin
        first, size = extent.start - margin, extent.end - extent.start + 2 * margin
        if len(code := binary.read(first, size)) < size:  # it is near an end of its segment
            code = binary.read_before(extent.start, margin)
            code += binary.read(extent.start, size - margin)
        for search, reach in self._searches:
            at = 0
            while match := search(code, at):
                extent.leave_out(first + match.start() - reach, first + match.end() + reach)
                at = match.start() + 1
