"""Asking for huge pages, in a process of its own, as that cannot be undone."""

import platform
import re
import sys
from pathlib import Path

import pytest

from tests.support import output

_PROGRAM = """
import resource, sys
from unspool.native.huge_pages import use_huge_pages

earlier = [str(n) for n in range(100_000)]
if sys.argv[1:]:
    pages = int(open("/proc/self/statm").read().split()[0])
    resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + (100 << 20),) * 2)
use_huge_pages()
for _ in range(5):  # arenas of both kinds are freed, and new ones made
    earlier, small, large = None, None, None
    small, large = [str(n) for n in range(500_000)], bytes(2 << 20)
assert sum(map(int, small)) == sum(range(500_000))
print(id(small[-1]), id(large))
print(open("/proc/self/smaps").read())
"""


@pytest.mark.skipif(
    platform.libc_ver()[0] != "glibc" or not Path("/sys/kernel/mm/transparent_hugepage").exists(),
    reason="needs glibc, and a kernel with huge pages",
)
def test_small_and_large_objects_lie_where_the_kernel_was_asked_for_them():
    addresses, smaps = output(sys.executable, "-c", _PROGRAM).split("\n", 1)
    mappings = re.findall(r"^(\w+)-(\w+) .*?^VmFlags:([^\n]*)", smaps, re.M | re.S)
    asked = [range(int(a, 16), int(b, 16)) for a, b, flags in mappings if "hg" in flags.split()]
    for address in map(int, addresses.split()):
        assert any(address in mapping for mapping in asked)


def test_a_process_with_few_addresses_to_spare_does_without():
    assert "VmFlags" in output(sys.executable, "-c", _PROGRAM, "limited")
