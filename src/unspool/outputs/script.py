"""Every sample's stack, as text or as JSON Lines."""

import json
from collections.abc import Callable, Iterator

from unspool.frames import End, Frame, Kind, Method, printable
from unspool.memo import Memo
from unspool.profile.model import Profile, Sample
from unspool.profile.stacks import Pieces

_ADDRESSES = ("address", "module_address", "function_address")
_UNREMARKABLE = (Kind.CALL, Method.CONTEXT, Method.CFI, Method.EXIDX, Method.CALLCHAIN)


def frame_as_json(frame: Frame) -> str:
    fields = frame._asdict()
    fields.update({key: hex(fields[key]) for key in _ADDRESSES if fields[key] is not None})
    if not frame.function_suffix:
        del fields["function_suffix"]
    return json.dumps(fields)


def frame_as_text(frame: Frame) -> str:
    if frame.kind is Kind.PYTHON:  # its address and method are those of the native frame after it
        place = printable(f"{frame.file}:{frame.line}" if frame.line else frame.file or "")
        return f"{'':16} {frame.label} {place} [{frame.kind}]"
    name = frame.label
    if frame.function_offset is not None:
        name += f"{printable(frame.function_suffix or '')}+{frame.function_offset:#x}"
    words = [f"{frame.address:16x}", name]
    words.append(f"({printable(frame.module or '[unknown]')})")
    if frame.file:
        words.append(printable(f"{frame.file}:{frame.line}" if frame.line else frame.file))
    if frame.kind is not Kind.CALL:
        words.append(f"[{frame.kind}]")
    if frame.method not in _UNREMARKABLE and frame.kind not in (Kind.INLINE, Kind.TAIL_CALL):
        words.append(f"[by {frame.method}]")
    return " ".join(words)


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _stacks(
    profile: Profile, spell: Callable[[Frame], str], caller_first: bool
) -> Iterator[tuple[Sample, tuple[bytes, End]]]:
    """Each sample with its frames, of which each step's are spelled once."""
    steps = Pieces()
    order, stacks = -1 if caller_first else 1, profile.stacks
    for batch in profile.batches():
        new = map(profile.frames_of, range(len(steps), stacks.step_count()))
        steps.extend(_encoded("".join(map(spell, frames[::order]))) for frames in new)
        for sample in batch:
            yield sample, stacks.joined(sample.stack, steps, not caller_first)


def json_lines(profile: Profile, caller_first: bool = False) -> Iterator[bytes]:
    quoted, source = Memo[str | int | None, str](json.dumps), json.dumps(profile.source)
    samples = _stacks(profile, lambda frame: f"{frame_as_json(frame)}, ", caller_first)
    for sample, (frames, end) in samples:
        time_ns = sample.time_ns
        yield (
            f'{{"pid": {quoted[sample.pid]}, "tid": {quoted[sample.tid]}, '
            f'"comm": {quoted[sample.comm]}, "time_ns": {"null" if time_ns is None else time_ns}, '
            f'"cpu": {quoted[sample.cpu]}, "event": {quoted[sample.event]}, '
            f'"period": {sample.period}, "source": {source}, '
            f'"signal": null, "end": "{end}", "frames": ['
        ).encode()
        yield frames[:-2]
        yield b"]}\n"


def _task(task: tuple[int | None, int | None, str | None, int | None]) -> bytes:
    pid, tid, comm, cpu = task
    ids, where = "" if pid is None else f" {pid}/{tid}", "" if cpu is None else f" [{cpu:03}]"
    return _encoded(printable(f"{comm or '[unknown]'}{ids}{where}"))


def text_lines(profile: Profile, caller_first: bool = False) -> Iterator[bytes]:
    tasks, events = Memo(_task), Memo[str, bytes](lambda event: _encoded(printable(event)))
    endings = {end: f"\t{'':16} [end: {end}]\n".encode() for end in End} | {End.OUTERMOST: b""}
    samples = _stacks(profile, lambda frame: f"\t{frame_as_text(frame)}\n", caller_first)
    for sample, (frames, end) in samples:
        task, time_ns = tasks[sample.pid, sample.tid, sample.comm, sample.cpu], sample.time_ns
        time = b"" if time_ns is None else b" %d.%06d:" % divmod(time_ns // 1000, 10**6)
        yield b"%b%b %d %b:\n" % (task, time, sample.period, events[sample.event])
        yield from (endings[end], frames, b"\n") if caller_first else (frames, endings[end], b"\n")
