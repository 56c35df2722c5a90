"""Code that runs with no process around it, as behind qemu-system's stub or a JTAG probe's."""

from collections.abc import Iterator

from unspool.binary.elf import SHF_ALLOC, SHT_NOTE, ElfFile, build_id_in
from unspool.modules.locate import NotFound
from unspool.sources.loader import code_mappings
from unspool.sources.target import Target

_PIECE, _PIECES = 256, 32  # of the code that are compared: a probe reads slowly
_CPSR_THUMB = 0x20


def add_program(target: Target, elf: ElfFile) -> None:
    """No loader has moved it, so it lies where it was linked to run."""
    assert elf.path
    path = str(elf.path.absolute())
    target.files[path] = [elf.path]
    target.mappings += code_mappings(elf, 0, path, elf.build_id)
    for thread in target.threads:
        if thread.registers and "cpsr" in target.arch.slots:  # a Cortex-M has none, and only Thumb
            thread.registers.setdefault("cpsr", _CPSR_THUMB)
    if difference := _difference(target, elf):
        advice = "give --exe the build that runs, linked for the addresses at which it runs"
        target.problems[path] = NotFound(f"{path} does not match: {difference}; {advice}", True)


def _difference(target: Target, elf: ElfFile) -> str | None:
    """An equal build-id settles it, as a kernel patches its own code. Few images hold one."""
    for section in elf.sections:
        if elf.build_id and section.type == SHT_NOTE and section.flags & SHF_ALLOC:
            note = target.memory(section.address, min(section.size, _PIECE))
            if build_id_in(note, elf.prefix) == elf.build_id:
                return None
    pc = target.threads[0].registers.get(target.arch.isa.registers[target.arch.pc], 0)
    for address, code in _pieces_of_code(elf, pc):
        if (loaded := target.memory(address, len(code))) != code:
            what = "other code" if loaded else "no memory"
            return f"the target has {what} at {address:#x}"
    return None


def _pieces_of_code(elf: ElfFile, pc: int) -> Iterator[tuple[int, bytes]]:
    """Spread over the section that runs, or else the largest. Others may not be in RAM yet."""
    sections = [section for section in elf.sections if section.executable]
    if section := max(sections, key=lambda s: (s.holds(pc), s.size), default=None):
        for at in range(0, section.size, max(_PIECE, section.size // _PIECES)):
            yield (
                section.address + at,
                elf.read(section.offset + at, min(_PIECE, section.size - at)),
            )
