"""An event's attributes: what was counted, and which fields its records have."""

from dataclasses import dataclass, field
from struct import Struct

from unspool.errors import FormatError
from unspool.profile.model import OFF_CPU
from unspool.sources.perf.encoding import Field, Flag, flag_bit

_NAMES = {
    0: "cycles instructions cache-references cache-misses branches branch-misses bus-cycles "
    "stalled-cycles-frontend stalled-cycles-backend ref-cycles",
    1: "cpu-clock task-clock page-faults context-switches cpu-migrations minor-faults "
    "major-faults alignment-faults emulation-faults dummy bpf-output cgroup-switches",
}
COUNTERS = {
    name: (kind, config)
    for kind, names in _NAMES.items()
    for config, name in enumerate(names.split())
}
FORMAT_ID, FORMAT_LOST = 4, 16
SMALLEST_ATTR = 64
_PERFS_WAITS = "offcpu-time"  # the event of `perf record --off-cpu`
_HAS_BRANCHES = 1 << 11  # in sample_type
_USER_CALL_STACK = 1 | 1 << 11  # in branch_sample_type


@dataclass(eq=False)
class Event:
    name: str
    sample_type: int
    read_format: int
    branch_sample_type: int
    register_mask: int
    stack_size: int
    period: int  # of a sample that states none
    flags: set[Flag]
    attr: bytes
    ids: list[int] = field(default_factory=list)
    is_bpf_output: bool = False
    is_perfs_wait: bool = False

    def take_name(self, name: str) -> None:
        """The one that the recorder gave it. perf's waits go by the name of ours."""
        self.is_perfs_wait = self.is_bpf_output and name.partition(":")[0] == _PERFS_WAITS
        self.name = OFF_CPU if self.is_perfs_wait else name or self.name

    @property
    def has_call_stack(self) -> bool:
        """Whether its branch records are the calls in progress, as with `--call-graph lbr`."""
        is_stack = self.branch_sample_type & _USER_CALL_STACK == _USER_CALL_STACK
        return is_stack and bool(self.sample_type & _HAS_BRANCHES)

    @property
    def sample_id_all(self) -> bool:
        return Flag.SAMPLE_ID_ALL in self.flags

    @property
    def is_dummy(self) -> bool:
        return self.name.partition(":")[0] == "dummy"

    @property
    def records_switches(self) -> bool:
        return Flag.CONTEXT_SWITCH in self.flags

    @property
    def begins_waits(self) -> bool:
        return self.name == OFF_CPU and self.records_switches and not self.is_bpf_output

    @property
    def reads_counts(self) -> bool:
        """Whether a sample holds running totals, as of each member of `-e '{a,b}:S'`."""
        return bool(self.sample_type & Field.READ and self.read_format & FORMAT_ID)

    @property
    def counts_by_thread(self) -> bool:
        return Flag.INHERIT in self.flags

    @property
    def counts_own_losses(self) -> bool:
        return bool(self.read_format & FORMAT_LOST)


def attr_size(data: bytes, prefix: str) -> int:
    size: int = Struct(prefix + "4xI").unpack_from(data)[0] or SMALLEST_ATTR
    if not SMALLEST_ATTR <= size <= len(data):
        raise FormatError("an event's attributes have an impossible size")
    return size


def parse_event(attr: bytes, ids: bytes, prefix: str) -> Event:
    """Reads a perf_event_attr of any release: the fields that it predates are zero."""
    layout = Struct(prefix + "I4xQQQQ8s24xQQI")
    known = attr[: attr_size(attr, prefix)].ljust(layout.size, b"\0")
    kind, config, period, sample_type, read_format, bits, *user = layout.unpack_from(known)
    flags = {flag for flag in Flag if bits[flag // 8] & flag_bit(flag, prefix)}
    names = _NAMES.get(kind, "").split()
    name = names[config] if config < len(names) else f"type{kind}/config={config:#x}/"
    branches, registers, stack_size = user
    return Event(
        name,
        sample_type,
        read_format,
        branches,
        registers,
        stack_size if sample_type & (Field.STACK_USER | Field.RAW) else 0,  # RAW: it was unwound
        1 if Flag.FREQUENCY in flags else period,
        flags,
        attr,
        list(Struct(f"{prefix}{len(ids) // 8}Q").unpack_from(ids)),
        is_bpf_output=(kind, config) == COUNTERS["bpf-output"],
    )
