"""Folded stacks, ours or another tool's, as a summed profile."""

import io
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import TextIO

from unspool import limits
from unspool.errors import FormatError, UnspoolError
from unspool.frames import End, Frame, Kind, Method
from unspool.memo import Memo
from unspool.profile.model import FOLDED
from unspool.profile.summed import Sums
from unspool.sources.recording import Input, SummedRecording

log = logging.getLogger(__name__)

_ADVICE = "give a recording, or folded stacks with lines like `main;parse 12`"
_COUNT = re.compile(r"[0-9]{1,20}(\.[0-9]{0,20})?([eE][-+]?[0-9]{1,2})?")
_MOST_DECIMALS = 9
_KINDS = {"_[k]": Kind.KERNEL, "_[i]": Kind.INLINE} | {f"_[{c}]": Kind.CALL for c in "j01"}
_ENDS = {f"[{end}]": end for end in End}
# What no function calls. A name before one of these is a command's.
_OUTERMOST = re.compile(
    r"(_start|(__GI_)?_*clone3?|thread_start|ret_from_fork\w*|\w+_startup_64\w*|\[unknown\])"
    r"(_\[k\])?"
)


def _lines(text: TextIO, gzipped: bool) -> Iterator[tuple[int, str]]:
    """Numbered. Raises FormatError for what is not text."""
    size, longest, deepest = 0, limits.FOLDED_LINE.most, limits.FOLDED_DEPTH.most
    most_text, most_lines = limits.GZIPPED_TEXT.most, limits.GZIPPED_LINES.most
    for number, line in enumerate(iter(lambda: text.readline(longest + 1), ""), 1):
        if "\0" in line:
            raise FormatError
        if len(line) > deepest:
            limits.FOLDED_LINE.check(len(line))
            limits.FOLDED_DEPTH.check(line.count(";") + 1)
        size += len(line)
        if gzipped and (size > most_text or number > most_lines):
            limits.GZIPPED_LINES.check(number)
            limits.GZIPPED_TEXT.check(size)
        yield number, line


def _counts(name: str, lines: Iterable[tuple[int, str]]) -> Counter[str]:
    """By stack, as it is spelled."""
    whole, parts = Counter[str](), list[tuple[str, Decimal]]()
    bad: list[int] = []
    for number, line in lines:
        *stack, count = line.strip().rsplit(None, 1) or [""]
        if not _COUNT.fullmatch(count) or (not stack and not line[0].isspace()):
            if count and not line.lstrip().startswith("#"):
                bad.append(number)
            if len(bad) > 100 + len(whole) + len(parts):
                break
        elif line.startswith("# ") and ";" not in line:
            continue
        elif count.isdigit():
            whole["".join(stack)] += int(count)
        else:
            parts.append(("".join(stack), Decimal(count).normalize()))
    if len(bad) > len(whole) + len(parts):
        cause = f"it is not a perf.data recording, and line {bad[0]} is no folded stack"
        raise UnspoolError(name, cause, _ADVICE)
    if bad:
        log.warning(
            "%s: left out %d lines that end in no count, first line %d", name, len(bad), bad[0]
        )
    return _made_whole(name, whole, parts) if parts else whole


def _made_whole(name: str, whole: Counter[str], parts: list[tuple[str, Decimal]]) -> Counter[str]:
    decimals = max(0, *(-int(count.as_tuple().exponent) for _, count in parts))
    scale = 10 ** min(decimals, _MOST_DECIMALS)
    if decimals:
        log.warning("%s: its counts have fractions, so all are multiplied by %d", name, scale)
    counts = Counter({stack: count * scale for stack, count in whole.items()})
    for stack, count in parts:
        counts[stack] += round(count * scale)
    return counts


def _names(stack: str, most: int = -1) -> list[str]:
    return list(filter(None, map(str.strip, stack.split(";", most))))


def _begin_with_commands(stacks: Iterable[str]) -> bool:
    """perf's tools put the command first, and most others do not."""
    starts = {tuple(_names(stack, 2)[:2]) for stack in stacks}
    return not any(_OUTERMOST.fullmatch(s[0]) for s in starts if s and s[0] != "[unknown]") and any(
        second in _ENDS
        or _OUTERMOST.fullmatch(second)
        or (second == "main" and "start" not in first.lower() and "main" not in first)
        for first, second in (start for start in starts if len(start) == 2)
    )


def _frame(name: str) -> Frame:
    if name[:-4] and (kind := _KINDS.get(name[-4:])):
        return Frame(0, kind, Method.CALLCHAIN, name[:-4])
    return Frame(0, Kind.CALL, Method.CALLCHAIN, name)


def _steps(names: list[str]) -> Iterator[tuple[str, ...]]:
    """Innermost first, each a real frame after those that were inlined into it."""
    inlined: list[str] = []
    for name in reversed(names):
        if name.endswith("_[i]"):
            inlined.append(name)
        else:
            yield (*inlined, name)
            inlined.clear()
    if inlined:
        yield tuple(inlined)


def folded_recording(source: Input, gzipped: bool = False) -> SummedRecording:
    """`gzipped` says that the source's file is decompressed as it is read."""
    text = io.TextIOWrapper(source.file, "utf-8-sig", "backslashreplace")
    try:
        counts = +_counts(source.name, _lines(text, gzipped))
    except limits.PastLimit as error:
        advice = "decompress it first" if gzipped else _ADVICE
        raise UnspoolError(source.name, str(error), advice) from error
    except FormatError as error:
        if gzipped:
            raise UnspoolError(source.name, "it is compressed", "decompress it first") from error
        raise UnspoolError(source.name, "it is not a recording", _ADVICE) from error
    finally:
        text.detach()
    if not counts:
        raise UnspoolError(source.name, "it holds no samples", _ADVICE)
    if len(counts) > 1 and all(re.search(r"\s[0-9]+$", stack[-24:]) for stack in counts):
        advice = "give `unspool diff` the two profiles that it was made from"
        raise UnspoolError(source.name, "each line has two counts", advice)
    sums, has_commands = Sums(), _begin_with_commands(counts)
    step = Memo[tuple[str, ...], int](lambda names: sums.step[tuple(map(_frame, names))])
    for stack, count in counts.items():
        names = _names(stack)
        comm = names.pop(0) if has_commands and names else None
        end = _ENDS[names.pop(0)] if names and names[0] in _ENDS else End.OUTERMOST
        steps = _steps(names) if "_[i]" in stack else zip(reversed(names))
        sums.add(map(step.__getitem__, steps), FOLDED, count, end, comm=comm)
    line = f"{counts.total():,} samples in {len(counts):,} folded stacks"
    return SummedRecording(sums.profile(source.name), [FOLDED], [line])
