"""Encodes Rules as Breakpad's STACK CFI records.

    STACK CFI INIT 1a0 e .cfa: sp 0 + .ra: lr
    STACK CFI 1a2 .cfa: sp 8 + .ra: .cfa -4 + ^ r4: .cfa -8 + ^

An expression is postfix, and `^` loads a word. A record states only what has changed.
"""

from typing import NamedTuple

from unspool.arch import Arch
from unspool.export.rows import Described
from unspool.memo import Memo
from unspool.rule import CFA, EXPRESSION, Location, Rule


class _Encoded(NamedTuple):
    rule: Rule  # kept, so that its id stays its own
    expressions: dict[str, str]  # by the name of what each gives


class StackRecords:
    def __init__(self, arch: Arch, load_address: int) -> None:
        self._base, self._alignment = load_address, arch.isa.alignment
        spelling = arch.platform.breakpad
        names = (spelling.pc if name == "pc" else name for name in arch.isa.registers)
        self._names = {slot: spelling.prefix + name for slot, name in enumerate(names)}
        self._names[CFA] = ".cfa"
        self._expressions, self._registers = Memo(self._expression), Memo(self._register)
        # Tables share their Rules, and an id is much quicker to hash.
        self._encoded: dict[int, _Encoded] = {}
        self._changes: dict[tuple[int, int], str] = {}

    def can_say(self, rule: Rule) -> bool:
        """It has no words for DWARF's expressions."""
        if rule.cfa.base == EXPRESSION or (rule.return_address or rule.cfa).base == EXPRESSION:
            return False
        return all(at.base != EXPRESSION for _, at in rule.saved)

    def text(self, described: Described) -> str:
        """Walkers look a whole instruction before a return address, so rows move back to one."""
        base, unit = self._base, self._alignment
        pairs = zip(described.starts, described.rules, strict=True)
        rows = {at - at % unit - base: rule for at, rule in pairs}
        start, end = next(iter(rows)), described.end - described.end % unit - base
        lines, before = list[str](), None
        for address, rule in rows.items():
            if (change := self._changes.get(key := (id(before), id(rule)))) is None:
                change = self._changes[key] = self._change(before, rule)
            if before is None:
                lines.append(f"STACK CFI INIT {start:x} {end - start:x} {change}\n")
            elif change and address < end:
                lines.append(f"STACK CFI {address:x} {change}\n")
            before = rule
        return "".join(lines) if start < end else ""

    def _change(self, before: Rule | None, rule: Rule) -> str:
        old, new = self._encode(before) if before else {}, self._encode(rule)
        changed = [f"{name}: {each}" for name, each in new.items() if old.get(name) != each]
        return " ".join(changed + [f"{name}: {name}" for name in old if name not in new])

    def _encode(self, rule: Rule) -> dict[str, str]:
        """A return address of 0 ends the stack. That a register is lost cannot be said."""
        if not (encoded := self._encoded.get(id(rule))):
            address = self._expressions[rule.return_address] if rule.return_address else "0"
            expressions = {".cfa": self._expressions[rule.cfa], ".ra": address}
            expressions.update(map(self._registers.__getitem__, rule.saved))
            encoded = self._encoded[id(rule)] = _Encoded(rule, expressions)
        return encoded.expressions

    def _register(self, saved: tuple[int, Location]) -> tuple[str, str]:
        slot, at = saved
        return self._names[slot], self._expressions[at]

    def _expression(self, at: Location) -> str:
        words = [self._names[at.base]]
        words += [f"{at.offset} +"] * bool(at.offset) + ["^"] * at.load
        return " ".join(words + [f"{at.addend} +"] * bool(at.addend))
