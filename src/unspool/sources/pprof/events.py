"""What a profile's sample types are called here, and what they count."""

from typing import NamedTuple

from unspool.profile.model import CALLS, INSTRUCTIONS
from unspool.sources.pprof.message import Mapping, Message, ValueType

_CPU, _CPU_CLOCK = "cpu", "cpu-clock"  # pprof's name for time on a CPU, and perf's
_NANOSECONDS_IN = {"nanoseconds": 1, "microseconds": 10**3, "milliseconds": 10**6, "seconds": 10**9}
_COUNTED = {
    "sample": "samples",
    "samples": "samples",
    "objects": "objects",
    "contentions": "contentions",
    "goroutine": "goroutines",
    "threadcreate": "threads",
}
_LAST_ADDRESS = (1 << 64) - 1


class Measure(NamedTuple):
    """One way to weigh an event's samples."""

    column: int  # in a sample's values
    unit: str
    scale: int = 1  # how many of that unit a value of 1 is


class Event(NamedTuple):
    name: str
    weight: Measure
    period: Measure | None = None  # for `--weight period`, if that is another


def has_file_addresses(mapping: Mapping) -> bool:
    """unspool writes a mapping of every address, whose addresses are then the file's own."""
    return (mapping.start, mapping.limit, mapping.offset) == (0, _LAST_ADDRESS, 0)


def _is_ours(message: Message) -> bool:
    return (
        bool(message.default_sample_type)
        and not message.period_type.type
        and all(map(has_file_addresses, message.mappings.values()))
    )


def is_exact(message: Message) -> bool:
    """As `unspool trace` writes it. No sampled event is named `calls`."""
    names = {each.type for each in message.sample_types}
    return CALLS in names and names <= {INSTRUCTIONS, CALLS} and _is_ours(message)


def _measure(column: int, value_type: ValueType, is_ours: bool) -> Measure:
    if scale := _NANOSECONDS_IN.get(value_type.unit):
        return Measure(column, "ns", scale)
    if value_type.unit not in ("count", ""):
        return Measure(column, value_type.unit)
    _, _, last_word = value_type.type.rpartition("_")  # as in alloc_objects
    return Measure(column, _COUNTED.get(last_word, "samples" if is_ours else "events"))


def _join_cpu_time(events: list[Event], message: Message) -> list[Event]:
    """A CPU profile's samples and its time are one event, as they are in a perf.data."""
    counts = [event for event in events if event.weight.unit == "samples"]
    times = [event for event in events if event.name == _CPU and event.weight.unit == "ns"]
    if len(events) == 2 and counts and times:
        return [Event(_CPU_CLOCK, counts[0].weight, times[0].weight)]
    if len(events) == 1 and times:
        return [Event(_CPU_CLOCK, times[0].weight)]
    period = message.period * _NANOSECONDS_IN.get(message.period_type.unit, 0)
    if len(events) == 1 and counts and message.period_type.type == _CPU and period > 0:
        return [Event(_CPU_CLOCK, counts[0].weight, Measure(0, "ns", period))]
    return events


def events_of(message: Message) -> list[Event]:
    """The one that pprof would show comes first: the file's default, or else the last."""
    events, is_ours = dict[str, Event](), _is_ours(message)
    for column, value_type in enumerate(message.sample_types):
        name = value_type.type or value_type.unit or "samples"
        while name in events:
            name += f"#{column}"
        events[name] = Event(name, _measure(column, value_type, is_ours))
    default = events.pop(message.default_sample_type, None) or events.pop(next(reversed(events)))
    return _join_cpu_time([default, *events.values()], message)
