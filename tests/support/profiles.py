"""A profile with chosen names and call paths, made with no compiler."""

from collections.abc import Mapping
from pathlib import Path

from .perfdata import BASIC, CALLCHAIN, IN_KERNEL, KERNEL_MODE, Event, PerfData

_TEXT = 0xFFFF_FFFF_8100_0000


def profile_of(folder: Path, paths: Mapping[str, int], comm: str = "app") -> tuple[object, ...]:
    """The arguments that read it. A path is its functions, outermost first, between spaces.

    They are the kernel's, as a text file can name those. Each sample's period is its path's depth.
    """
    names = sorted({name for path in paths for name in path.split(" ")})
    starts = {name: _TEXT + 16 * n for n, name in enumerate(names)}
    listing = "".join(f"{start:x} T {name}\n" for name, start in starts.items())
    (folder / "kallsyms").write_text(listing, "utf-8")
    recording = PerfData("x86_64", Event(fields=BASIC | CALLCHAIN))
    recording.comm(comm)
    for path, count in paths.items():
        chain = [starts[name] + 4 for name in reversed(path.split(" "))]
        for _ in range(count):
            recording.sample(
                chain[0], chain=[IN_KERNEL, *chain], mode=KERNEL_MODE, period=len(chain)
            )
    return recording.write(folder), "--kallsyms", folder / "kallsyms"
