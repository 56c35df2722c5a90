"""Every sample's stack, as text or as JSON Lines."""

import json
from collections.abc import Iterator

from unspool.frames import End, Frame, Kind, Method, printable
from unspool.memo import Memo
from unspool.profile.model import Profile, Sample

_ADDRESSES = ("address", "module_address", "function_address")
_UNREMARKABLE = (Kind.CALL, Method.CONTEXT, Method.CFI, Method.EXIDX, Method.CALLCHAIN)


def frame_as_json(frame: Frame) -> str:
    fields = frame._asdict()
    fields.update({key: hex(fields[key]) for key in _ADDRESSES if fields[key] is not None})
    return json.dumps(fields)


def frame_as_text(frame: Frame) -> str:
    words = [f"{frame.address:16x}", frame.label]
    if frame.function_offset is not None:
        words[1] += f"+{frame.function_offset:#x}"
    words.append(f"({printable(frame.module or '[unknown]')})")
    if frame.file:
        words.append(printable(f"{frame.file}:{frame.line}" if frame.line else frame.file))
    if frame.kind is not Kind.CALL:
        words.append(f"[{frame.kind}]")
    if frame.method not in _UNREMARKABLE and frame.kind not in (Kind.INLINE, Kind.TAIL_CALL):
        words.append(f"[by {frame.method}]")
    return " ".join(words)


def json_lines(profile: Profile, caller_first: bool = False) -> Iterator[str]:
    order = -1 if caller_first else 1
    quoted = Memo[str | int | None, str](json.dumps)
    step = Memo[int, str](lambda n: ", ".join(map(frame_as_json, profile.frames_of(n)[::order])))
    source = json.dumps(profile.source)
    for batch in profile.batches():
        for pid, tid, comm, time_ns, cpu, event, period, stack in batch:
            steps, end = profile.stacks.steps(stack)
            yield (
                f'{{"pid": {quoted[pid]}, "tid": {quoted[tid]}, "comm": {quoted[comm]}, '
                f'"time_ns": {"null" if time_ns is None else time_ns}, "cpu": {quoted[cpu]}, '
                f'"event": {quoted[event]}, "period": {period}, "source": {source}, '
                f'"signal": null, "end": "{end}", '
                f'"frames": [{", ".join(map(step.__getitem__, steps[::order]))}]}}\n'
            )


def _heading(sample: Sample) -> str:
    words = [sample.comm or "[unknown]"]
    if sample.pid is not None:
        words.append(f"{sample.pid}/{sample.tid}")
    if sample.cpu is not None:
        words.append(f"[{sample.cpu:03}]")
    if sample.time_ns is not None:
        words.append(f"{sample.time_ns // 10**9}.{sample.time_ns // 1000 % 10**6:06}:")
    return printable(" ".join([*words, f"{sample.period} {sample.event}:"]))


def text_lines(profile: Profile, caller_first: bool = False) -> Iterator[str]:
    order = -1 if caller_first else 1
    step = Memo[int, str](
        lambda n: "".join(f"\t{frame_as_text(f)}\n" for f in profile.frames_of(n)[::order])
    )
    for batch in profile.batches():
        for sample in batch:
            steps, end = profile.stacks.steps(sample.stack)
            ending = "" if end is End.OUTERMOST else f"\t{'':16} [end: {end}]\n"
            lines = [*map(step.__getitem__, steps), ending][::order]
            yield f"{_heading(sample)}\n{''.join(lines)}\n"
