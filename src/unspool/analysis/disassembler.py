"""Instructions as text that reads like GNU objdump's, from Capstone, which is optional."""

from functools import cache, reduce
from operator import or_
from typing import Any, NamedTuple

from unspool.arch import Arch
from unspool.arch.instruction import Flow, Instruction, direct
from unspool.arch.notation import Notation, Printed

_TEXTS_KEPT = 200_000
_LONGEST_INSTRUCTION = 16
_WORD = 4


def _engine(notation: Notation, modes: tuple[str, ...]) -> Any:
    if not notation.architecture:
        return None
    try:
        import capstone
    except ImportError:
        return None

    def known(prefix: str, names: tuple[str, ...]) -> set[int]:
        return {vars(capstone)[prefix + name] for name in names if prefix + name in vars(capstone)}

    (architecture,) = known("CS_ARCH_", notation.architecture)
    engine = capstone.Cs(architecture, reduce(or_, known("CS_MODE_", modes), 0))
    for syntax in known("CS_OPT_SYNTAX_", notation.syntax):
        engine.syntax = syntax
    return engine


class Line(NamedTuple):
    address: int
    code: bytes
    text: str
    target: str | None  # the name of what it calls, or of where it jumps to in another function
    jump: int | None = None  # where a direct jump or branch goes, in the function or out of it
    flow: Flow = Flow.NEXT
    is_data: bool = False
    mode: int = 0  # what a code pointer to it adds to its address: 1 for Thumb


class Disassembly(NamedTuple):
    """Its Lines name no targets. The rest is by an instruction's place among them."""

    lines: list[Line]
    calls: dict[int, int]  # where the direct ones go
    unusual: list[int]  # what may be a return, an indirect branch, a trap or no instruction


class _BranchForm(NamedTuple):
    """What direct branches share whose text differs only in the target, which comes last."""

    text: str  # up to that
    flow: Flow
    is_relative: bool  # Capstone prints the distance
    size: int  # with its delay slot


