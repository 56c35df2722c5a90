"""Frames for what a log's lines say. The annotated log and its stacks have the same ones."""

from dataclasses import dataclass, field

from unspool.arch.signals import signals_on
from unspool.frames import End, Frame, Kind, Method
from unspool.logs.faults import Faults
from unspool.logs.places import Places
from unspool.sources.log import printed
from unspool.sources.log.foreign import Mention
from unspool.sources.log.kernel import Fault
from unspool.sources.log.reported import ReportedFrame
from unspool.sources.target import Target, Thread
from unspool.stacks import Signal, Stack
from unspool.threads.space import Space
from unspool.walk.mappings import Mapping
from unspool.walk.naming import Namer
from unspool.walk.site import Site, Step


class LogNamer:
    def __init__(self, places: Places) -> None:
        self.places, self._faults = places, Faults(places)
        unwinding = places.unwinder.unwinding
        self._namer = Namer(places.unwinder.walker, None, unwinding.lines, unwinding.tail_calls)
        self.named = 0  # addresses

    def frames(
        self, site: Site, address: int, callee: Site | None, method: Method = Method.CALLCHAIN
    ) -> tuple[Frame, ...]:
        self.named += 1
        return self._namer.frames_at(Step(site, address, method, site.interrupted, False, callee))

    def of_fault(self, fault: Fault) -> tuple[Frame, ...]:
        """Those of the pc, and of the link register if that holds the caller."""
        pc, caller = self._faults.sites_of(fault)
        frames = self.frames(pc.site, pc.address, None, Method.CONTEXT) if pc else ()
        if caller:
            frames = frames or (Frame(fault.address or 0, Kind.CALL, Method.CONTEXT),)
            frames += self.frames(caller.site, caller.address, pc and pc.site, Method.CODE)
        return frames


@dataclass
class Chain:
    """Addresses that another program has printed, each from the caller of the one before."""

    namer: LogNamer
    callee: Site | None = None
    after_signal: bool = False  # the last may be a trampoline's, and so the next a pc

    def frames(self, mention: Mention | ReportedFrame) -> tuple[Frame, ...]:
        places, address, callee = self.namer.places, mention.address, self.callee
        if isinstance(mention, ReportedFrame):
            callee = callee if mention.is_caller else None
            if (site := places.of_reported(mention, self.after_signal)) and site.place:
                address += site.place.address - mention.module_address
        else:
            site = places.of_mention(mention, self.after_signal)
        self.callee, self.after_signal = site, not site or bool(site.trampoline)
        return self.namer.frames(site, address & site.arch.code_mask, callee) if site else ()


@dataclass
class Backtrace:
    """One thread's from unspool.h, as far as its lines have come."""

    namer: LogNamer
    tid: int
    begin: printed.Begin | None = None  # its first line can be lost, and the architecture with it
    addresses: list[printed.Address] = field(default_factory=list)
    _last_number: int = -1  # of the address that was named last
    _callee: Site | None = None

    def __post_init__(self) -> None:
        self._state = printed.State(self.begin.arch) if self.begin else None

    @property
    def signal(self) -> Signal | None:
        if not self.begin or not (number := self.begin.signal):
            return None
        return Signal(number, signals_on(self.begin.arch).name(number), self.begin.fault_address)

    @property
    def can_be_unwound(self) -> bool:
        return bool(self._state and self._state.can_be_unwound)

    def add(self, record: printed.Address | Mapping | printed.Memory | dict[str, int]) -> None:
        if isinstance(record, printed.Address):
            self.addresses.append(record)
        elif not self._state:
            return
        elif isinstance(record, Mapping):
            self._state.mappings.append(record)
        elif isinstance(record, printed.Memory):
            self._state.pieces.append(record)
        else:
            self._state.registers |= record

    def frames(self, record: printed.Address) -> tuple[Frame, ...]:
        """None without its file. Ask in order: a frame's callee shows the tail calls between."""
        places = self.namer.places
        callee = self._callee if record.number == self._last_number + 1 else None
        site = places.of_printed(record)
        if site and callee and callee.trampoline:
            site = places.of_printed(record._replace(interrupted=True))
        self._last_number, self._callee = record.number, site
        return self.namer.frames(site, record.address, callee) if site else ()

    def unwound(self, source: str) -> Stack | None:
        """From the printed registers and stack, unless the printed addresses go further."""
        if not (state := self._state) or not state.can_be_unwound:
            return None
        places = self.namer.places
        mappings = [m._replace(path=m.path or "//anon") for m in state.mappings]
        thread = Thread(self.tid, state.registers, signal=self.signal)
        target = Target(source, state.arch, [thread], state.read, mappings, partial=True)
        target.files = {m.path: places.files.given_for(m.path, m.build_id) for m in mappings}
        space = Space(places.unwinder, target)
        (stack,) = space.stacks()
        for problem in space.problems:
            places.warn(problem)
        depth = sum(frame.kind not in (Kind.INLINE, Kind.TAIL_CALL) for frame in stack.frames)
        if stack.end is not End.OUTERMOST and depth < len(self.addresses):
            return None
        self.namer.named += depth
        return stack
