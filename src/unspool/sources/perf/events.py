"""An event's attributes: what was counted, and which fields its records have."""

from dataclasses import dataclass, field
from struct import Struct

from unspool.errors import FormatError

_NAMES = {
    0: "cycles instructions cache-references cache-misses branches branch-misses bus-cycles "
    "stalled-cycles-frontend stalled-cycles-backend ref-cycles",
    1: "cpu-clock task-clock page-faults context-switches cpu-migrations minor-faults "
    "major-faults alignment-faults emulation-faults dummy bpf-output cgroup-switches",
}
_FREQUENCY, _SAMPLE_ID_ALL = 10, 18  # bits of the flags
_FORMAT_LOST = 16
SMALLEST_ATTR = 64


@dataclass(eq=False)
class Event:
    name: str
    sample_type: int
    read_format: int
    branch_sample_type: int
    register_mask: int
    stack_size: int
    period: int  # of a sample that states none
    sample_id_all: bool
    ids: list[int] = field(default_factory=list)

    @property
    def counts_own_losses(self) -> bool:
        return bool(self.read_format & _FORMAT_LOST)


def attr_size(data: bytes, prefix: str) -> int:
    size: int = Struct(prefix + "4xI").unpack_from(data)[0] or SMALLEST_ATTR
    if not SMALLEST_ATTR <= size <= len(data):
        raise FormatError("an event's attributes have an impossible size")
    return size


def parse_event(attr: bytes, ids: bytes, prefix: str) -> Event:
    """Reads a perf_event_attr of any release: the fields that it predates are zero."""
    layout = Struct(prefix + "I4xQQQQ8s24xQQI")
    known = attr[: attr_size(attr, prefix)].ljust(layout.size, b"\0")
    kind, config, period, sample_type, read_format, flags, *user = layout.unpack_from(known)

    def flag(bit: int) -> bool:  # C bit-fields fill a byte from the top on big-endian machines
        return bool(flags[bit // 8] >> (bit % 8 if prefix == "<" else 7 - bit % 8) & 1)

    names = _NAMES.get(kind, "").split()
    name = names[config] if config < len(names) else f"type{kind}/config={config:#x}/"
    branches, registers, stack_size = user
    return Event(
        name,
        sample_type,
        read_format,
        branches,
        registers,
        stack_size,
        1 if flag(_FREQUENCY) else period,
        flag(_SAMPLE_ID_ALL),
        list(Struct(f"{prefix}{len(ids) // 8}Q").unpack_from(ids)),
    )
