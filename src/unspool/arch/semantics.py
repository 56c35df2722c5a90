"""From a pattern's effect to the steps that matcher.pyx runs for each instruction that fits it.

An effect is written in a small part of Python: assignments, `if`, arithmetic, and calls of the
functions below or of the table's helpers, which see the pattern's fields. Whatever the order of its
statements, it reads registers and memory as they were before the instruction. Numbers have 64 bits
and no sign. Conditions and sizes must follow from the instruction's bits alone.

    sp, x30, Rd         a register by its name or by a field; Rt[1] is the one after Rt
    pc = ...            a jump, a call or a return: `Effects.finish` tells which
    Mem[address, size]  where the size depends on the processor or on data, the least that it can be
    unknown             a value that we do not follow
    next, word          the code pointer to the next instruction, and the bytes in a register
    signed(imm)         a field with its sign extended
    number(Rt)          the bits of a register's field
    cond                a field of this name is ARM's condition
"""

import ast
from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

from unspool.arch.instruction import Operation
from unspool.arch.matcher import Matcher, Opcode
from unspool.arch.model import Arch
from unspool.arch.patterns import Pattern, PatternTable, Register, read_patterns

_FUNCTIONS = {
    "count": Opcode.COUNT,  # (number): how many of its bits are set
    "bit_length": Opcode.BIT_LENGTH,
    "byte": Opcode.BYTE,  # (n): the one that lies so far from the start of the instruction
    "load_multiple": Opcode.LOAD_MULTIPLE,  # (lowest address, a bit for each slot, size of each)
    "store_multiple": Opcode.STORE_MULTIPLE,
    "compare": Opcode.COMPARE,  # (one, other): a loop that probes the stack ends by such a test
    "conditional": Opcode.CONDITIONAL,  # it may do nothing but go on to the next
    "if_then": Opcode.IF_THEN,  # (ITSTATE)
    "no_call": Opcode.NO_CALL,  # it is a jump, though it sets the link register
    "trap": Opcode.TRAP,
    "system_call": Opcode.SYSTEM_CALL,
    "idle": Opcode.IDLE,  # it serves as padding
    "set_size": Opcode.SIZE,  # (bytes), where that is more than the pattern has
    "delay_slot": Opcode.DELAY_SLOT,  # the unit after it runs first. It goes before a use of `next`
    "annul": Opcode.ANNUL,  # that slot runs only if the branch is taken
    "undefined": Opcode.UNDEFINED,  # it is no instruction
}
_OPERATIONS: dict[type[ast.operator], Operation] = {
    ast.Add: Operation.ADD,
    ast.Sub: Operation.SUBTRACT,
    ast.Mult: Operation.MULTIPLY,
    ast.BitAnd: Operation.AND,
    ast.BitOr: Operation.OR,
    ast.BitXor: Operation.XOR,
    ast.LShift: Operation.SHIFT_LEFT,
    ast.RShift: Operation.SHIFT_RIGHT,
}
_ONES = (1 << 64) - 1
_NAMED_REGISTER = Register(0)

Cell = int  # the place of a number or a value in a Program


class Step(NamedTuple):
    opcode: Opcode
    result: Cell
    operands: tuple[Cell, ...]


class Program(NamedTuple):
    steps: list[Step]
    cells: list[int]  # what each holds before a step has written to it


def matcher_for(arch: Arch, table: PatternTable) -> Matcher:
    return Matcher(arch, table, list(read_patterns(table)), _Translator(arch, table).translate)


class _Translator:
    def __init__(self, arch: Arch, table: PatternTable) -> None:
        self._arch, self._table = arch, table

    @cached_property
    def _helpers(self) -> dict[str, ast.FunctionDef]:
        body = ast.parse(self._table.helpers).body
        return {each.name: each for each in body if isinstance(each, ast.FunctionDef)}

    def translate(self, pattern: Pattern) -> Program:
        return _Translation(self._arch, self._helpers, pattern).program


