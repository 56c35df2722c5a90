"""pprof's protocol buffer, before its compression. Field numbers are those of profile.proto."""

from collections.abc import Iterator, Sequence

from unspool.frames import End, Frame, Kind, Method, printable
from unspool.memo import Memo, numbering
from unspool.profile.model import Profile
from unspool.profile.stacks import Pieces
from unspool.profile.totals import roots_of
from unspool.profile.weights import Thread, Weights, stacks_of

_ALL_BITS = (1 << 64) - 1
_LARGEST_VALUE = _ALL_BITS >> 1


def _varint(number: int) -> bytes:
    number &= _ALL_BITS
    spelled = bytearray()
    while number > 127:
        spelled.append(number & 127 | 128)
        number >>= 7
    spelled.append(number)
    return bytes(spelled)


class _Encoder:
    def __init__(self) -> None:
        self.varint = Memo(_varint)
        self.string: Memo[str, int] = numbering()
        self.string[""] = 0
        self._function: Memo[tuple[str, str, str], int] = numbering(1)
        self._mapping: Memo[tuple[str, str], int] = numbering(1)
        self._locations: list[bytes] = []

    def field(self, number: int, data: bytes) -> bytes:
        return b"%c%b%b" % (number << 3 | 2, self.varint[len(data)], data)

    def numbers(self, *values: int) -> bytes:
        """As fields 1, 2 and so on."""
        return b"".join([b"%c%b" % (n << 3, self.varint[v]) for n, v in enumerate(values, 1) if v])

    def location(self, frames: Sequence[Frame]) -> bytes:
        """The id of a new one, for a function and those inlined into it."""
        real, varint, lines = frames[-1], self.varint, []
        for frame in frames:
            function = self._function[frame.label, frame.module or "", frame.file or ""]
            line = b"\x08%b\x10%b" % (varint[function], varint[frame.line or 0])
            lines.append(b"\x22%c%b" % (len(line), line))
        mapping = self._mapping[real.module, real.build_id or ""] if real.module else 0
        address = real.module_address or real.function_address or 0
        if real.kind is Kind.KERNEL or not real.module:
            address = real.address
        number = _varint(len(self._locations) + 1)
        start = b"\x08%b\x10%b\x18%b" % (number, varint[mapping], _varint(address))
        self._locations.append(self.field(4, start + b"".join(lines)))
        return number

    def step(self, frames: Sequence[Frame]) -> bytes:
        """A tail call has a location of its own, or it would pass for inlined."""
        if len(frames) == 1:
            return self.location(frames)
        ids, start = b"", 0
        for end, frame in enumerate(frames, 1):
            if frame.kind is not Kind.INLINE or end == len(frames):
                ids, start = ids + self.location(frames[start:end]), end
        return ids

    def labels(self, thread: Thread) -> bytes:
        pid, tid, comm = thread
        labels = [(self.string["comm"], self.string[comm])] if comm else []
        ids = [(self.string[k], 0, v) for k, v in (("pid", pid), ("tid", tid)) if v is not None]
        return b"".join(self.field(3, self.numbers(*label)) for label in (*labels, *ids))

    def tables(self) -> Iterator[bytes]:
        string = self.string
        # A mapping of every address tells pprof that addresses are the file's own. It takes the
        # first for the program, and looks up no names where it is told that it has them.
        for path, build_id in sorted(self._mapping, key=_is_library):
            place = self._mapping[path, build_id], 0, _ALL_BITS, 0
            yield self.field(3, self.numbers(*place, string[path], string[build_id], 1, 1, 1, 1))
        yield from self._locations
        # With no system name, pprof leaves a name as it is.
        for (label, _, file), number in self._function.items():
            yield self.field(5, self.numbers(number, string[label], 0, string[file]))
        for text in string:
            yield self.field(6, printable(text).encode(errors="backslashreplace"))


def _is_library(mapping: tuple[str, str]) -> bool:
    path, _build_id = mapping
    _, _, name = path.rpartition("/")
    return name.startswith("[") or ".so" in name or ".ko" in name


def pprof_message(profile: Profile, events: dict[str, Weights], by_period: bool) -> bytes:
    """Each event is a sample type, and the first is the default."""
    encoder, tree = _Encoder(), profile.stacks
    varint, string = encoder.varint, encoder.string
    pieces = Pieces(map(encoder.step, profile.frames_in(stacks_of(events))))
    roots = Memo[End, bytes](
        lambda end: b"".join(
            encoder.location([Frame(0, Kind.CALL, Method.CALLCHAIN, name)])
            for name in roots_of(end)
        )
    )
    parts = []
    for column, (event, weights) in enumerate(events.items()):
        timed = profile.weighs_nanoseconds(event, by_period)
        unit = "nanoseconds" if timed else profile.whole.units.get(event, "count")
        kind = encoder.numbers(string[event], string[unit])
        parts.append(encoder.field(1, kind))
        before, after = bytes(column), bytes(len(events) - column - 1)
        for thread, by_stack in weights.items():
            labels = encoder.labels(thread)
            endings = {
                weight: encoder.field(2, before + varint[min(weight, _LARGEST_VALUE)] + after)
                + labels
                for weight in set(by_stack.values())
            }
            for stack, weight in by_stack.items():
                ids, end = tree.joined(stack, pieces, innermost_first=True)
                ids, ending = ids + roots[end], endings[weight]
                size = varint[len(ids)]
                whole = varint[1 + len(size) + len(ids) + len(ending)]
                parts += b"\x12", whole, b"\x0a", size, ids, ending
    parts.append(b"\x70" + varint[string[next(iter(events))]])
    return b"".join([*parts, *encoder.tables()])
