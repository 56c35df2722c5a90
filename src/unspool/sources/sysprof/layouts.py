"""A capture names neither its architecture nor its registers. Their number and the files tell."""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from unspool.arch import ARCHES, Arch

_WORD_OF_ABI = {1: 4, 2: 8}
_UNTRACKED = 255


class Layout(NamedTuple):
    arch: Arch
    slots: bytes  # of each register in a frame


def _layout(arch: Arch, mask: int) -> Layout:
    names = (arch.platform.perf_numbers.get(bit, "") for bit in range(64) if mask >> bit & 1)
    return Layout(arch, bytes(arch.slots.get(name, _UNTRACKED) for name in names))


@cache
def _known(prefix: str, word: int | None) -> tuple[list[Layout], list[Layout]]:
    """Those of eu-stacktrace, and those of perf, which also has PowerPC and RISC-V."""
    arches = [
        arch
        for arch in ARCHES.values()
        if arch.prefix == prefix
        and (arch.word == word or (word and arch.platform.perf_abi_is_fixed))
    ]
    return (
        [_layout(arch, mask) for arch in arches for mask in arch.platform.sysprof_masks],
        [_layout(arch, mask) for arch in arches for mask in arch.platform.perf_masks],
    )


def layout_of(prefix: str, count: int, abi: int, of_files: Iterable[Arch]) -> Layout | None:
    """For `count` registers. None if that is too few, or no layout that we know."""
    usual, others = _known(prefix, _WORD_OF_ABI.get(abi))
    exact = [layout for layout in (*usual, *others) if len(layout.slots) == count]
    shorter = [layout for layout in reversed(usual) if len(layout.slots) < count]
    for arch in of_files:
        for layout in (*exact, *shorter):
            if layout.arch.runs_with(arch):
                return layout
    return exact[0] if exact else None


def arch_of_chain(prefix: str, highest: int, of_files: Iterable[Arch]) -> Arch:
    """For a call chain, which has no registers. `highest` is one of its addresses."""
    fitting = [a for a in ARCHES.values() if a.prefix == prefix and highest <= a.address_mask]
    return next((arch for arch in of_files if arch in fitting), fitting[0])
