"""Instructions as text that reads like GNU objdump's, from Capstone, which is optional."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from unspool.arch import Arch
from unspool.arch.instruction import Flow, Instruction, direct
from unspool.arch.notation import Notation, Printed

_TEXTS_KEPT = 200_000
_LONGEST_INSTRUCTION = 16


def _engine(notation: Notation) -> Any:
    try:
        import capstone
    except ImportError:
        return None

    def known(prefix: str, names: tuple[str, ...]) -> set[int]:
        return {vars(capstone)[prefix + name] for name in names if prefix + name in vars(capstone)}

    (architecture,) = known("CS_ARCH_", notation.architecture)
    engine = capstone.Cs(architecture, sum(known("CS_MODE_", notation.modes)))
    for syntax in known("CS_OPT_SYNTAX_", notation.syntax):
        engine.syntax = syntax
    return engine


class Disassembler:
    """For one instruction set. `mode` is what its code pointers add to an address."""

    def __init__(self, arch: Arch, mode: int) -> None:
        self._arch, self._mode, self._notation = arch, mode, arch.isa.notation(arch, mode)
        self._engine = _engine(self._notation)
        self._plain_texts: dict[tuple[bytes, str, str], str] = {}  # of what cannot branch

    def read(self, code: bytes, start: int) -> Iterator[tuple[int, bytes, str, bool]]:
        """The address, bytes and text of each instruction, and whether it may branch.

        They cover all of `code`. Bytes that are no whole instruction come as data.
        """
        texts, notation, offset = self._plain_texts, self._notation, 0
        if len(texts) > _TEXTS_KEPT:
            texts.clear()
        view = memoryview(bytearray(code))  # Capstone copies what it cannot write to
        while offset < len(code):
            found = self._engine.disasm_lite(view[offset:], start + offset) if self._engine else ()
            for _, size, mnemonic, operands in found:
                address, own = start + offset, code[offset : offset + size]
                offset += size
                if text := texts.get((own, mnemonic, operands)):
                    yield address, own, text, False
                    continue
                text = notation.spell(Printed(mnemonic, operands, own, address))
                may_branch = not text or notation.may_branch.match(text) is not None
                if text and not may_branch:
                    texts[own, mnemonic, operands] = text
                yield address, own, text or self._unknown(own), may_branch
            if offset < len(code):
                own, text = self._beyond_capstone(
                    code[offset : offset + _LONGEST_INSTRUCTION], start + offset
                )
                yield start + offset, own, text, True
                offset += len(own)

    def _beyond_capstone(self, code: bytes, address: int) -> tuple[bytes, str]:
        """The first instruction. Our own decoder knows its length."""
        arch, padded = self._arch, code.ljust(_LONGEST_INSTRUCTION, b"\0")
        decoded = arch.isa.decoder(arch).instruction(arch, padded, address | self._mode)
        size = decoded.size if decoded and not is_filler(decoded) else arch.isa.alignment
        if size > len(code):
            return code, self.data(code)
        own = code[:size]
        text = self._notation.spell(Printed("", "", own, address))
        if not self._engine and decoded:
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
