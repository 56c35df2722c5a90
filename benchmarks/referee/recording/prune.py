"""Removes samples from a case: those with no true stack, and those that nothing could solve."""

from collections.abc import Container
from dataclasses import replace

from ..corpus import Case


def without(case: Case, dropped: Container[int]) -> Case:
    """The case less the records with these numbers; their changes pass to the next one."""
    records = []
    registers: dict[int, int] = {}
    writes: list[tuple[int, int, str]] = []
    for number, record in enumerate(case.records):
        registers.update(record.registers)
        writes += record.writes
        if number not in dropped:
            records.append(record._replace(registers=sorted(registers.items()), writes=writes))
            registers, writes = {}, []
    return replace(case, records=records)


def unsolvable(case: Case) -> set[int]:
    """Samples with a true return address that is in no register and nowhere from sp up.

    A function that never returns may destroy its return address. It stays lost while that
    function runs, even if a copy turns up by chance.
    """
    arch, found = case.arch, set()
    tags = (0, 1) if arch.family in ("arm", "mips") else (0,)
    width = 6 if arch.family == "aarch64" else arch.word  # a signature lies above these bytes
    lost: list[int] = []  # the destroyed return address and its callers
    for snapshot in case.snapshots():
        frames = snapshot.truth.frames
        if not lost or frames[1:][-len(lost) :] != lost:
            state = snapshot.memory[case.stack][snapshot.registers[arch.sp] - case.stack :]
            state += arch.words(*snapshot.registers.values())
            gone = [
                n
                for n in range(1, len(frames))
                if not any(arch.words(frames[n] | tag)[:width] in state for tag in tags)
            ]
            lost = frames[gone[-1] :] if gone else []
        if lost:
            found.add(snapshot.number)
    return found