class _Translation:
    def __init__(self, arch: Arch, helpers: dict[str, ast.FunctionDef], pattern: Pattern) -> None:
        self._arch, self._helpers, self._fields = arch, helpers, pattern.fields()
        self.program = Program([], [0])
        self._names: dict[str, Cell] = {}  # the values that are at hand on every path to here
        for name, field in self._fields.items():
            if name == "cond":
                self._step(Opcode.PREDICATE, self._bits(name))
            elif field.register and field.register.excluded is not None:
                excluded = self._number(field.register.excluded)
                unfit = self._step(Opcode.EQUAL, self._bits(name), excluded)
                self._when(unfit, partial(self._step, Opcode.UNDEFINED))
        self._run(ast.parse(pattern.effect).body)

    def _number(self, number: int) -> Cell:
        self.program.cells.append(number & _ONES)
        return len(self.program.cells) - 1

    def _step(self, opcode: Opcode, *operands: Cell) -> Cell:
        result = self._number(0)
        self.program.steps.append(Step(opcode, result, operands))
        return result

    def _combine(self, operation: Operation, left: Cell, right: Cell) -> Cell:
        return self._step(Opcode.COMBINE, self._number(operation), left, right)

    def _not(self, condition: Cell) -> Cell:
        return self._step(Opcode.EQUAL, condition, self._number(0))

    def _when(
        self,
        condition: Cell,
        then: Callable[[], object],
        otherwise: Callable[[], object] | None = None,
    ) -> None:
        """Each function adds the steps of its branch."""
        distance, names = self._number(0), self._names
        self._step(Opcode.SKIP_UNLESS, condition, distance)
        start, self._names = len(self.program.steps), dict(names)
        then()
        self._names = names
        self.program.cells[distance] = len(self.program.steps) - start + bool(otherwise)
        if otherwise:
            self._when(self._number(False), otherwise)  # the first branch skips the second

    def _choose(self, condition: Cell, then: ast.expr | Cell, otherwise: ast.expr | Cell) -> Cell:
        result = self._number(0)

        def take(choice: ast.expr | Cell) -> None:
            value = choice if isinstance(choice, Cell) else self._value(choice)
            self.program.steps.append(Step(Opcode.COPY, result, (value,)))

        self._when(condition, partial(take, then), partial(take, otherwise))
        return result

    def _run(self, statements: list[ast.stmt]) -> Cell:
        """Gives what the last one returns."""
        for statement in statements:
            match statement:
                case ast.Assign(targets, value):
                    cell = self._value(value)
                    for target in targets:
                        self._assign(target, cell)
                case ast.AugAssign(target, operator, value):
                    self._assign(target, self._value(ast.BinOp(target, operator, value)))
                case ast.If(test, body, orelse):
                    otherwise = partial(self._run, orelse) if orelse else None
                    self._when(self._value(test), partial(self._run, body), otherwise)
                case ast.Expr(value):
                    self._value(value)
                case ast.Return(ast.expr() as value) if statement is statements[-1]:
                    return self._value(value)
                case _:
                    raise SyntaxError(ast.unparse(statement))
        return 0

    def _assign(self, target: ast.expr, value: Cell) -> None:
        match target:
            case ast.Subscript(ast.Name("Mem"), ast.Tuple([address, size])):
                self._step(Opcode.WRITE_MEMORY, self._value(address), self._value(size), value)
            case ast.Name(name) if not self._register_named(name):
                self._names[name] = value
            case _:
                self._step(Opcode.WRITE, *self._slot_and_zero(target), value)

    def _value(self, node: ast.expr) -> Cell:
        match node:
            case ast.Name(name):
                if name not in self._names:
                    self._names[name] = self._first_use(node)
                return self._names[name]
            case ast.Constant(int(number)):
                return self._number(number)
            case ast.BinOp(left, ast.FloorDiv(), right):
                return self._step(Opcode.DIVIDE, self._value(left), self._value(right))
            case ast.BinOp(left, operator, right):
                operation = _OPERATIONS[type(operator)]
                return self._combine(operation, self._value(left), self._value(right))
            case ast.Call(ast.Name(name), arguments):
                return self._call(name, arguments)
            case ast.Subscript(ast.Name("Mem"), ast.Tuple([address, size])):
                return self._step(Opcode.READ_MEMORY, self._value(address), self._value(size))
            case ast.Subscript():
                return self._step(Opcode.READ, *self._slot_and_zero(node))
            case ast.IfExp(test, body, orelse):
                return self._choose(self._value(test), body, orelse)
            case ast.UnaryOp(ast.USub(), operand):
                return self._combine(Operation.SUBTRACT, self._number(0), self._value(operand))
            case ast.UnaryOp(ast.Invert(), operand):
                return self._combine(Operation.XOR, self._value(operand), self._number(_ONES))
            case ast.UnaryOp(ast.Not(), operand):
                return self._not(self._value(operand))
            case ast.BoolOp(operator, [first, *others]):
                cell = self._value(first)
                for other in others:
                    branches = (other, cell) if isinstance(operator, ast.And) else (cell, other)
                    cell = self._choose(cell, *branches)
                return cell
            case ast.Compare(left, [ast.Eq() | ast.NotEq() as relation], [right]):
                equal = self._step(Opcode.EQUAL, self._value(left), self._value(right))
                return equal if isinstance(relation, ast.Eq) else self._not(equal)
            case ast.Compare(left, [ast.Lt()], [right]):
                return self._step(Opcode.LESS, self._value(left), self._value(right))
        raise SyntaxError(ast.unparse(node))

    def _first_use(self, node: ast.Name) -> Cell:
        if self._register_named(node.id):
            return self._step(Opcode.READ, *self._slot_and_zero(node))
        if node.id == "unknown":
            return self._step(Opcode.NOT_FOLLOWED)
        if node.id == "next":
            return self._step(Opcode.RESUME)
        return self._number(self._arch.word) if node.id == "word" else self._bits(node.id)

    def _call(self, name: str, arguments: list[ast.expr]) -> Cell:
        match name, arguments:
            case "number", [ast.Name(field)]:
                return self._bits(field)
            case "signed", [ast.Name(field) as value]:
                width = max(piece.place + piece.width for piece in self._fields[field].pieces)
                return self._step(Opcode.SIGNED, self._value(value), self._number(width))
        values = [self._value(argument) for argument in arguments]
        if name in _FUNCTIONS:
            return self._step(_FUNCTIONS[name], *values)
        helper, names = self._helpers[name], self._names
        parameters = (parameter.arg for parameter in helper.args.args)
        self._names = names | dict(zip(parameters, values, strict=True))
        result = self._run(helper.body)
        self._names = names
        return result

    def _bits(self, name: str) -> Cell:
        field = self._fields[name]
        cell = self._number(field.register.first if field.register else 0)
        for piece in field.pieces:
            numbers = map(self._number, (piece.shift, (1 << piece.width) - 1, piece.place))
            cell = self._step(Opcode.BITS, *numbers, cell)
        return self._look_up(field.register.slots, cell) if field.register else cell

    def _look_up(self, slots: tuple[int, ...], number: Cell) -> Cell:
        """Up to eight slots fit in one number, a byte each."""
        if not slots:
            return number
        packed = self._number(int.from_bytes(bytes(slots), "little"))
        shift = self._combine(Operation.MULTIPLY, number, self._number(8))
        shifted = self._combine(Operation.SHIFT_RIGHT, packed, shift)
        return self._combine(Operation.AND, shifted, self._number(0xFF))

    def _register_named(self, name: str) -> Register | None:
        if name in self._fields:
            return self._fields[name].register
        return _NAMED_REGISTER if name in self._arch.slots else None

    def _slot_and_zero(self, node: ast.expr) -> tuple[Cell, Cell]:
        """The operands by which READ and WRITE know a register."""
        match node:
            case ast.Name(name) if register := self._register_named(name):
                named = register is _NAMED_REGISTER
                slot = self._number(self._arch.slots[name]) if named else self._bits(name)
                return slot, self._number(register.zero)
            case ast.Subscript(first, further):
                slot, zero = self._slot_and_zero(first)
                return self._combine(Operation.ADD, slot, self._value(further)), zero
        raise SyntaxError(ast.unparse(node))
