"""gprof's input: for each binary, a histogram of the sampled pcs and the calls that led to them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from struct import pack

from unspool.arch import Arch
from unspool.binary.image import Binary
from unspool.profile.model import INSTRUCTIONS, Profile, is_time
from unspool.profile.stacks import StackTree
from unspool.walk.site import Step

_HISTOGRAM, _ARC = 0, 1
_BUCKET = 2  # gprof's unit of address. It loses the samples in buckets that are smaller.
_WINDOW = 1024  # gprof wants histograms of one scale, which equal sizes ensure
_FULL_BUCKET, _FULL_ARC = 0xFFFF, 0xFFFFFFFF


@dataclass
class Hits:
    """In the binary's own addresses."""

    binary: Binary
    path: str  # on the target
    pcs: Counter[int] = field(default_factory=Counter)
    arcs: Counter[tuple[int, int]] = field(default_factory=Counter)  # (return address, pc)


def hits_by_binary(
    counts: Counter[int], stacks: StackTree, step_of: Callable[[int], Step]
) -> list[Hits]:
    """`counts` are by stack. Time in the kernel goes to the instruction that entered it."""
    found: dict[object, Hits] = {}
    for stack, count in counts.items():
        steps = (step for step in map(step_of, stacks.steps(stack)) if step.site)
        leaf, caller = next(steps, None), next(steps, None)
        if not (leaf and (site := leaf.site) and site.module and site.binary and site.place):
            continue
        key = site.binary.elf.build_id or site.binary
        hits = found.get(key) or found.setdefault(key, Hits(site.binary, site.module.path))
        hits.pcs[site.place.address] += count
        above = caller.site if caller and not caller.interrupted else None
        if above and above.place and above.binary is site.binary and not above.trampoline:
            hits.arcs[above.place.address, site.place.address] += count
    return list(found.values())


def exact_hits(profile: Profile, binary_of: Callable[[str], Binary | None]) -> list[Hits]:
    """Reads an exact profile. `binary_of` takes a frame's module."""
    found: dict[Binary, Hits] = {}
    for sample in (sample for batch in profile.batches() for sample in batch):
        if not (steps := profile.stacks.steps(sample.stack)):
            continue
        leaf, *callers = (profile.frames_of(step)[-1] for step in steps[:2])
        if not (leaf.module and leaf.module_address and (binary := binary_of(leaf.module))):
            continue
        hits = found.get(binary) or found.setdefault(binary, Hits(binary, leaf.module))
        if sample.event == INSTRUCTIONS:
            hits.pcs[leaf.module_address] += sample.period
        elif callers and callers[0].module == leaf.module and (end := callers[0].module_address):
            hits.arcs[end - 1, leaf.module_address] += sample.period  # a jump can end a function
    return list(found.values())


def scale(event: str, mean_period: float) -> tuple[int, str]:
    """How many samples make one unit, and what the unit is called."""
    if is_time(event):
        return max(round(1e9 / max(mean_period, 1)), 1), "ticks"
    return 1, event


def gmon_out(hits: Hits, rate: int, unit: str, window: int = _WINDOW) -> Iterator[bytes]:
    """A window is written once for each 65,535 in its fullest bucket."""
    arch = hits.binary.arch
    yield b"gmon" + _pack(arch, "I12x", 1)
    windows = defaultdict[int, list[int]](lambda: [0] * (window // _BUCKET))
    for pc, count in hits.pcs.items():
        windows[pc - pc % window][pc % window // _BUCKET] += count
    name = unit.encode()
    for low, buckets in sorted(windows.items()):
        high = min(low + window, arch.address_mask)
        while any(buckets):  # gprof adds up the histograms of one range
            yield _pack(arch, "BLLII15s1s", _HISTOGRAM, low, high, len(buckets), rate, name, name)
            yield _pack(arch, f"{len(buckets)}H", *(min(n, _FULL_BUCKET) for n in buckets))
            buckets = [max(n - _FULL_BUCKET, 0) for n in buckets]
    for (return_address, pc), count in sorted(hits.arcs.items()):
        yield _pack(arch, "BLLI", _ARC, return_address, pc, min(count, _FULL_ARC))


def _pack(arch: Arch, fields: str, *values: int | bytes) -> bytes:
    """L has the binary's word size."""
    return pack(arch.prefix + (fields.replace("L", "Q") if arch.word == 8 else fields), *values)
