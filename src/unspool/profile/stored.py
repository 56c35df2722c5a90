"""Whole stacks in the comment lines of a callgrind file. docs/exports.md describes the format."""

import base64
import json
import zlib
from array import array
from collections.abc import Iterable, Iterator
from typing import Any

from unspool import limits
from unspool.errors import FormatError
from unspool.frames import End, Frame, Kind, Method
from unspool.profile.counts import as_document, from_document
from unspool.profile.model import Profile
from unspool.profile.summed import Sums
from unspool.profile.weights import Weights, stacks_of

HEADING, VERSION = "# unspool stacks, version ", 1
_WIDTH = 1000
_TEXTS = ("function", "file", "module", "build_id", "function_suffix")


def stored_lines(profile: Profile, events: dict[str, Weights]) -> Iterator[str]:
    groups = [
        (e, thread, sums) for e, weights in events.items() for thread, sums in weights.items()
    ]
    tree = profile.stacks.excerpt(array("I", stacks_of(events)))
    nodes = iter(tree.stacks)
    document = {
        "exact": profile.exact,
        "waits": profile.has_waits,
        "units": profile.whole.units,
        "events": list(events),
        "ends": list(End),
        "fields": Frame._fields,
        "steps": [profile.frames_of(step) for step in tree.steps],
        "back": tree.back.tolist(),
        "values": tree.values.tolist(),
        "sums": [
            {"event": event, "pid": pid, "tid": tid, "comm": comm}
            | {"nodes": [next(nodes) for _ in sums], "weights": list(sums.values())}
            for event, (pid, tid, comm), sums in groups
        ],
    }
    if counts := profile.instruction_counts():
        document["instructions"] = as_document(counts)
    packed = zlib.compress(json.dumps(document, separators=(",", ":")).encode(), 3)
    text = base64.b64encode(packed).decode()
    yield f"{HEADING}{VERSION}\n"
    for start in range(0, len(text), _WIDTH):
        yield f"# {text[start : start + _WIDTH]}\n"


def _checked(value: Any, kind: type, optional: bool = True) -> Any:
    if type(value) is not kind and not (optional and value is None):
        raise TypeError(value)
    return value


def _frame(fields: dict[str, Any]) -> Frame:
    known = {
        name: _checked(fields.get(name), str if name in _TEXTS else int)
        for name in Frame._field_defaults
    }
    address = _checked(fields["address"], int, optional=False)
    return Frame(address, Kind(fields["kind"]), Method(fields["method"]), **known)


def _restored(document: dict[str, Any], source: str) -> tuple[Profile, list[str]]:
    sums, fields = Sums(), document["fields"]
    ends = [End(name) for name in document["ends"]]
    steps = [
        tuple(_frame(dict(zip(fields, frame, strict=True))) for frame in step)
        for step in document["steps"]
    ]
    if not all(steps):
        raise ValueError("a step has no frame")
    numbers = [sums.step[frames] for frames in steps]
    stacks: list[int] = []
    for back, value in zip(document["back"], document["values"], strict=True):
        if back:
            stacks.append(sums.stacks.extend(stacks[-back], numbers[value]))
        else:
            stacks.append(sums.stacks.add([], ends[value]))
    events = [_checked(event, str, optional=False) for event in document["events"]]
    for group in document["sums"]:
        event = events[events.index(group["event"])]
        pid, tid = _checked(group["pid"], int), _checked(group["tid"], int)
        comm = _checked(group["comm"], str)
        for node, weight in zip(group["nodes"], group["weights"], strict=True):
            sums.weights[pid, tid, comm, event, stacks[node]] += _checked(weight, int, False)
    profile = sums.profile(source, bool(document["exact"]))
    profile.has_waits = bool(document["waits"])
    units = _checked(document.get("units", {}), dict, optional=False)
    profile.units = {event: _checked(unit, str, optional=False) for event, unit in units.items()}
    counts = from_document(document.get("instructions", []))
    profile.instruction_counts = counts.copy
    return profile, events


def _inflated(packed: bytes) -> bytes:
    inflater = zlib.decompressobj()
    data = inflater.decompress(packed, limits.STORED_STACKS.most + 1)
    limits.STORED_STACKS.check(len(data))
    if not inflater.eof:
        raise ValueError("it ends before its checksum")
    return data


def restored(lines: Iterable[bytes], source: str) -> tuple[Profile, list[str]]:
    """The profile and its events, from the lines after the heading. Raises FormatError."""
    try:
        packed = base64.b64decode(b"".join(line[1:] for line in lines if line.startswith(b"#")))
        return _restored(json.loads(_inflated(packed)), source)
    except limits.PastLimit:
        raise
    except (zlib.error, ValueError, LookupError, TypeError, OverflowError, RecursionError) as error:
        raise FormatError("its stacks are damaged or cut short") from error
