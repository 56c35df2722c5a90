"""Rules for the functions that the kernel lends to every process, in a page that is no ELF file.

Their addresses are part of the ABI. No recording has their bytes, which differ by kernel.
"""

from collections.abc import Iterator

from unspool.arch import Arch
from unspool.arch.model import KernelHelper
from unspool.frames import Method
from unspool.rule import CFA, Location, Rule, at_entry


def helper_at(arch: Arch, address: int) -> KernelHelper | None:
    helpers = page.helpers if (page := arch.platform.helper_page) else ()
    return next((helper for helper in helpers if helper.start <= address < helper.end), None)


def helper_rules(arch: Arch, helper: KernelHelper, pc: int) -> Iterator[Rule]:
    """One for each form that it can have. The walk's check of the return address tells which."""
    for push in helper.pushes:
        if helper.start < pc <= push.popped_at:
            size = len(push.registers) * arch.word
            saved = {
                arch.slots[name]: Location(CFA, n * arch.word - size, load=True)
                for n, name in enumerate(push.registers)
            }
            link = arch.link or 0
            return_address = saved.pop(link, Location(link))
            yield Rule(Method.CODE, Location(arch.sp, size), return_address, tuple(saved.items()))
    yield at_entry(arch)
