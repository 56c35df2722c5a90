"""Seeded damage to a file's bytes, and the caps that any input must keep unspool under."""

import io
import random
import resource
import subprocess

from elftools.elf.elffile import ELFFile

from . import forking

_CAPS = {resource.RLIMIT_AS: 2 << 30, resource.RLIMIT_CPU: 20, resource.RLIMIT_CORE: 0}
_WALL_CAP = 120  # for a wait that takes no CPU
_EXTREMES = (b"\0" * 8, b"\xff" * 8, b"\x7f\xff\xff\xff", b"\0\0\0\x80", b"\x01", b"\x08\0")


def telling_spans(data: bytes) -> list[range]:
    """Where damage tells most: in the headers and tables, and in each part of an ELF file."""
    whole = range(len(data))
    if not data.startswith(b"\x7fELF"):
        return [whole[:400], whole[:8192], whole[-4096:], whole]
    elf = ELFFile(io.BytesIO(data))
    tables = [whole[:64], whole[: elf["e_phoff"] + elf["e_phnum"] * elf["e_phentsize"]]]
    if elf["e_type"] == "ET_CORE":
        parts = [whole[s["p_offset"] :][: s["p_filesz"]] for s in elf.iter_segments()]
        tables += [parts[0], parts[0][:1500]]  # the notes
        parts = [part[-8192:] for part in parts]  # a stack is in use at its end
    else:
        parts = [whole[s["sh_offset"] :][: s["sh_size"]] for s in elf.iter_sections()]
        tables.append(whole[elf["e_shoff"] :])
    return list(filter(None, parts + tables * (1 + len(parts) // 6)))


def damaged_copy(data: bytes, dice: random.Random, spans: list[range]) -> bytes:
    damaged = bytearray(data)
    for _ in range(dice.choice((1, 2, 8, 32))):
        at = dice.choice(dice.choice(spans)) & -dice.choice((1, 4, 8))
        patch = dice.choice((dice.choice(_EXTREMES), dice.randbytes(dice.choice((1, 4)))))
        damaged[at : at + len(patch)] = patch
    return bytes(damaged[: dice.randrange(len(data))] if dice.random() < 0.1 else damaged)


def capped(*arguments: object) -> subprocess.CompletedProcess[str]:
    """Runs the command, which must end with results or with one line."""
    done = forking.run(list(map(str, arguments)), b"", _WALL_CAP, _CAPS)
    done.stdout, done.stderr = (
        data.decode(errors="replace") for data in (done.stdout, done.stderr)
    )
    said = f"status {done.returncode}\n{done.stderr[-2000:]}"
    assert done.returncode in (0, 1) and "Traceback" not in done.stderr, said
    assert "not enough memory" not in done.stderr, said
    assert not done.returncode or done.stderr.split("\n")[-2].startswith("unspool: "), said
    return done
