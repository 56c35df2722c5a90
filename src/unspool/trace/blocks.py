"""Answers the tracker's questions about a block: how it ends, and which function it is in.

Where the file does not say, the way in which the block was first reached does.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import NamedTuple

from unspool.analysis.starts import Evidence, Span
from unspool.arch import Arch
from unspool.memo import Memo, numbering
from unspool.rule import at_entry
from unspool.rules.landing_pads import landing_pad
from unspool.trace.endings import Endings
from unspool.trace.functions import Files, Functions
from unspool.trace.modes import BlockModes
from unspool.trace.tracker import Exit, Trait
from unspool.trace.translation import Block, File, Spot, Translation
from unspool.trace.unmarked import is_tail_call

_GLINK = "__glink"
_GO_ON_LATER = Exit.NEXT, Exit.CALL, Exit.INDIRECT_CALL  # at the end of their block
_LONGEST_FUNCTION = 1 << 16  # as far as its landing pads are looked for


class Way(Enum):
    """By which a block was reached."""

    ONWARD = auto()
    JUMP = auto()
    CALL = auto()  # or a signal, or the start of the program
    LEAP = auto()  # an indirect jump
    BACK = auto()  # a return, or a thread's start


class Home(NamedTuple):
    """The function that a block is in."""

    function: int
    entry: bool = False  # the block is an entry to it


class Code:
    def __init__(
        self,
        arch: Arch,
        files: Files,
        functions: Functions,
        translation: Callable[[int], Translation],
        lines: bool,
    ) -> None:
        self.arch, self._files, self._translation = arch, files, translation
        self.lines = lines  # and inline frames are wanted
        self.functions, self.blocks = functions, dict[int, Block]()
        self._trampolines = tuple(b"".join(each.instructions) for each in arch.platform.trampolines)
        self._modes, self._sites = BlockModes(arch), numbering(1)
        self._endings = Endings(arch)
        # The blocks that end with a call or a system call, by file and by where they end.
        self._continued = defaultdict[File | None, dict[int, int]](dict)
        self._reach = Counter[int]()  # the highest address that has run in each function
        self._owners: dict[Spot, int] = {}  # the function of a span that may be a part of one
        self._calling_stubs: set[int] = set()  # functions; they return by a jump
        self.inlined_at = Memo(self._inlined_at).__getitem__
        self.landing_pad = Memo(self._landing_pad).__getitem__

    def describe(self, number: int, previous: int, resumes: bool) -> Block:
        """A new block. It `resumes` if a signal handler has run since the previous one."""
        translation, last = self._translation(number), self.blocks.get(previous)
        spot, size = self._files.spot(translation), sum(translation.sizes)
        mode, end_spot = self._modes.of(translation, spot), spot.plus(size)
        way = self._way(last, translation.address, resumes)
        lead_in = spot.file.linkage.lead_in(spot.address) if spot.file else 0
        block = Block(
            translation=translation,
            address=translation.address,
            end=translation.address + size,
            spot=spot,
            end_spot=end_spot,
            mode=mode,
            ending=self._endings.of(translation, mode),
            site=self._sites[end_spot],
            span=spot.file.binary.starts.stated(spot.address + lead_in) if spot.file else None,
            previous=self._call_before(spot) if way is Way.BACK else previous,
            lead_in=lead_in,
        )
        self._modes.learn_from(block)
        return self._settle(number, block, self._home(block, last, way))

    def called(self, number: int, previous: int) -> Block:
        """A block that was not known to be an entry."""
        block = self.blocks[number]
        return self._settle(number, block, self._callee(block, self.blocks.get(previous)))

    def _settle(self, number: int, block: Block, home: Home) -> Block:
        function, file, end = self.functions[home.function], block.spot.file, block.end_spot.address
        block.function, block.traits, block.entry = home.function, function.traits, home.entry
        self.blocks[number] = block
        if home.function in self._calling_stubs and block.ending.exit is Exit.INDIRECT_JUMP:
            block.ending = block.ending._replace(exit=Exit.RETURN)
        if block.ending.exit in _GO_ON_LATER:
            self._continued[file][end] = number
        if file is function.start.file and end > self._reach[home.function]:
            self._reach[home.function] = end
        if block.span:
            self._owners.setdefault(Spot(file, block.span.start), home.function)
        return block

    def _call_before(self, spot: Spot) -> int:
        """The block whose call or system call returns there; 0 if none has run."""
        return self._continued[spot.file].get(spot.address, 0)

    def _way(self, last: Block | None, address: int, resumes: bool) -> Way:
        if not last:
            return Way.BACK if self.blocks else Way.CALL
        kind = last.ending.exit
        if address == last.ending.target and kind in (Exit.JUMP, Exit.CALL):
            return Way.CALL if kind is Exit.CALL and address != last.end else Way.JUMP
        if address == last.end and (kind is Exit.NEXT or last.ending.conditional):
            return Way.ONWARD
        if address == last.end and last.mode in self.arch.isa.predicated_modes:
            return Way.LEAP  # as after `it eq; popeq {r4, pc}`, whose own bytes show no condition
        if last.address + min(last.ending.at, 0) <= address < last.end:
            return Way.ONWARD
        if kind is Exit.RETURN or (resumes and kind < Exit.INDIRECT_JUMP):
            return Way.BACK
        return Way.LEAP if kind is Exit.INDIRECT_JUMP else Way.CALL

    # ---- Whose it is ----

    def _home(self, block: Block, last: Block | None, way: Way) -> Home:
        if block.translation.code.startswith(self._trampolines):
            return Home(self.functions.number(block.spot, Trait.TRAMPOLINE, "[signal return]"))
        after_stub = bool(last and self.functions[last.function].is_stub)
        if last and (linked := self._in_linkage(block, last, way, after_stub)):
            return linked
        span, file, start = block.span, block.spot.file, self._start(block)
        if file and span and span.evidence is Evidence.NAMED:
            return Home(self.functions.number(Spot(file, span.start)), entry=start == span.start)
        if way is Way.CALL or (after_stub and way is not Way.BACK):
            return self._callee(block, last)
        if way is Way.BACK and block.previous:
            return Home(self.blocks[block.previous].function)
        if known := self.functions.at.get(Spot(file, start)):
            return Home(known, entry=True)
        if last and way is Way.ONWARD:
            return Home(last.function)
        if file and span:
            return self._in_span(block, file, span, last, way)
        return self._in_unmarked_code(block, last, way)

    def _entering(self, start: Spot, trait: int = 0, name: str | None = None) -> Home:
        return Home(self.functions.number(start, trait, name), entry=True)

    def _in_linkage(self, block: Block, last: Block, way: Way, after_stub: bool) -> Home | None:
        file, address = block.spot.file, block.spot.address
        if not file or (way is Way.ONWARD and not after_stub):
            return None
        linkage, same_file = file.linkage, last.spot.file is file
        if stub := linkage.stub_at(address + block.lead_in):
            home = self._entering(Spot(file, stub.start), Trait.STUB, stub.name)
            if stub.calls:
                self._calling_stubs.add(home.function)
            return home
        if not after_stub or way is Way.BACK:
            return None
        if same_file and (way is Way.ONWARD or self.functions[last.function].name == _GLINK):
            return Home(last.function, entry=True)
        if same_file and linkage.is_glink(address):
            return self._entering(block.spot, Trait.STUB, _GLINK)
        if not same_file and linkage.is_binder(address):
            return self._entering(block.spot, Trait.BINDER, "[lazy binder]")
        return None

    def _start(self, block: Block) -> int:
        """Of the function, if the block is an entry to one."""
        file, address = block.spot.file, block.spot.address + block.lead_in
        return file.binary.starts.function_start(address) if file else address

    def _callee(self, block: Block, last: Block | None) -> Home:
        span, file, start = block.span, block.spot.file, self._start(block)
        if span and span.start != start:
            if last and last.spot.file is file and last.span == span:  # a subroutine of its own
                return Home(last.function)
            start = span.start if span.evidence is Evidence.NAMED else start
        return self._entering(Spot(file, start))

    def _in_span(self, block: Block, file: File, span: Span, last: Block | None, way: Way) -> Home:
        """In an FDE with no name, or in a cold part."""
        start, at_start = Spot(file, span.start), self._start(block) == span.start
        if last and last.spot.file is file and last.span == span:
            return Home(last.function)
        if span.evidence is Evidence.DESCRIBED and at_start and self._has_no_frame(file, span):
            # A part that needs no frame is told from a tail call by the condition on its jump.
            may_be_cold = last and way is Way.JUMP and last.ending.conditional
            if not may_be_cold or file.binary.starts.is_entry(span.start + block.mode):
                return self._entering(start)
        if start in self._owners:
            return Home(self._owners[start])
        if last and way is not Way.BACK and last.spot.file is file:
            return Home(last.function)
        return Home(self.functions.number(start), entry=at_start)

    def _has_no_frame(self, file: File, span: Span) -> bool:
        """At its start."""
        rule, fresh = file.binary.cfi.rule(span.start), at_entry(self.arch)
        if not rule or rule.cfa != fresh.cfa:
            return False
        return rule.return_address in (fresh.return_address, None)

    def _in_unmarked_code(self, block: Block, last: Block | None, way: Way) -> Home:
        file = block.spot.file
        near = last if last and last.spot.file is file and way is not Way.BACK else None
        if near and (not file or self._has_run_around(near.function, block)):
            return Home(near.function)
        if way is not Way.JUMP and (waiting := self._waiting_for(block)):
            return Home(waiting)
        if file and near and not near.span:
            start = self.functions[near.function].start.address
            if not is_tail_call(file.binary, start, self._path_to(near), near, block):
                return Home(near.function)
        return self._entering(Spot(file, self._start(block)))

    def _has_run_around(self, function: int, block: Block) -> bool:
        file, start = block.spot.file, self.functions[function].start
        if not file or start.file is not file:
            return False
        is_within = start.address < block.spot.address < self._reach[function]
        return is_within and not file.binary.starts.is_known_entry(block.pointer)

    def _waiting_for(self, block: Block) -> int | None:
        """The function that a longjmp or an exception would bring here."""
        if call := self._call_before(block.spot):
            return self.blocks[call].function
        for end, call in self._continued[block.spot.file].items():
            is_near = abs(end - block.spot.address) < _LONGEST_FUNCTION
            if is_near and self.landing_pad(call) == block.address:
                return self.blocks[call].function
        return None

    def _path_to(self, last: Block) -> Iterator[Block]:
        block: Block | None = last
        while block and block.function == last.function:
            yield block
            block = None if block.entry else self.blocks.get(block.previous)

    # ---- The call that ends it ----

    def _inlined_at(self, number: int) -> frozenset[str | None]:
        """The other functions that the call is in."""
        block = self.blocks[number]
        file, end = block.spot.file, block.end_spot.address
        if not (self.lines and file and file.has_lines):
            return frozenset()
        *inlined, _ = file.binary.names.sources_at(end - 1)
        return frozenset(each.function for each in inlined) - {self.functions[block.function].name}

    def _landing_pad(self, number: int) -> int | None:
        """At run time."""
        block = self.blocks[number]
        file, end = block.spot.file, block.end_spot.address
        if not file:
            return None
        pad = landing_pad(file.binary, file.binary.frames, file.binary.exidx, end - 1)
        return pad and (pad & self.arch.code_mask) + block.end - end
