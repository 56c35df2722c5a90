"""Whether a program may use an address, and where that lies among its mappings."""

from bisect import bisect_right
from collections.abc import Sequence
from operator import attrgetter

from unspool.diagnosis.process import Activation, Process
from unspool.sources.memory import PAGE
from unspool.sources.target import Region

_NULL_PAGES = 1 << 16  # Linux maps nothing there
_KEPT_BELOW_SP = 128
_NEAR = 1 << 20
_LARGEST_GAP = 1 << 30  # between the end of a stack and a frame that has overflowed it


def is_null(address: int, highest: int) -> bool:
    """Also a member of a struct at NULL, and the struct around a member at NULL."""
    return address < _NULL_PAGES or address > highest - PAGE


def _size(count: int) -> str:
    for shift, unit in (40, "TB"), (30, "GB"), (20, "MB"):
        if count >> shift:
            return f"{count >> shift:,} {unit}"
    return f"{count:,} byte{'s' * (count != 1)}"


class Addresses:
    """`frames` tell which mapping is the thread's stack."""

    def __init__(self, process: Process, frames: Sequence[Activation]) -> None:
        self._process, self._frames = process, frames

    def refuses(self, address: int, writes: bool) -> bool:
        """Whether such an access must fault. False where we cannot tell."""
        process = self._process
        if region := process.region_at(address):
            return not (region.writable if writes else region.readable)
        if process.regions_around(address) or is_null(address, process.arch.address_mask):
            return True
        if process.target.partial:  # what it has of a stack begins below the pointer, if it can
            sp = self._frames[0].sp or 0
            return sp - _KEPT_BELOW_SP <= address < sp + PAGE and not process.held(address, 1)
        if writes and (image := process.image_at(address)):
            segment = image.binary.segment_at(address - image.bias)
            return bool(segment and not segment.writable)
        return not process.held(address, 1)

    def is_data(self, address: int) -> bool:
        """Whether it is known not to be code, though the processor may run it."""
        if image := self._process.image_at(address):
            return not image.binary.is_code(address - image.bias)
        region = self._process.region_at(address)
        return bool(region and not region.executable)

    def is_executable(self, address: int) -> bool:
        region = self._process.region_at(address)
        return bool(region and region.executable)

    def has_stack_above(self, address: int) -> bool:
        """Whether some frame lies in good memory a little above it. A wild pointer has none."""
        sps = [each.sp for each in self._frames if each.sp]
        if any(0 <= sp - address < _LARGEST_GAP and self._process.held(sp, 1) for sp in sps):
            return True
        above = (r for r in self._process.regions if r.start > address and r.readable)
        return any(r.writable and r.start - address < _NEAR for r in [*above][:1])

    def place_of(self, address: int) -> str:
        """Such as "24 bytes past the end of [heap] (0x1000-0x22000)". Empty if we cannot tell."""
        process = self._process
        region, around = process.region_at(address), process.regions_around(address)
        if region and (around or region.name or region.executable):  # and so no mere piece of one
            rights = "read-only " * (not region.writable) if region.readable else "inaccessible "
            return f"in {rights}{self._name(region, address)}"
        if around:
            return self._beside(address, around)
        image = process.image_at(address)
        return f"in {image.module.path}" if image else ""

    def _beside(self, address: int, regions: Sequence[Region]) -> str:
        index = bisect_right(regions, address, key=attrgetter("start"))
        gaps = {address - r.end: ("past the end of", r) for r in regions[max(index - 1, 0) : index]}
        gaps |= {r.start - address: ("before", r) for r in regions[index : index + 1]}
        side, region = gaps[gap := min(gaps)]
        return f"{_size(gap) if gap else 'just'} {side} {self._name(region, address)}"

    def _name(self, region: Region, address: int) -> str:
        """qemu-user names none, and joins a program's variables to the heap."""
        name, page = region.name, min(max(address, region.start), region.end - 1) & -PAGE
        if not name and any(region.start <= (each.sp or 0) < region.end for each in self._frames):
            name = "stack"
        elif not name and (
            image := self._process.image_at(page) or self._process.image_at(page + PAGE - 1)
        ):
            name = image.module.path
        return f"{name or 'memory'} ({region.start:#x}-{region.end:#x})"
