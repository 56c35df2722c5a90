"""Seeded damage to a file's bytes."""

import random

_EXTREMES = (b"\0" * 8, b"\xff" * 8, b"\x7f\xff\xff\xff", b"\0\0\0\x80", b"\x01", b"\x08\0")


def damaged_copy(data: bytes, dice: random.Random, spans: list[range]) -> bytes:
    damaged = bytearray(data)
    for _ in range(dice.choice((1, 2, 8))):
        at = dice.choice(dice.choice(spans)) & -dice.choice((1, 4, 8))
        patch = dice.choice((dice.choice(_EXTREMES), dice.randbytes(dice.choice((1, 4)))))
        damaged[at : at + len(patch)] = patch
    return bytes(damaged[: dice.randrange(len(data))] if dice.random() < 0.1 else damaged)
