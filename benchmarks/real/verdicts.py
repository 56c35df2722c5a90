"""Judges unspool's stacks of a native program by the witnesses, never by its own word."""

import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from .native import COPY, Program
from .witnesses import (
    Spot,
    gdb_stacks,
    is_file,
    is_root,
    offset_of,
    perf_stacks,
    stack_copies,
    switches_stacks,
)

WHOLE, TRUE_REASON = "whole", "true reason"
_UNSTITCHED = "--methods", "cfi,exidx,code,frame-pointer,scan"
_STEP = re.compile(r"(?<![a-z_])step(\d)(?!\w)")

Stack = dict[str, Any]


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


def _follows_source(stack: Stack) -> bool:
    """Whether each step is under the one before it, down to the first."""
    names = (frame["function"] or "" for frame in stack["frames"])
    steps = [int(found[1]) for name in names if (found := _STEP.search(name))]
    return list(dict.fromkeys(steps)) == list(range(max(steps, default=0), 0, -1))


def _judge(program: Program, stack: Stack, peer: list[Spot], is_cut: bool | None) -> Verdict:
    """`is_cut` is None for a core, which holds every stack."""
    ours, end = _spots(stack), stack["end"]
    peer_is_whole = bool(peer) and is_root(peer[-1])
    if peer_is_whole and not _holds(ours, peer):
        outcome = f"{end}, and lacks a frame of the peer's"
    elif end == "outermost" and not is_root(ours[-1]):
        outcome = "outermost, but at no root"
    elif end == "outermost":
        outcome = WHOLE if not program.steps or _follows_source(stack) else "against the source"
    elif (end == "stack-truncated" and is_cut) or (
        end == "unreadable-memory" and is_cut is not None and switches_stacks(ours[-1])
    ):
        outcome = TRUE_REASON
    else:
        outcome = end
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
    for stack in stacks:
        key = stack["tid"], stack["time_ns"]
        yield _judge(program, stack, peers.get(key, []), is_cut[key])


def of_cores(program: Program, folder: Path) -> Iterator[Verdict]:
    for core in sorted(folder.glob("*.core")):
        peers = gdb_stacks(core, program.run.split()[0])
        for stack in unspool("stack", core):
            yield _judge(program, stack, peers.get(stack["tid"], []), None)
