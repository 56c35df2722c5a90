"""Encodes Rules as Breakpad's STACK CFI records.

    STACK CFI INIT 1a0 e .cfa: sp 0 + .ra: lr
    STACK CFI 1a2 .cfa: sp 8 + .ra: .cfa -4 + ^ r4: .cfa -8 + ^

An expression is postfix, and `^` loads a word. A record states only what has changed.
"""

from unspool.arch import Arch
from unspool.arch.breakpad_names import register_names
from unspool.export.changes import Changes
from unspool.export.rows import Described
from unspool.frames import Method
from unspool.memo import Memo
from unspool.rule import CFA, EXPRESSION, Location, Rule


class StackRecords:
    def __init__(self, arch: Arch, load_address: int) -> None:
        # A call's row must leave its delay slot one of its own. Walkers look before both.
        self._alignment = 1 if arch.isa.delay_slots else arch.isa.alignment
        self._base, names = load_address, register_names(arch)
        self._names = {CFA: ".cfa", **dict(enumerate(names))}
        self._changes = Changes(
            Memo(lambda at: self._assignment(".cfa", at)),
            Memo(lambda at: self._assignment(".ra", at) if at else b" .ra: 0"),  # it ends the stack
            Memo(self._register),
            (f" {name}: {name}".encode() for name in names),
        )

    def can_say(self, rule: Rule) -> bool:
        """It has no words for DWARF's expressions."""
        if rule.cfa.base == EXPRESSION or (rule.return_address or rule.cfa).base == EXPRESSION:
            return False
        return rule.method is Method.CODE or all(at.base != EXPRESSION for _, at in rule.saved)

    def text(self, described: Described) -> bytes:
        """Walkers look a whole instruction before a return address, so rows move back to one."""
        base, whole = self._base, -self._alignment
        starts = [(at & whole) - base for at in described.starts]
        rows, end = dict(zip(starts, described.rules, strict=True)), (described.end & whole) - base
        if starts[0] >= end:
            return b""
        first, *changes = self._changes.of(list(rows.values()), None)
        later = zip(list(rows)[1:], changes, strict=True)
        return b"STACK CFI INIT %x %x%b\n" % (starts[0], end - starts[0], first) + b"".join(
            [b"STACK CFI %x%b\n" % (at, change) for at, change in later if change and at < end]
        )

    def _register(self, saved: tuple[int, Location | None]) -> bytes:
        """That a register is lost cannot be said."""
        slot, at = saved
        return self._assignment(self._names[slot], at) if at and at.base != EXPRESSION else b""

    def _assignment(self, name: str, at: Location) -> bytes:
        words = [self._names[at.base]]
        words += [f"{at.offset} +"] * bool(at.offset) + ["^"] * at.load
        words += [f"{at.addend} +"] * bool(at.addend)
        return f" {name}: {' '.join(words)}".encode()
