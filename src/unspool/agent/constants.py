"""constants.h: all that the agent's source is told of an architecture, of perf and of the link."""

import re
from collections.abc import Iterable, Iterator

from unspool.agent import protocol
from unspool.arch import ARCHES, Arch
from unspool.arch.debugging import debugging_on
from unspool.arch.freestanding import freestanding
from unspool.sources.live.plan import ALIASES
from unspool.sources.perf import encoding, header
from unspool.sources.perf.events import COUNTERS
from unspool.sources.recording import LARGEST_COPY

_RECORDS = (
    "MMAP LOST COMM EXIT FORK SAMPLE MMAP2 LOST_SAMPLES SWITCH SWITCH_CPU_WIDE TEXT_POKE "
    "FINISHED_ROUND"
)
_MISC = "KERNEL_MODE USER_MODE MMAP_DATA MMAP_BUILD_ID"
_HEADER_RECORDS = "ATTR_RECORD BUILD_ID_RECORD EVENT_UPDATE_RECORD FEATURE_RECORD"
_FEATURES = "HOSTNAME OS_RELEASE ARCH COMMAND_LINE"


def _braced(items: Iterable[object]) -> str:
    return "{" + ", ".join(map(str, items)) + "}"


def _processes_beside(arch: Arch) -> list[Arch]:
    """Its own, and the 32-bit one that the same kernel runs."""
    others = (a for a in ARCHES.values() if a.order == arch.order and a.word < arch.word)
    return [arch, *(a for a in others if re.fullmatch(a.platform.kernels, arch.name))]


def _register_layout(arch: Arch) -> str:
    saved, numbers = arch.platform.core_registers, arch.platform.perf_numbers
    by_perf_number = (saved.index(numbers[n]) if numbers.get(n) in saved else -1 for n in range(64))
    in_signal, calls = arch.platform.signal_context.index, arch.platform.system_calls
    fields = {
        "word": arch.word,
        "count": len(saved),
        "sp": saved.index(arch.abi.stack_pointer),
        "pc": saved.index("pc"),
        "by_perf_number": _braced(by_perf_number),
        "pc_from_sp_in_signal": in_signal("pc") - in_signal(arch.abi.stack_pointer),
        "first_argument": saved.index(calls.first_argument[0]),
        "saved_first_argument": saved.index(calls.first_argument[-1]),
        "second_argument": saved.index(calls.second_argument),
    }
    return _braced(f".{name} = {value}" for name, value in fields.items())


def _of_linux(arch: Arch) -> Iterator[tuple[str, object]]:
    linux, platform = freestanding(arch), arch.platform
    yield from ((f"SYS_{name}", number) for name, number in linux.calls.items())
    yield "SYS_perf_event_open", platform.perf_event_open
    yield from ((f"STAT_{name.upper()}_AT", at) for name, at in linux.stat._asdict().items())
    yield "STAT_TIME", linux.stat_time
    yield from (*linux.numbers.items(), *linux.errors.items())
    yield from ((f"SIGNAL_{name.upper()}", n) for name, n in linux.signals._asdict().items())
    if tags := linux.debug_tags:
        yield from ((f"DT_DEBUG_{name.upper()}", tag) for name, tag in tags._asdict().items())
    yield "PERF_STACKS_SINCE", f'"{linux.perf_stacks_since}"'
    yield "LARGEST_ALIGNMENT_32", debugging_on(_processes_beside(arch)[-1]).largest_alignment
    yield "PLAIN_IOCTL", platform.plain_ioctl
    yield "PERF_MASKS", _braced(f"{mask:#x}ULL" for mask in platform.perf_masks)
    yield "REGISTER_LAYOUTS", _braced(map(_register_layout, _processes_beside(arch)))


def _of_perf() -> Iterator[tuple[str, object]]:
    yield from ((f"RECORD_{name}", getattr(encoding, name)) for name in _RECORDS.split())
    yield from ((f"MISC_{name}", getattr(encoding, name)) for name in _MISC.split())
    yield from ((name, getattr(header, name)) for name in _HEADER_RECORDS.split())
    yield from ((f"FEATURE_{name}", getattr(header, name)) for name in _FEATURES.split())
    yield from ((f"FIELD_{field.name}", field.value) for field in encoding.Field)
    yield from ((f"FLAG_{flag.name}", f"(1ULL << {flag.value})") for flag in encoding.Flag)
    yield "SOFTWARE_EVENT", encoding.SOFTWARE
    yield "RAW_EVENT", encoding.RAW_EVENT
    named = COUNTERS | {alias: COUNTERS[name] for alias, name in ALIASES.items()}
    yield "COUNTERS", _braced(_braced((f'"{name}"', *code)) for name, code in named.items())
    yield "LARGEST_COPY", LARGEST_COPY


def _of_link() -> Iterator[tuple[str, object]]:
    yield from ((f"REQUEST_{kind.name}", kind.value) for kind in protocol.Request)
    yield from ((f"MESSAGE_{kind.name}", kind.value) for kind in protocol.Message)
    yield "GREETING", f'"{protocol.GREETING.decode().strip()}\\n"'
    yield "LARGEST_MESSAGE", protocol.LARGEST_MESSAGE
    yield "LARGEST_REQUEST", protocol.LARGEST_REQUEST
    yield "OUTPUT_WINDOW", protocol.OUTPUT_WINDOW
    yield "SILENCE_SECONDS", protocol.SILENCE_SECONDS


def constants_header(arch: Arch) -> str:
    constants = *_of_linux(arch), *_of_perf(), *_of_link()
    return "".join(f"#define {name} {value}\n" for name, value in constants)
