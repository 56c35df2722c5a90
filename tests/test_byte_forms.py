"""The compiled search for forms of instruction, against `re`."""

import random
import re

import pytest

from unspool.arch import ARCHES
from unspool.native.byte_forms import ByteForms


@pytest.mark.parametrize("name", [name for name, arch in ARCHES.items() if not arch.isa.thumb_flag])
def test_it_finds_what_a_regular_expression_does(name):
    isa, chance = ARCHES[name].isa, random.Random(1)
    forms, every = ByteForms(isa.replaces_sp), bytes(range(256))
    pattern = re.compile(b"|".join(map(b"".join, isa.replaces_sp)), re.S)
    choices = [[re.findall(byte, every, re.S) for byte in form] for form in isa.replaces_sp]
    outcomes = set()
    for _ in range(2000):
        planted = b"".join(map(chance.choice, chance.choice(choices)))
        code = bytearray(chance.randbytes(chance.randrange(6)) + planted)
        code[chance.randrange(len(code))] ^= chance.choice((0, 1 << chance.randrange(8)))
        starts = range(0, len(code), isa.alignment)
        expected = any(pattern.match(code + bytes(3), at) for at in starts)
        assert forms.found_in(bytes(code), isa.alignment) == expected, code.hex()
        outcomes.add(expected)
    assert outcomes == {True, False}
    assert not forms.found_in(b"", isa.alignment)
