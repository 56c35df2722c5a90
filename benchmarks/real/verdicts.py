"""Judges unspool's stacks of a native program by the witnesses, never by its own word."""

import json
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from .native import COPY, Program
from .witnesses import (
    Spot,
    gdb_stacks,
    is_code,
    is_file,
    is_root,
    offset_of,
    perf_stacks,
    stack_copies,
    switches_stacks,
)

WHOLE, TRUE_REASON = "whole", "true reason"
UNCONFIRMED = "outermost, with a scanned frame that the peer does not confirm"
_UNSTITCHED = "--methods", "cfi,exidx,code,frame-pointer,scan"
_STEP = re.compile(r"(?<![a-z_])step(\d)(?!\w)")

Stack = dict[str, Any]


class Seen(NamedTuple):
    """What else is known of a stack."""

    is_sample: bool = False
    is_cut: bool = False  # its copy is full, and holds no thread's root
    is_warm: bool = False  # its thread has been in the steps before, and will be again


class Verdict(NamedTuple):
    outcome: str  # WHOLE, TRUE_REASON, or the kind of miss
    peer_is_whole: bool
    stack: Stack
    peer: list[Spot]


def unspool(*arguments: str | Path) -> list[Stack]:
    command = [sys.executable, "-m", "unspool", *map(str, arguments), "--json"]
    output = subprocess.run(command, capture_output=True, check=True).stdout
    return list(map(json.loads, output.splitlines()))


def real_frames(stack: Stack) -> list[dict[str, Any]]:
    return [frame for frame in stack["frames"] if frame["kind"] in ("call", "signal")]


def _spots(stack: Stack) -> list[Spot]:
    return [
        (frame["module"], offset_of(frame["module"], int(frame["module_address"], 16)))
        if is_file(frame["module"]) and frame["module_address"]
        else ("", int(frame["address"], 16))
        for frame in real_frames(stack)
    ]


def _holds(ours: list[Spot], theirs: list[Spot]) -> bool:
    """Whether we have all their frames, in order. perf takes 1 off a return address."""
    left = iter(ours)
    return all(any(p == path and (a - at) % 4096 < 2 for p, a in left) for path, at in theirs)


def _names(stack: Stack) -> list[str]:
    return [frame["function"] or "" for frame in stack["frames"]]


def _steps(stack: Stack) -> list[int]:
    found = map(_STEP.search, _names(stack))
    return list(dict.fromkeys(int(step[1]) for step in found if step))


def _lacks(program: Program, stack: Stack, is_warm: bool) -> int:
    """How many of the steps that the source puts there are not in the stack."""
    steps = _steps(stack)
    if steps != sorted(steps, reverse=True):
        return len(steps)
    inner = is_warm and program.inner and any(re.search(program.inner, n) for n in _names(stack))
    lacking = max(3 if inner else 0, *steps, 0) - len(steps)
    nameless = sum(
        "Interpreter" in frame["function"] if frame["function"] else not is_file(frame["module"])
        for frame in stack["frames"]
    )
    return max(lacking - nameless * bool(program.inner), 0)


def _has_scanned_frame(stack: Stack) -> bool:
    return any(frame["method"] == "scan" for frame in real_frames(stack))


def _ends_at_a_switch(stack: Stack) -> bool:
    """Or among the callers beyond it that were read off the code, as the copy cannot hold them."""
    frames = zip(real_frames(stack), _spots(stack), strict=True)
    copied = [spot for frame, spot in frames if frame["method"] != "code"]
    return switches_stacks(copied[-1])


def _judge(program: Program, stack: Stack, peer: list[Spot], seen: Seen) -> Verdict:
    ours, end, names = _spots(stack), stack["end"], _names(stack)
    peer_is_whole = bool(peer) and is_root(peer[-1])
    peer_is_whole &= all(is_code(at) if at[0] else _holds(ours, [at]) for at in peer)
    # With its goroutine put aside, nothing called morestack any more.
    rooted = is_root(ours[-1]) or (names[-1] == "runtime.morestack" and "runtime.schedule" in names)
    lacking = _lacks(program, stack, seen.is_warm)
    # In a callback, this frame stands for those in C, which are on the stack that was not copied.
    lacks_only_c = lacking <= 1 and "runtime.systemstack_switch" in names
    is_over_a_switch = lacks_only_c or (not lacking and _ends_at_a_switch(stack))
    explained = {
        "stack-truncated": seen.is_cut,
        "unreadable-memory": seen.is_sample and _ends_at_a_switch(stack),
        "guessed": seen.is_sample and rooted and is_over_a_switch,
    }
    if peer_is_whole and not _holds(ours, peer):
        outcome = f"{end}, and lacks a frame of the peer's"
    elif end != "outermost":
        outcome = TRUE_REASON if explained.get(end) and not _has_scanned_frame(stack) else end
    elif _has_scanned_frame(stack) and not (peer_is_whole and len(ours) == len(peer)):
        outcome = UNCONFIRMED
    elif not rooted:
        outcome = "outermost, but at no root"
    elif lacking:
        outcome = "against the source"
    else:
        outcome = WHOLE
    return Verdict(outcome, peer_is_whole, stack, peer)


def of_samples(program: Program, folder: Path) -> Iterator[Verdict]:
    stacks, peers = unspool("script", folder / "perf.data", *_UNSTITCHED), perf_stacks(folder)
    rooted = (stack for stack in stacks if stack["frames"] and is_root(_spots(stack)[-1]))
    roots = {int(stack["frames"][-1]["address"], 16).to_bytes(8, "little") for stack in rooted}
    is_cut = {
        key: len(copy) == COPY and not any(root in copy for root in roots)
        for key, copy in stack_copies(folder / "perf.data")
    }
    assert len(stacks) == len(is_cut)
    stepping = defaultdict[int, list[int]](list)
    for stack in filter(_steps, stacks):
        stepping[stack["tid"]].append(stack["time_ns"])
    for stack in stacks:
        tid, time = key = stack["tid"], stack["time_ns"]
        is_warm = bool(stepping[tid]) and stepping[tid][0] <= time <= stepping[tid][-1]
        yield _judge(program, stack, peers.get(key, []), Seen(True, is_cut[key], is_warm))


def of_cores(program: Program, folder: Path) -> Iterator[Verdict]:
    for core in sorted(folder.glob("*.core")):
        peers = gdb_stacks(core, program.run.split()[0])
        for stack in unspool("stack", core):
            yield _judge(program, stack, peers.get(stack["tid"], []), Seen())
