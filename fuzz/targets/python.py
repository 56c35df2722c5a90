"""CPython's state in a stopped program. An input is the memory from the stack pointer on.

Its last three bytes choose the row, the release, and whether the thread runs on.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from unittest.mock import patch

from fuzz.programs import ROWS, chains, stopped
from fuzz.reading import locator
from tests.support import PID, STACK, Program
from unspool.arch import Arch
from unspool.binary.elf import ElfFile
from unspool.diagnosis.cpython import layouts
from unspool.diagnosis.cpython.interpreter import with_frames
from unspool.diagnosis.cpython.layouts import Layout, Release, declared_layout, stated_layout
from unspool.diagnosis.cpython.runtime import Runtime
from unspool.diagnosis.process import Process
from unspool.sources.running import Retaken, Running
from unspool.sources.target import Target, Thread
from unspool.sources.unwinding import Unwinding
from unspool.stacks import Stack
from unspool.threads.space import Space
from unspool.threads.unwinder import Unwinder
from unspool.walk.mappings import Mapping

_RUNTIME, _RELEASES = STACK + 256, [Release(3, minor) for minor in range(11, 15)]
_STOPPED, _CAN_BE_STOPPED, _CANNOT = range(3)
_OFFSETS = {  # for a release that states its own, any will do
    "runtime.interpreters_head": 1000,
    "interpreter.next": 0,
    "interpreter.threads_head": 8,
    "thread.next": 0,
    "thread.interp": 8,
    "thread.current_frame": 16,
    "thread.native_thread_id": 24,
    "frame.executable": 0,
    "frame.previous": 8,
    "frame.instr_ptr": 16,
    "frame.owner": 24,
    "object.type": 8,
    "bytes.data": 32,
    "code.filename": 24,
    "code.name": 32,
    "code.linetable": 40,
    "code.firstlineno": 48,
    "code.code_adaptive": 56,
    "str.length": 16,
    "str.state": 24,
    "str.asciiobject_size": 32,
}


class _Heap:
    def __init__(self, arch: Arch, start: bytes) -> None:
        self.arch, self.data = arch, bytearray(start)

    def put(self, address: int, value: int | bytes, size: int = 0) -> None:
        if isinstance(value, int):
            value = value.to_bytes(size or self.arch.word, self.arch.order)
        at = address - STACK
        self.data += bytes(max(at + len(value) - len(self.data), 0))
        self.data[at : at + len(value)] = value

    def new(self, fields: dict[int, int | bytes]) -> int:
        """A struct with these values, by their offsets."""
        self.data += bytes(8 + -len(self.data) % 8)
        address = STACK + len(self.data)
        for offset, value in fields.items():
            self.put(address + offset, value)
        return address


def _codes(heap: _Heap, at: Layout) -> list[int]:
    word, order = heap.arch.word, heap.arch.order
    sizes = {at.object_type + 3 * word: at.code_bytecode, at.object_type + 4 * word: 2}
    flags = at.object_type + 20 * word
    kind = heap.new({**sizes, flags: 3 << 27})  # one type passes for code, str and bytes

    def string(text: str) -> int:
        bits = (0x24 | 0x40 * text.isascii()) if order == "little" else 0x0C | 2 * text.isascii()
        start = at.str_ascii_data if text.isascii() else at.str_other_data
        fields = {
            at.str_length: len(text),
            at.str_state: bytes([bits]),
            start: text.encode("latin"),
        }
        return heap.new({at.object_type: kind, **fields})

    header = {at.object_type: kind, at.object_type + word: 3}
    shared = {at.code_file: string("app.py"), at.code_bytecode: bytes(6)}
    shared[at.code_lines] = heap.new({**header, at.bytes_data: b"\xe8\x02\xf8"})
    return [
        heap.new(
            {
                **header,
                **shared,
                at.code_name: string(name),
                at.code_first_line: line.to_bytes(4, order),
            }
        )
        for name, line in (("öuter", 20), ("inner", 10))
    ]


def _add_state(heap: _Heap, at: Layout) -> None:
    frame = 0 if at.frame_is_entry else heap.new({at.frame_owner: b"\3", at.frame_previous: 0})
    for code in _codes(heap, at):
        fields = {at.frame_code: code, at.frame_instruction: code + at.code_bytecode}
        fields |= {at.frame_previous: frame, at.frame_owner: b"\0"}
        frame = heap.new(fields | ({} if frame else {at.frame_is_entry: b"\1"}))
    if at.cframe_current is not None:
        frame = heap.new({at.cframe_current: frame, at.cframe_previous: 0})
    interpreter = heap.new({at.interpreter_next: 0, at.interpreter_threads: 0})
    fields = {at.thread_interpreter: interpreter, at.thread_tid: PID, at.thread_current: frame}
    heap.put(interpreter + at.interpreter_threads, heap.new(fields))
    heap.put(_RUNTIME + at.runtime_interpreters, interpreter)


def _table(release: Release, arch: Arch) -> bytes:
    names = layouts.entries_of_table(release)[1:]
    return layouts.COOKIE + b"".join(_OFFSETS.get(n, 0).to_bytes(8, arch.order) for n in names)


def _arch(program: Program) -> Arch:
    return ElfFile.open(program.file).arch


def seeds(folder: Path) -> Iterator[bytes]:
    for row, program in enumerate(chains(folder)):
        arch, stack = _arch(program), stopped(program)[1].memory[STACK]
        for number, release in enumerate(_RELEASES):
            heap, layout = _Heap(arch, stack), declared_layout(release, arch)
            if not layout:
                heap.put(_RUNTIME, table := _table(release, arch))
                layout = stated_layout(release, arch, table)
            heap.put(_RUNTIME + layout.runtime_interpreters, 0)
            _add_state(heap, layout)
            yield bytes(heap.data + bytes(16) + bytes([row, number, (row + number) % 3]))


def stacks(data: bytes, folder: Path) -> list[Stack]:
    row, number, mode = data[-3:].rjust(3, b"\0")
    name, release = ROWS[row % len(ROWS)], _RELEASES[number % len(_RELEASES)]
    program = Program(name, folder / "sysroot", f"/bin/{name}")
    arch = _arch(program)
    registers = {"pc": program["leaf_return"], arch.abi.stack_pointer: STACK, "cpsr": 32}
    code = [
        Mapping(at, at + size, offset, program.path)
        for at, size, offset, runs in program.mappings()
        if runs
    ]

    def memory(address: int, size: int) -> bytes:
        return data[address - STACK :][:size] if address >= STACK else b""

    def retake(tid: int, meanwhile: Callable[[], None]) -> Retaken:
        meanwhile()
        return Retaken(registers, memory)

    target = Target("input", arch, [Thread(PID, registers)], memory, code)
    running = {_CAN_BE_STOPPED: Running(lambda: memory, retake), _CANNOT: Running(lambda: memory)}
    target.running = running.get(mode % 3)
    with patch("unspool.threads.unwinder.MAX_DEPTH", 1000):  # the sanitizer is slow to allocate
        space = Space(Unwinder(Unwinding(locator(folder), lines=False)), target)
    table = memory(_RUNTIME, layouts.TABLE_SIZE)
    layout = declared_layout(release, arch) or stated_layout(release, arch, table)
    # A thread that cannot be stopped is read only if its pc lies outside the interpreter.
    runtime = Runtime(_RUNTIME, "/other" if mode % 3 == _CANNOT else program.path, layout)
    return list(with_frames(Process(space), runtime, space.stacks()))


run = stacks
