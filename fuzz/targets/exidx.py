"""ARM's exception tables, applied by the walk."""

from collections.abc import Iterator
from pathlib import Path

from fuzz.patching import patched, seed, walk_from
from tests.support.chain import chain
from unspool.frames import Method

_FRAMES = (
    ".save {r4, lr}",
    ".save {r4-r11, lr}; .vsave {d8-d15}; .pad #4096; .setfp r7, sp, #8",
    ".save {r0-r3}; .save {sp, pc}; .personality bare; .handlerdata; .word 255",
    ".unwind_raw 0, 0xb2, 0x15, 0x80, 0x08, 0x97, 0xc7, 0x05, 0xb3, 0x12, 0x84, 0x00",
    ".cantunwind",
)
_PERSONALITIES = "".join(f"func __aeabi_unwind_cpp_pr{n}; nop;" for n in range(2))


def seeds(folder: Path) -> Iterator[bytes]:
    more = _PERSONALITIES + "".join(
        f"func f{n}; .fnstart; bl bare; f{n}_return: nop; {frame}; .fnend; endfunc f{n}\n"
        for n, frame in enumerate(_FRAMES)
    )
    yield seed(0, chain("arm", folder, more), ".ARM.extab", ".ARM.exidx")


def run(data: bytes, folder: Path) -> None:
    binary = patched(data, folder)
    pcs = [binary.symbols.start_of(f"f{n}_return") for n in range(len(_FRAMES))]
    walk_from(binary, pcs, folder, Method.CFI, Method.EXIDX, Method.FRAME_POINTER)
    for pc in pcs:
        binary.exidx.landing_pads(pc)