class Disassembler:
    """For one instruction set. `mode` is what its code pointers add to an address.

    Respelling and decoding an instruction costs several times what Capstone does. So each is done
    once for all instructions that are alike.
    """

    def __init__(self, arch: Arch, mode: int) -> None:
        self._arch, self._mode, self._notation = arch, mode, arch.isa.notation(arch, mode)
        self._engine = _engine(self._notation, self._notation.modes)
        older = self._notation.older_modes
        self._older_engine = _engine(self._notation, older) if older else None
        self._plain_texts: dict[tuple[bytes, str, str], str] = {}  # of what cannot branch
        self._branch_forms: dict[tuple[int, str, str], _BranchForm] = {}

    def read(self, code: bytes, start: int) -> Disassembly:
        """All of `code`. Bytes that are no whole instruction are written as data."""
        found, mode, offset = Disassembly([], {}, []), self._mode, 0
        texts, add, new, plain = self._plain_texts, found.lines.append, tuple.__new__, Flow.NEXT
        if len(texts) > _TEXTS_KEPT:
            texts.clear()
        view = memoryview(bytearray(code))  # Capstone copies what it cannot write to
        while offset < len(code):
            known = self._engine.disasm_lite(view[offset:], start + offset) if self._engine else ()
            for _, size, mnemonic, operands in known:
                address, own = start + offset, code[offset : offset + size]
                offset += size
                if text := texts.get((own, mnemonic, operands)):
                    add(new(Line, (address, own, text, None, None, plain, False, mode)))
                else:
                    self._add_new(found, mnemonic, operands, own, address)
            if offset < len(code):
                rest = code[offset : offset + _LONGEST_INSTRUCTION]
                own, text = self._beyond_capstone(rest, start + offset)
                found.unusual.append(len(found.lines))
                add(Line(start + offset, own, text, None, mode=mode))
                offset += len(own)
        return found

    def _add_new(
        self, found: Disassembly, mnemonic: str, operands: str, code: bytes, address: int
    ) -> None:
        first, _, last = operands.rpartition(" ")
        jump, flow, key = None, Flow.NEXT, (len(code), mnemonic, first)
        form = self._branch_forms.get(key)
        target = self._target(last, address * form.is_relative) if form else None
        if form and target is not None and target != address + form.size:  # that may read the pc
            text, flow = form.text + hex(target), form.flow
            if flow is Flow.CALL:
                found.calls[len(found.lines)] = target
            else:
                jump = target
        else:
            spelled = self._notation.spell(Printed(mnemonic, operands, code, address))
            text = spelled or self._unknown(code)
            if spelled and not self._notation.may_branch.match(text):
                self._plain_texts[code, mnemonic, operands] = text
            else:
                found.unusual.append(len(found.lines))
                is_telling = not mnemonic.startswith(self._notation.ambiguous)
                if is_telling and (form := self._form_of(text, last, code, address)):
                    self._branch_forms[key] = form
        line = address, code, text, None, jump, flow, False, self._mode
        found.lines.append(tuple.__new__(Line, line))

    def _target(self, operand: str, base: int) -> int | None:
        if not operand or operand[0] not in "#-0123456789":
            return None
        try:
            return base + int(operand.lstrip("#"), 0) & self._arch.address_mask
        except ValueError:
            return None

    def _form_of(self, text: str, operand: str, code: bytes, address: int) -> _BranchForm | None:
        """If it is a direct branch, and Capstone and our own decoder agree on where it goes."""
        if (absolute := self._target(operand, 0)) is None or not (
            decoded := self._decoded(code, address)
        ):
            return None
        target = (direct(decoded.target) or 0) & self._arch.code_mask
        is_plain = decoded.flow is Flow.CALL or (decoded.flow is Flow.JUMP and not decoded.writes)
        if not is_plain or not text.endswith(hex(target)) or not address:
            return None
        if target not in (absolute, self._target(operand, address)):
            return None
        stem = text.removesuffix(hex(target))
        return _BranchForm(stem, decoded.flow, target != absolute, decoded.size)

    def _decoded(self, code: bytes, address: int) -> Instruction | None:
        arch, padded = self._arch, code.ljust(_LONGEST_INSTRUCTION, b"\0")
        return arch.isa.decoder(arch).instruction(arch, padded, address | self._mode)

    def _beyond_capstone(self, code: bytes, address: int) -> tuple[bytes, str]:
        """The first instruction. Our own decoder knows its length."""
        arch = self._arch
        if arch.isa.delay_slots:  # a branch is one whatever follows it. None is longer than a word
            code = code[:_WORD]
        decoded = self._decoded(code, address)
        shortest = min(self._notation.unknown, default=arch.isa.alignment)
        size = own_size(decoded) if decoded and not is_filler(decoded) else shortest
        own = code[:size]
        older = self._older_engine.disasm_lite(own, address, 1) if self._older_engine else ()
        known = (each for _, length, *each in older if length == len(own))
        mnemonic, operands = next(known, ("", ""))
        text = self._notation.spell(Printed(mnemonic, operands, own, address))
        if not self._engine and decoded and size == len(own):
            text = text or _kind(decoded, arch.code_mask)
        return own, text or self._unknown(own)

    def _unknown(self, code: bytes) -> str:
        if directive := self._notation.unknown.get(len(code)):
            return f"{directive} {int.from_bytes(code, self._arch.isa.code_order):#x}"
        return self.data(code)

    def data(self, content: bytes) -> str:
        if directive := self._notation.directives.get(len(content)):
            return f"{directive} 0x{int.from_bytes(content, self._arch.order):0{2 * len(content)}x}"
        return ".byte " + ",".join(f"{byte:#04x}" for byte in content)


@cache
def disassembler(arch: Arch, mode: int) -> Disassembler:
    return Disassembler(arch, mode)


def own_size(instruction: Instruction) -> int:
    """Without its delay slot, which has a line of its own."""
    return instruction.size - instruction.delay_slot


def is_filler(instruction: Instruction) -> bool:
    """Whether it is never meant to run, as the zeros that open PowerPC's traceback table."""
    return instruction.idle and instruction.flow is Flow.STOP


def _kind(instruction: Instruction, mask: int) -> str | None:
    """What can be said with no Capstone."""
    if instruction.flow is Flow.NEXT:
        return "(system call)" if instruction.system_call else "nop" if instruction.idle else None
    kind = "trap" if instruction.flow is Flow.STOP else instruction.flow.name.lower()
    target = direct(instruction.target)
    return f"({kind})" if target is None else f"({kind} {target & mask:#x})"
