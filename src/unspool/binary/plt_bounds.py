"""Where the PLT and the GOT lie in a file with no section headers."""

from unspool.binary.dynamic import Tag, dynamic_tags
from unspool.binary.elf import SHF_EXECINSTR, SHT_NOBITS, SHT_PROGBITS, Section
from unspool.binary.image import Binary
from unspool.binary.relocations import Relocations

LONGEST_STUB = 48
_LAZY_ENTRY, _RESERVED_SLOTS = 16, 3  # of x86: in bytes, and at the start of .got.plt
_BSS_ENTRY = 8
_GOT_SEARCHED = 1 << 22  # bytes


def got_pointer(binary: Binary) -> int | None:
    """What the register holds through which stubs find their slots, if they use one."""
    arch = binary.arch
    if not arch.abi.got_pointer:
        return binary.got.pointer if binary.got else None
    if not (bias := arch.abi.got_pointer[0][1]):
        return dynamic_tags(binary.elf).get(Tag.PLTGOT)
    # PowerPC's TOC pointer lies `bias` past the start of the GOT, whose first word states it.
    for segment in binary.elf.loads:
        if segment.writable:
            start = segment.address + -segment.address % arch.word
            for n, word in enumerate(arch.words(binary.read(start, _GOT_SEARCHED))):
                if word == start + n * arch.word + bias:
                    return word
    return None


def plt_start(binary: Binary, slots: Relocations) -> int | None:
    """Until a slot is bound it leads to the PLT's header, which calls the lazy binder."""
    arch = binary.arch
    if arch.abi.stubs_in_text or not (lazy := _jump_slots(binary, slots)):
        return None
    slot = min(lazy)
    start = (binary.read_pointer(slot) or 0) & arch.code_mask
    if arch.abi.binder_pushed(binary.read(start, 8)):
        # On x86 it does so through an entry of its own. These are in the order of the slots.
        first = dynamic_tags(binary.elf).get(Tag.PLTGOT, 0) + _RESERVED_SLOTS * arch.word
        start -= start % _LAZY_ENTRY + _LAZY_ENTRY * (1 + (slot - first) // arch.word)
    return start if start and binary.is_code(start) else None


def plt_sections(binary: Binary, slots: Relocations, got: int | None) -> list[Section]:
    """One section from the header to the last stub, which stands for .plt.sec and the rest too."""
    arch, unseen = binary.arch, _jump_slots(binary, slots)
    if arch.abi.stubs_in_text and unseen and binary.is_code(min(unseen)):  # PowerPC's BSS PLT
        table = dynamic_tags(binary.elf).get(Tag.PLTGOT, min(unseen))
        return [_section(SHT_NOBITS, table, max(unseen) + _BSS_ENTRY)]
    if (start := plt_start(binary, slots)) is None:
        return []
    code, at, end = binary.read(start, LONGEST_STUB * (len(slots) + 2)), 0, 0
    # The header and x86's lazy entries are no stubs, so a gap ends it only after the last slot.
    while at < len(code) and (unseen or at == end):
        window = code[at : at + LONGEST_STUB].ljust(LONGEST_STUB, b"\0")
        stub = arch.abi.decode_stub(arch, window, start + at, got)
        if stub and stub.slot in slots:
            unseen.discard(stub.slot)
            at = end = at + stub.size
        else:
            at += arch.abi.stub_alignment
    return [_section(SHT_PROGBITS, start, start + end)] if end else []


def lazy_stub_sections(binary: Binary) -> list[Section]:
    """The stubs that an ImplicitGot's entries lead to until they are bound, which lie in a row."""
    arch, got = binary.arch, binary.got

    def end_of_stub(start: int) -> int | None:
        code = binary.read(start, LONGEST_STUB).ljust(LONGEST_STUB, b"\0")
        stub = arch.abi.decode_stub(arch, code, start, None)
        return start + stub.size if stub and stub.symbol else None

    entered = sorted(filter(binary.is_code, map(got.word_at, got.global_slots))) if got else []
    # Linkers put the stubs after the functions.
    last = next(filter(end_of_stub, reversed(entered)), None)
    if last is None:
        return []
    first, end = last, end_of_stub(last) or last
    while end_of_stub(first - (end - last)):
        first -= end - last
    return [_section(SHT_PROGBITS, first, end)._replace(name=".stubs")]


def _jump_slots(binary: Binary, slots: Relocations) -> set[int]:
    return set(slots.addresses(binary.arch.abi.slot_relocations.jump_slot))


def _section(kind: int, start: int, end: int) -> Section:
    return Section(".plt", kind, SHF_EXECINSTR, start, 0, end - start, 0, 0)
