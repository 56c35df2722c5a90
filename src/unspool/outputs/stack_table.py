"""One thread's stack as an HTML table, for the page of crashes."""

from collections.abc import Iterator
from html import escape

from unspool.frames import End, Frame, Kind, Method, printable
from unspool.memo import Memo
from unspool.outputs.folding import folded
from unspool.profile.dying import is_machinery
from unspool.stacks import Stack

_LONG_PATH = 30  # characters: if it must wrap, it does so before the file's name
_KINDS = {
    Kind.INLINE: "Inlined into its caller: it has no frame of its own",
    Kind.TAIL_CALL: "Left by a jump, so not on the stack: inferred from the machine code",
    Kind.SIGNAL: "Where a signal handler returns to: its caller was interrupted",
    Kind.KERNEL: "In the kernel",
    Kind.PYTHON: "Run by the interpreter",
}
_GUESSES = {
    Method.SCAN: "A guess, from a word on the stack",
    Method.FRAME_POINTER: "A guess, from a frame pointer, which can skip a function",
}
_ENDS = {
    End.GUESSED: "the walk reached the start of the thread over a guess, so frames may be missing",
    End.STACK_TRUNCATED: "the copy of the stack ends before the stack does",
    End.MISSING_BINARY: "the last frame's file was not found; give it with --sysroot",
    End.BINARY_MISMATCH: "the file that was found is another build; give this one with --sysroot",
    End.UNREADABLE_MEMORY: "the caller lies in memory that was not kept",
    End.NO_RULE: "no method knows this code",
    End.BAD_FRAME: "what was found is no return address",
    End.TOO_DEEP: "the stack has too many frames",
    End.CALLCHAIN: "the recorded chain of calls ends here",
    End.NO_STACK: "no stack was recorded",
}


def as_text(name: str) -> str:
    """Fit for an element's content or a quoted attribute, whatever a dump has put in it."""
    return escape(printable(name))


def _marks(frame: Frame) -> Iterator[str]:
    if frame.kind in _KINDS:
        yield f' <mark class="{frame.kind}" title="{_KINDS[frame.kind]}">{frame.kind}</mark>'
    # The other kinds have the method of the real frame that brings them.
    if frame.method in _GUESSES and frame.kind in (Kind.CALL, Kind.SIGNAL):
        yield f' <mark class="guess" title="{_GUESSES[frame.method]}">by {frame.method}</mark>'


def _cells(frame: Frame) -> str:
    """Its function, its place in the source, and its binary."""
    name, is_native = as_text(frame.label), frame.kind is not Kind.PYTHON
    if frame.kind is Kind.PYTHON or not is_machinery(frame):
        name = f"<b>{name}</b>"
    if is_native and frame.function_offset is not None:
        name += f"{as_text(frame.function_suffix or '')}+{frame.function_offset:#x}"
    place = f"{frame.file}:{frame.line}" if frame.file and frame.line else frame.file or ""
    folder, slash, file = as_text(place).rpartition("/")
    place = f"{folder}{slash}{'<wbr>' * (len(place) > _LONG_PATH)}{file}"
    binary = "<td>"
    if is_native:
        where = as_text(f"{frame.address:#x} in {frame.module or 'no file'}")
        binary = f'<td title="{where}">{as_text(frame.module_name) or hex(frame.address)}'
    return f"<td>{name}{''.join(_marks(frame))}<td>{place}{binary}"


def _remark(kind: str, html: str) -> str:
    return f'<tr class="{kind}"><td><td colspan="3">{html}'


class StackTables:
    """The stacks of one page have many frames in common, and each is spelled once."""

    def __init__(self, caller_first: bool) -> None:
        self._cells, self._order = Memo(_cells), -1 if caller_first else 1

    def of(self, stack: Stack) -> str:
        """Cells and rows have no end tags, which HTML allows: they would be a tenth of the page."""
        rows = [
            _remark("fold", f"… {item}")
            if isinstance(item, str)
            else f"<tr><td>#{item}{self._cells[stack.frames[item]]}"
            for item in folded(stack.frames, "--json without --group")
        ]
        if stack.end is not End.OUTERMOST:
            rows.append(_remark("cut", f"<b>{stack.end}</b>: {_ENDS[stack.end]}"))
        rows = rows[:: self._order]
        if stack.python_end:
            rows.append(_remark("cut", f"<b>Python frames end</b>: {as_text(stack.python_end)}"))
        return f'<table class="stack">{"".join(rows)}</table>'
