"""The C++ exception for which a program was terminated: its type, and what `what()` says.

By the Itanium C++ ABI, as libstdc++ and libc++abi have it, a thrown object lies in the heap after

    a count of references
    __cxa_exception      the type, the terminate handler, the exception that was caught before
    _Unwind_Exception    which begins with a mark, such as "GNUCC++\\0"

The runtime's own pointer to it is thread-local, and many dumps do not say where that is. But the
functions that handle it leave pointers in their frames.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from unspool.arch import Arch
from unspool.arch.debugging import debugging_on
from unspool.arch.instruction import Flow, direct
from unspool.arch.model import signed
from unspool.diagnosis.evaluation import result_of
from unspool.diagnosis.process import Activation, Process
from unspool.profile.dying import is_terminating
from unspool.stacks import Cause, CauseKind
from unspool.symbolize.demangle import function_name

# The last byte is 1 in an exception that only points at another, as rethrow_exception makes.
# Outside ARM the mark is a number, so its bytes may be reversed.
_MARK = rb"(?:GNUC|CLNG)C\+\+[\0\1]|[\0\1]\+\+C(?:CUNG|GNLC)"
_LIBRARY = r"/lib(std)?c\+\+[^/]*$"
_DEPTH = 16  # frames
_BEFORE, _AFTER = 128, 128  # bytes from a pointer into these headers to the mark, at most
_LEAST_KEPT = 32  # bytes before a mark, in a small core
_TERMINATE_HANDLER, _NEXT, _HANDLER_COUNT = 3, 4, 5  # words of a __cxa_exception
_UNWIND_FIELDS = 20  # bytes of a 32-bit _Unwind_Exception, before its padding
_WHAT = 2  # its place in std::exception's vtable, after the two destructors
_MOST_BASES, _MOST_REFERENCES, _LONGEST_NAME, _HANDLER_SIZE = 64, 1 << 16, 1024, 512


class _Layout(NamedTuple):
    """Sizes in bytes."""

    references: int  # of libstdc++'s count of them, with its padding
    header: int
    unwind: int
    # From the header to where libc++abi has the count, or else the pointer to another exception.
    llvm_count: int


def _layout(arch: Arch, is_llvm: bool) -> _Layout:
    if arch.abi.exception_index:  # ARM has an ABI of its own for exceptions
        return _Layout(8, 40 if is_llvm else 32, 88, 32)
    if arch.word == 8:
        return _Layout(16, 80, 32, -8)
    alignment = debugging_on(arch).largest_alignment
    return _Layout(alignment, 48, _UNWIND_FIELDS + -_UNWIND_FIELDS % alignment, 44)


class _Exception(NamedTuple):
    header: int
    type_info: int
    thrown: int


def uncaught_exception(process: Process, frames: Sequence[Activation]) -> Cause | None:
    frames = frames[:_DEPTH]
    found = dict.fromkeys(filter(None, (_caught(process, at) for at in _marks(process, frames))))
    earlier = {process.word(each.header + _NEXT * process.arch.word) for each in found}
    for exception in found:
        if exception.header not in earlier and _terminates(process, frames, exception):
            parts = _type_name(process, exception.type_info), _what(process, exception)
            return Cause(CauseKind.EXCEPTION, ": ".join(filter(None, parts)) or None)
    return None


def _marks(process: Process, frames: Sequence[Activation]) -> Iterator[int]:
    for pointer in dict.fromkeys(process.words_of(frames)):
        if not pointer % 4 and process.may_be_heap(pointer, frames):
            for start in range(pointer - _BEFORE, pointer + _AFTER, _LEAST_KEPT):
                near = process.held(start, wanted := pointer + _AFTER - start)
                yield from (start + mark.start() for mark in re.finditer(_MARK, near))
                if len(near) == wanted:  # only a small core has holes
                    break


def _caught(process: Process, mark_at: int) -> _Exception | None:
    """To the runtime, one that has led to std::terminate() is caught. None for any other."""
    word, mark = process.arch.word, process.held(mark_at, 8)
    layout = _layout(process.arch, is_llvm := b"L" in mark)
    header, thrown = mark_at - layout.header, mark_at + layout.unwind
    if not 0 < (process.number(header + _HANDLER_COUNT * word, 4) or 0) < _MOST_REFERENCES:
        return None
    llvm_word, is_dependent = process.word(header + layout.llvm_count), 1 in mark
    if is_dependent:
        thrown = (llvm_word if is_llvm else process.word(header)) or 0
    own_header = thrown - layout.unwind - layout.header
    if is_llvm:
        is_live = is_dependent or 0 < (llvm_word or 0) < _MOST_REFERENCES
    else:  # a freed one is whole, but for what malloc has written over its first words
        counted = process.held(own_header - layout.references, layout.references)
        is_live = any(counted[:4]) and not any(counted[4:])
    type_info = process.word(own_header)
    return _Exception(header, type_info, thrown) if is_live and type_info else None


def _terminates(process: Process, frames: Sequence[Activation], exception: _Exception) -> bool:
    """A program that calls abort() itself in a `catch` also has a caught exception."""
    if any(is_terminating(each.frame) for each in frames):
        return True
    arch = process.arch
    handler = process.word(exception.header + _TERMINATE_HANDLER * arch.word) or 0
    if arch.abi.descriptors:
        handler = process.constant(handler) or 0
    running = []
    for frame in (each.frame for each in frames):
        if frame.module_address is None and frame.module_name.startswith(("libstdc++", "libc++")):
            return True  # we lack the file, which has few other reasons to abort
        if frame.module_address is not None and frame.function_address is not None:
            start = frame.address - frame.module_address + frame.function_address
            running.append(range(start, frame.address))
    entries = _entries(process, handler)
    return any(entry & arch.code_mask in code for entry in entries for code in running)


def _entries(process: Process, function: int) -> Iterator[int]:
    """Its start, and where it jumps: the call of abort() may lie in a cold part."""
    yield (pointer := function)
    while pointer < function + _HANDLER_SIZE and (step := process.instruction_at(pointer)):
        if step.flow is Flow.RETURN:  # a terminate handler has none, so this is the next function
            break
        target = direct(step.target) if step.flow is Flow.JUMP else None
        if target and not 0 <= target - function < _HANDLER_SIZE:
            yield target
        pointer += step.size


def _mangled(process: Process, type_info: int) -> str | None:
    """A type that is local to its file has a `*` before its name."""
    name = process.string(at := process.constant(type_info + process.arch.word) or 0, _LONGEST_NAME)
    if not name and (image := process.image_at(at)):  # PowerPC has a short one among its variables
        name = image.binary.read(at - image.bias, _LONGEST_NAME).partition(b"\0")[0]
    return name.lstrip(b"*").decode() if re.fullmatch(rb"\*?[\w$.]+", name) else None


def _type_name(process: Process, type_info: int) -> str | None:
    if not (mangled := _mangled(process, type_info)):
        return None
    return function_name(f"_ZTI{mangled}").removeprefix("typeinfo for ").removeprefix("_ZTI")


def _bases(process: Process, exception: _Exception) -> dict[str, int]:
    """The address of each base class within the thrown object, by its mangled name."""
    word, found = process.arch.word, dict[str, int]()
    pending = [(exception.type_info, exception.thrown)]
    for _ in range(_MOST_BASES):
        if not pending:
            break
        type_info, address = pending.pop()
        if not (name := _mangled(process, type_info)) or name in found:
            continue
        found[name], rest = address, type_info + 2 * word
        # A type_info goes on with its one base, or with flags, a count and a list of bases.
        if _mangled(process, base := process.constant(rest) or 0):
            pending.append((base, address))
            continue
        count = process.constant(rest + 8 - word) or 0
        count = count >> 32 if word == 8 and process.arch.order == "little" else count & 0xFFFF_FFFF
        for entry in range(rest + 8, rest + 8 + 2 * word * count * (count < _MOST_BASES), 2 * word):
            flags = signed(process.constant(entry + word) or 0, 8 * word)
            offset = flags >> 8
            if flags & 1:  # a virtual base, whose offset lies in the vtable
                offset = signed(
                    process.constant((process.word(address) or 0) + offset) or 0, 8 * word
                )
            pending.append((process.constant(entry) or 0, address + offset))
    return found


def _what(process: Process, exception: _Exception) -> str | None:
    word, bases = process.arch.word, _bases(process, exception)
    standard = bases.get("St13runtime_error") or bases.get("St11logic_error")
    if not (this := bases.get("St9exception") or standard):
        return None
    function = process.constant((process.word(this) or 0) + _WHAT * word)
    if not function:
        return None
    # That of these two classes gives their first member. To know that spares building the decoder.
    image, own = process.image_at(function), next(iter(bases))
    is_inherited = own.startswith("St") or (image and re.search(_LIBRARY, image.module.path))
    if standard and is_inherited and not any("filesystem" in name for name in bases):
        text = process.word(standard + word)
    else:
        text = result_of(process, function, this)
    return process.text(text) if text else None
