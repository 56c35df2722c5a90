"""Why a program called abort(), and the message that glibc keeps of it."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from unspool.diagnosis.process import Activation, Process
from unspool.frames import Method
from unspool.profile.dying import bare_name, is_in_runtime_file, is_machinery, is_terminating
from unspool.sources.memory import PAGE
from unspool.stacks import Cause, CauseKind

_LENGTH = 4  # bytes: `struct abort_msg_s { unsigned int size; char msg[]; }`
_LARGEST_MESSAGE = 1 << 20
_SEARCHED = 1 << 18  # bytes of the C library's data
_LIBC = r"/libc(-[\d.]+)?\.so[.\d]*$"
_ENDS_ASSERTION = "' failed."
_PLAIN_TEXT = rb"[^\x00-\x08\x0e-\x1a\x7f]{8,}"


def cause_of_abort(
    process: Process, frames: Sequence[Activation], named: CauseKind | None
) -> Cause:
    """`named` is what the names of the frames say, if they have names."""
    site = frames[0].site
    if site and site.binary and (frames[0].frame.function or "").startswith("runtime."):
        from unspool.diagnosis.go import go_panic

        return go_panic(process, frames) or Cause(named or CauseKind.ABORT)
    if not _is_called_by_program(frames) and (message := _abort_message(process, frames)):
        return Cause(named or _kind_of(message), message)
    names = {bare_name(each.frame) for each in frames}
    terminates = any(is_terminating(each.frame) for each in frames)
    is_nameless = any(
        not each.frame.function and not is_in_runtime_file(each.frame) for each in frames
    )
    if named is CauseKind.PANIC or (is_nameless and not named):
        from unspool.diagnosis.rust import rust_panic

        if panic := rust_panic(process, frames):
            return panic
    if named is CauseKind.EXCEPTION or (not named and (is_nameless or terminates)):
        from unspool.diagnosis.exceptions import uncaught_exception

        if exception := uncaught_exception(process, frames):
            return exception
    if "cxa_pure_virtual" in names:
        return Cause(CauseKind.ABORT, "a pure virtual method was called")
    if terminates and (not named or "cxa_rethrow" in names):  # `throw;` with nothing to throw
        return Cause(CauseKind.ABORT, "std::terminate() was called")
    return Cause(named or CauseKind.ABORT)


def _is_called_by_program(frames: Sequence[Activation]) -> bool:
    """Then glibc's message is stale: of an earlier abort, which a handler has jumped out of."""
    for frame, caller in pairwise(each.frame for each in frames):
        if bare_name(frame) == "abort" and caller.method is not Method.SCAN:
            is_static = caller.module == frame.module and not is_in_runtime_file(frame)
            if is_static:
                return bool(caller.function) and not is_machinery(caller)
            return caller.module != frame.module
    return False


def _kind_of(message: str) -> CauseKind:
    if message.startswith("*** stack smashing detected"):
        return CauseKind.SMASHED_STACK
    is_malloc = "malloc.c:" in message  # its own assertions fail when the heap is corrupt
    is_assertion = message.endswith(_ENDS_ASSERTION) and not is_malloc
    return CauseKind.ASSERTION if is_assertion else CauseKind.ABORT


def _abort_message(process: Process, frames: Sequence[Activation]) -> str | None:
    """glibc maps new pages for the message, and points `__abort_msg` at them."""
    shared = [m.start for m in process.space.addresses.mappings if re.search(_LIBC, m.path)]
    # In a static program, the C library has the first frame, or on i386 the one after the vDSO's.
    code = shared[:1] or [each.frame.address for each in frames[:2]]
    for image in filter(None, map(process.image_at, code)):
        if variable := image.address_of("__abort_msg"):
            return _message_at(process, process.word(variable) or 0)
    pages = dict.fromkeys(_pages_pointed_at(process, code))
    return next(filter(None, (_message_at(process, page, is_sure=False) for page in pages)), None)


def _pages_pointed_at(process: Process, code: Sequence[int]) -> Iterator[int]:
    """With no symbols or no file, any word in the C library's data can be that pointer.

    In a static program that data comes last, after arrays of any size.
    """
    for data in dict.fromkeys(_data_of(process, address) for address in code):
        low = max(data.stop - _SEARCHED, data.start) & -process.arch.word
        pieces = (r.start for r in process.target.regions() if low < r.start < data.stop)
        for start, end in pairwise(sorted({low, *pieces, data.stop})):  # a small core has holes
            words = process.arch.words(process.held(start, end - start))
            yield from (word for word in filter(None, words) if not word % PAGE)


def _data_of(process: Process, code: int) -> range:
    """The variables of the file that has this code."""
    if image := process.image_at(code):
        for last in [load for load in image.binary.elf.loads if load.writable][-1:]:
            return range(start := image.bias + last.address, start + last.memory_size)
    writable = (region for region in process.regions if region.start > code and region.writable)
    if not (first := next(writable, None)):
        return range(0)
    return range(first.start, first.start + _SEARCHED)


def _message_at(process: Process, address: int, is_sure: bool = True) -> str | None:
    size = int.from_bytes(process.held(address, _LENGTH), process.arch.order)
    if not address or not 0 < size <= _LARGEST_MESSAGE or size % PAGE:
        return None
    if not is_sure and not re.fullmatch(_PLAIN_TEXT, process.string(address + _LENGTH, PAGE)):
        return None
    return (process.text(address + _LENGTH) or "").rstrip("\n") or None
