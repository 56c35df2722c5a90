"""Runs inside gdb: prints the real frames of each thread of a core, by tid."""

import json
import re

import gdb

listing = gdb.execute("info proc mappings", to_string=True)
found = re.findall(r"(0x\w+) +(0x\w+) +0x\w+ +(0x\w+) +(/.*)", listing)
files = [(int(start, 16), int(end, 16), int(at, 16), path) for start, end, at, path in found]


def placed(pc: int) -> tuple[str, int]:
    places = ((path, pc - start + at) for start, end, at, path in files if start <= pc < end)
    return next(places, ("", pc))


stacks = {}
for thread in gdb.selected_inferior().threads():
    thread.switch()
    frames = stacks[thread.ptid[1]] = []
    try:
        frame = gdb.newest_frame()
        while frame is not None and len(frames) < 2000:
            if frame.type() not in (gdb.INLINE_FRAME, gdb.TAILCALL_FRAME) and frame.pc():
                frames.append(placed(frame.pc()))
            frame = frame.older()
    except gdb.error:
        pass
print(f"\nSTACKS {json.dumps(stacks)}")
