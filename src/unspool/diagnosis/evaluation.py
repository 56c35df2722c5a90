"""Instructions, worked out on the registers and memory of a stopped program."""

from collections.abc import Callable, Mapping

from unspool.arch import Arch
from unspool.arch.instruction import OPERATORS, Expression, Flow, Operation
from unspool.diagnosis.process import Process

_MOST_STEPS = 200
_STACK, _RETURN = 0x800, 0x10  # made-up addresses, at which no program has memory
_NEW_SP = "new sp"

ReadWord = Callable[[int], int | None]


def evaluated(
    value: Expression | None, arch: Arch, registers: Mapping[str, int | None], word: ReadWord
) -> int | None:
    """None if it needs a register or a word that is not known."""
    if value is None:
        return None
    left = evaluated(value.left, arch, registers, word)
    right = evaluated(value.right, arch, registers, word)
    result: int | None = None
    if value.operation is Operation.CONSTANT:
        result = 0
    elif value.operation is Operation.REGISTER:
        result = registers.get(arch.isa.registers[value.slot])
    elif value.operation is Operation.LOAD:
        result = None if left is None else word(left)
    elif value.operation is Operation.NEW_SP:
        result = registers.get(_NEW_SP)
    elif left is not None and right is not None:
        result = OPERATORS[value.operation](left, right)
    return None if result is None else result + value.addend & arch.address_mask


def result_of(process: Process, function: int, argument: int) -> int | None:
    """What a function with no branches returns, as a getter does. Nothing runs in the program."""
    arch, abi = process.arch, process.arch.abi
    registers: dict[str, int | None] = {abi.stack_pointer: _STACK}
    stored: dict[int, int | None] = {}
    pc: int | None = function
    if abi.descriptor_register:
        pc = process.constant(function)
        registers[abi.descriptor_register] = process.constant(function + arch.word)
    if abi.entry_address:
        registers[abi.entry_address] = function
    if abi.link_register:
        registers[abi.link_register] = _RETURN
    else:
        stored[_STACK] = _RETURN
    if abi.arguments:
        registers[abi.arguments[0]] = argument
    else:
        stored[_STACK + arch.word] = argument

    def word(address: int) -> int | None:
        return stored[address] if address in stored else process.current(address)

    for _ in range(_MOST_STEPS):
        if pc == _RETURN:
            return registers.get(abi.result)
        if not pc or not (step := process.instruction_at(pc)) or step.flow is Flow.STOP:
            break
        if step.conditional or step.predicate is not None or step.predicates or step.system_call:
            break
        written = {
            arch.isa.registers[slot]: evaluated(value, arch, registers, word)
            for slot, value in step.writes
        }
        pc = (
            pc + step.size
            if step.flow is Flow.NEXT
            else evaluated(step.target, arch, registers, word)
        )
        registers[_NEW_SP] = (registers | written)[abi.stack_pointer]
        for store in step.stores:
            if (address := evaluated(store.address, arch, registers, word)) is not None:
                stored[address] = evaluated(store.value, arch, registers, word)
        registers |= written
    return None
