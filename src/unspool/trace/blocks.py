"""Answers the tracker's questions about a block: how it ends, and which function it is in.

Where the file does not say, the way in which the block was first reached does.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from enum import Enum, auto

from unspool.analysis.starts import Evidence, Span
from unspool.arch import Arch
from unspool.memo import Memo
from unspool.rule import at_entry
from unspool.rules.landing_pads import landing_pad
from unspool.trace.functions import Files, Functions
from unspool.trace.linkage import Linkage
from unspool.trace.tracker import Exit, Trait
from unspool.trace.translation import Block, File, Spot, Translation, ending
from unspool.trace.unmarked import is_tail_call

# For the tracker: address, end, target, Exit, conditional, site, function, Traits, is an entry.
Facts = tuple[int, int, int, int, bool, int, int, int, bool]
Home = tuple[int, bool]  # a function, and whether the block is an entry to it

_GLINK = "__glink"
_LONGEST_FUNCTION = 1 << 16  # as far as its landing pads are looked for


class Way(Enum):
    """By which a block was reached."""

    ONWARD = auto()
    JUMP = auto()
    CALL = auto()  # or a signal, or the start of the program
    LEAP = auto()  # an indirect jump
    BACK = auto()  # a return, or a thread's start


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
        self._modes: dict[int, bool] = {}  # by address: whether branches lead there as to Thumb
        self._continued: dict[Spot, int] = {}  # the call or system call that ends here
        self._reach = Counter[int]()  # the highest address that has run in each function
        self._owners: dict[Spot, int] = {}  # the function of a span that may be a part of one
        self._linkages = Memo[File, Linkage](lambda file: Linkage(file.binary))
        self._sites = Memo[Spot, int](lambda spot: len(self._sites) + 1)
        self.inlined_at = Memo(self._inlined_at).__getitem__
        self.landing_pad = Memo(self._landing_pad).__getitem__

    def describe(self, number: int, previous: int, resumes: bool) -> Facts:
        """Of a new block. It `resumes` if a signal handler has run since the previous one."""
        translation, last = self._translation(number), self.blocks.get(previous)
        spot = self._files.spot(translation)
        thumb = bool(self.arch.isa.thumb_flag) and self._is_thumb(translation, spot)
        span = spot.file and spot.file.binary.starts.stated(spot.address)
        way = self._way(last, translation.address, resumes)
        before = self._continued.get(spot, 0) if way is Way.BACK else previous
        block = Block(translation, spot, thumb, ending(self.arch, translation, thumb), span, before)
        if self.arch.isa.thumb_flag:
            target = block.ending.target
            self._modes[target & ~1] = bool(target & 1)
            self._modes.setdefault(translation.end, thumb)
        return self._settle(number, block, self._home(block, last, way))

    def called(self, number: int, previous: int) -> Facts:
        """Of a block that was not known to be an entry."""
        block = self.blocks[number]
        return self._settle(number, block, self._callee(block, self.blocks.get(previous)))

    def _settle(self, number: int, block: Block, home: Home) -> Facts:
        function, entry = home
        self.blocks[number] = block._replace(function=function, entry=entry)
        (kind, target, conditional), code = block.ending, block.translation
        if kind in (Exit.NEXT, Exit.CALL, Exit.INDIRECT_CALL):
            self._continued[block.end] = number
        if block.spot.file is self.functions[function].start.file:
            self._reach[function] = max(self._reach[function], block.end.address)
        if block.span:
            self._owners.setdefault(Spot(block.spot.file, block.span.start), function)
        exit_facts = target & self.arch.code_mask, kind, conditional, self._sites[block.end]
        return code.address, code.end, *exit_facts, function, self.functions[function].traits, entry

    def _is_thumb(self, block: Translation, spot: Spot) -> bool:
        if not (block.can_be_arm() and block.can_be_thumb()):
            return not block.can_be_arm()
        if spot.file and (symbol := spot.file.binary.symbols.at(spot.address)):
            mark = spot.file.binary.symbols.mark_at(spot.address)
            if mark in ("a", "t") or symbol.is_function:
                return mark == "t" if mark else symbol.pointer != symbol.start
        if block.address in self._modes:
            return self._modes[block.address]
        code = spot.file.binary.read(spot.address, 32) if spot.file else block.code
        return bool(self.arch.isa.modes(self.arch, code, block.address)[0] & 1)

    def _way(self, last: Block | None, address: int, resumes: bool) -> Way:
        if not last:
            return Way.BACK if self.blocks else Way.CALL
        (kind, target, conditional), code = last.ending, last.translation
        if kind in (Exit.JUMP, Exit.CALL) and address == target & self.arch.code_mask:
            return Way.CALL if kind is Exit.CALL and address != code.end else Way.JUMP
        if address == code.end and (kind is Exit.NEXT or conditional or last.thumb):
            return Way.ONWARD if kind is Exit.NEXT or conditional else Way.LEAP
        if code.address <= address < code.end:
            return Way.ONWARD
        if kind is Exit.RETURN or (resumes and kind < Exit.INDIRECT_JUMP):
            return Way.BACK
        return Way.LEAP if kind is Exit.INDIRECT_JUMP else Way.CALL

    # ---- Whose it is ----

    def _home(self, block: Block, last: Block | None, way: Way) -> Home:
        if block.translation.code.startswith(self._trampolines):
            return self.functions.number(block.spot, Trait.TRAMPOLINE, "[signal return]"), False
        if linked := self._in_linkage(block, last, way):
            return linked
        span, file = block.span, block.spot.file
        if file and span and span.evidence is Evidence.NAMED:
            return self.functions.number(Spot(file, span.start)), self._start(block) == span.start
        if way is Way.CALL or (self._traits(last) & Trait.STUB and way is not Way.BACK):
            return self._callee(block, last)
        if way is Way.BACK and block.spot in self._continued:
            return self.blocks[block.previous].function, False
        if known := self.functions.at.get(Spot(file, self._start(block))):
            return known, True
        if last and way is Way.ONWARD:
            return last.function, False
        if file and span:
            return self._in_span(block, file, span, last, way)
        return self._in_unmarked_code(block, last, way)

    def _traits(self, block: Block | None) -> int:
        return self.functions[block.function].traits if block else 0

    def _in_linkage(self, block: Block, last: Block | None, way: Way) -> Home | None:
        (file, address), after_stub = block.spot, last and self._traits(last) & Trait.STUB
        if not file or not last or not (after_stub or way is not Way.ONWARD):
            return None
        linkage, same_file = self._linkages[file], last.spot.file is file
        if stub := linkage.stub_at(address):
            return self.functions.number(Spot(file, stub[0]), Trait.STUB, stub[1]), True
        if not after_stub or way is Way.BACK:
            return None
        if same_file and (way is Way.ONWARD or self.functions[last.function].name == _GLINK):
            return last.function, True
        if same_file and linkage.is_glink(address):
            return self.functions.number(block.spot, Trait.STUB, _GLINK), True
        if not same_file and linkage.is_binder(address):
            return self.functions.number(block.spot, Trait.BINDER, "[lazy binder]"), True
        return None

    def _start(self, block: Block) -> int:
        """Of the function, if the block is an entry to one."""
        file, address = block.spot
        if not file:
            return address
        return file.binary.starts.function_start(address)

    def _callee(self, block: Block, last: Block | None) -> Home:
        span, file, start = block.span, block.spot.file, self._start(block)
        if span and span.start != start:
            if last and last.spot.file is file and last.span == span:  # a subroutine of its own
                return last.function, False
            start = span.start if span.evidence is Evidence.NAMED else start
        return self.functions.number(Spot(file, start)), True

    def _in_span(self, block: Block, file: File, span: Span, last: Block | None, way: Way) -> Home:
        """In an FDE with no name, or in a cold part."""
        start = Spot(file, span.start)
        if last and last.spot.file is file and last.span == span:
            return last.function, False
        if span.evidence is Evidence.DESCRIBED and self._start(block) == span.start:
            rule, fresh = file.binary.cfi.rule(span.start), at_entry(self.arch)
            frameless = (
                rule
                and rule.cfa == fresh.cfa
                and rule.return_address
                in (
                    fresh.return_address,
                    None,
                )
            )
            # A part that needs no frame is told from a tail call by the condition on its jump.
            cold = last and way is Way.JUMP and last.ending.conditional
            if frameless and not (
                cold and not file.binary.starts.is_entry(span.start | block.thumb)
            ):
                return self.functions.number(start), True
        if start in self._owners:
            return self._owners[start], False
        if last and way is not Way.BACK and last.spot.file is file:
            return last.function, False
        return self.functions.number(start), self._start(block) == span.start

    def _in_unmarked_code(self, block: Block, last: Block | None, way: Way) -> Home:
        file = block.spot.file
        near = last if last and last.spot.file is file and way is not Way.BACK else None
        if near and (not file or self._has_run_around(near.function, block)):
            return near.function, False
        if way is not Way.JUMP and (waiting := self._waiting_for(block)):
            return waiting, False
        if file and near and not near.span:
            start = self.functions[near.function].start.address
            if not is_tail_call(file.binary, start, self._path_to(near), near, block):
                return near.function, False
        return self.functions.number(Spot(file, self._start(block))), True

    def _has_run_around(self, function: int, block: Block) -> bool:
        (file, address), start = block.spot, self.functions[function].start
        if (
            not file
            or start.file is not file
            or not start.address < address < self._reach[function]
        ):
            return False
        return not file.binary.starts.is_called(address | block.thumb)

    def _waiting_for(self, block: Block) -> int | None:
        """The function that a longjmp or an exception would bring here."""
        if block.spot in self._continued:
            return self.blocks[self._continued[block.spot]].function
        file, address = block.spot
        for end, number in self._continued.items():
            is_near = end.file is file and abs(end.address - address) < _LONGEST_FUNCTION
            if is_near and self.landing_pad(number) == block.translation.address:
                return self.blocks[number].function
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
        file, end = block.end
        sources = file.binary.names.sources_at(end - 1)[:-1] if file and self.lines else ()
        return frozenset(name for name, *_ in sources) - {self.functions[block.function].name}

    def _landing_pad(self, number: int) -> int | None:
        """At run time."""
        block = self.blocks[number]
        file, end = block.end
        pad = file and landing_pad(file.binary, file.binary.frames, file.binary.exidx, end - 1)
        return pad and pad + block.translation.end - end
