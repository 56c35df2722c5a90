"""The machinery of dying: each runtime's functions that lie between a bug and its signal."""

import re
from collections.abc import Iterable, Iterator
from itertools import takewhile

from unspool.frames import Frame, Kind
from unspool.stacks import CauseKind

_RUNTIME_FILE = (
    r"lib(c|pthread|stdc\+\+|c\+\+(abi)?|gcc_s|unwind|ssp|[atu]b?san|std-\w+)[.-].*"
    r"|ld-musl.*|\[vdso\]"
)
# These and the patterns below are of bare names.
_TELLING = {
    "stack_chk_fail": CauseKind.SMASHED_STACK,
    "stack_chk_fail_local": CauseKind.SMASHED_STACK,
    "assert": CauseKind.ASSERTION,
    "assert2": CauseKind.ASSERTION,
    "assert_fail": CauseKind.ASSERTION,
    "assert_func": CauseKind.ASSERTION,
    "assert_perror_fail": CauseKind.ASSERTION,
    "g_assertion_message": CauseKind.ASSERTION,
    "std::__glibcxx_assert_fail": CauseKind.ASSERTION,
    "cxa_throw": CauseKind.EXCEPTION,
    "cxa_rethrow": CauseKind.EXCEPTION,
    "std::rethrow_exception": CauseKind.EXCEPTION,
    "rust_panic": CauseKind.PANIC,
    "rustc::rust_panic": CauseKind.PANIC,
    "rust_begin_unwind": CauseKind.PANIC,
    "rustc::rust_begin_unwind": CauseKind.PANIC,
    "std::panicking::rust_panic_with_hook": CauseKind.PANIC,
    "std::panicking::panic_with_hook": CauseKind.PANIC,
    "runtime.fatalpanic": CauseKind.PANIC,
    "runtime.fatalthrow": CauseKind.PANIC,
    "runtime.fatalthrow.func1": CauseKind.PANIC,
    "aeabi_idiv0": CauseKind.ARITHMETIC,
    "aeabi_ldiv0": CauseKind.ARITHMETIC,
}
_TERMINATING = (
    "std::terminate",
    "cxxabiv1::__terminate",
    "gnu_cxx::__verbose_terminate_handler",
    "gxx_personality_v0",
    "cxa_throw",
)
_RAISING = r"abort|(runtime\.)?(raise|raiseproc|t?g?kill)|gsignal|pthread_kill.*|syscall"
_MACHINERY = (
    rf"{_RAISING}|libc_do_syscall|kernel_vsyscall|a_crash"
    r"|(libc_signal_)?restore_(sigs|set)|internal_signal_.*"
    # the C library's checks
    r"|assert(2|_fail.*|_func|_perror_fail|_fmt)?|libc_(message.*|fatal|assert_fail)"
    r"|fortify_fail.*|(stack_)?chk_fail.*|malloc_(printerr.*|consolidate|assert)"
    r"|int_(free|malloc|realloc).*|unlink_chunk|munmap_chunk|sysmalloc"
    r"|(libc_)?(c?free|[mc]alloc|realloc).?|aeabi_\w*div\w*|u?div[sd]i3|g_assertion_message.*"
    # C++
    r"|cxa_\w+|cxxabiv1::.*|gxx_personality_\w+|Unwind_\w+|unwind_phase\w+|gnu_[Uu]nwind_\w+"
    r"|clang_call_terminate|operator (new|delete).*|(\w+ )?(std|(__)?gnu_cxx)::.*"
    # Rust and Go
    r"|rustc::.*|rust_(panic|begin_unwind|start_panic|oom)"
    r"|(runtime|internal/[\w/]+)\..*|sync\.(fatal|throw)"
    r"|(asan|sanitizer)::.*"
)
# A program in C++ may have such a namespace too, but there a name ends with its parameters.
_RUST_LIBRARY = (
    r"([<&]*(dyn )?(std|core|alloc|panic_abort|panic_unwind)::"
    r"|<.* as (std|core|alloc)::(slice::index|ops::function)::)(?!.*\)( const| volatile| &+)*$)"
)
# Without their underscores, these could be a program's.
_RESERVED = (
    r"_start$|start_thread$|_*clone3?$|__libc_start_|__(GI_+)?(mem|str|stp|wcs|rawmem)|__\w+_chk$"
    r"|_*interceptor_|__asan_"
)


def bare_name(frame: Frame) -> str:
    """`abort` for `__GI_abort`, and `std::terminate` for `std::terminate()`."""
    return (frame.function or "").lstrip("_").removeprefix("GI_").lstrip("_").partition("(")[0]


def is_raising(frame: Frame) -> bool:
    """Whether it is how a program sends itself a signal."""
    return bool(re.fullmatch(_RAISING, bare_name(frame)))


def is_terminating(frame: Frame) -> bool:
    """Whether C++ has given up if it is on the stack of an abort."""
    return bare_name(frame) in _TERMINATING


def is_in_runtime_file(frame: Frame) -> bool:
    return bool(re.fullmatch(_RUNTIME_FILE, frame.module_name))


def is_machinery(frame: Frame) -> bool:
    """Whether it is a runtime's, so that the bug lies elsewhere."""
    if is_in_runtime_file(frame) or not frame.function:
        return is_in_runtime_file(frame)
    by_whole_name = re.match(f"{_RESERVED}|{_RUST_LIBRARY}", frame.function)
    return bool(by_whole_name or re.fullmatch(_MACHINERY, bare_name(frame)))


def until_signal(frames: Iterable[Frame]) -> Iterator[Frame]:
    """Those of a handler, without the code that it has interrupted."""
    return takewhile(lambda frame: frame.kind is not Kind.SIGNAL, frames)


def kind_by_names(frames: Iterable[Frame]) -> CauseKind | None:
    """What the innermost function that tells of a cause says it is."""
    return next(filter(None, (_TELLING.get(bare_name(f)) for f in until_signal(frames))), None)
