"""From a symbol to the name that people know a function by, the same in every build."""

import re
from collections.abc import Callable
from functools import cache
from math import prod

import pycxxfilt

from unspool import limits

# What compilers append to the parts and clones of a function.
_SUFFIX = re.compile(
    r"\.(?:cold|part|isra|constprop|lto_priv|localalias|clone|llvm|__uniq|specialized|\d+)"
    r"(?:\.\w+)*$"
)
# A mangled name refers to its own earlier parts: C++'s substitutions and template parameters,
# and Rust's back-references. C++ also repeats a pattern for each type in a pack: "Dp", "sp".
_BACK_REFERENCE = {"_Z": re.compile(r"S[0-9A-Z]*_"), "_R": re.compile(r"B[0-9A-Za-z]*_")}
_PARAMETER = re.compile(r"T[0-9A-Z]*_")
_USUAL_PACK = 16
_SAFE_SYMBOL, _SAFE_RESULT = 2048, 1 << 22  # in characters
_SECONDS, _MEMORY = 2, 1 << 24  # for any other name
_RUST_HASH, _RUST_HASH_LENGTH = re.compile(r"::h[0-9a-f]{16}$"), 19
_RUST_ESCAPE = re.compile(r"(?:(?<![^:])_)?\$(?:u([0-9a-f]{2,4})|([A-Z]{1,2}))\$|\.\.")
_RUST_SIGNS = {
    "SP": "@",
    "BP": "*",
    "RF": "&",
    "LT": "<",
    "GT": ">",
    "LP": "(",
    "RP": ")",
    "C": ",",
}

# The names that have stayed mangled for want of a fork or the like, and may not in another run.
mangled_by_mishap = set[str]()


@cache
def function_name(symbol: str) -> str:
    """One that would be absurdly long stays mangled."""
    name = _unversioned(symbol)
    name = (_SUFFIX.sub("", name) if "." in name else name) or symbol[: limits.DEMANGLED_NAME.most]
    if not name.startswith(("_Z", "_R")):
        return name
    name = _demangled_in_child(name) if _may_explode(name) else _demangled(name)
    if legacy_rust := _RUST_HASH.search(name, len(name) - _RUST_HASH_LENGTH):
        return _RUST_ESCAPE.sub(_unescape, name[: legacy_rust.start()])
    return name


def function_suffix(symbol: str) -> str | None:
    """What `function_name` leaves out of the symbol of a part or a clone, such as ".cold"."""
    found = "." in symbol and _SUFFIX.search(_unversioned(symbol), 1)
    return found[0] if found else None


def _unversioned(symbol: str) -> str:
    return symbol[: limits.DEMANGLED_NAME.most].partition("@")[0]


def _may_explode(symbol: str) -> bool:
    """`Pair<T, T>` nested 30 deep takes 200 bytes mangled, and gigabytes written out.

    A back-reference stands for no more than all that came before its first use, written out. A
    template parameter can stand for any part, so n uses of it may write the whole n + 1 times.
    The result is far above the true length, yet few real names reach the threshold.
    """
    if len(symbol) > _SAFE_SYMBOL:  # it may also nest deeper than the demangler's stack
        return True
    times: int = _USUAL_PACK ** (symbol.count("Dp") + symbol.count("sp"))
    if len(symbol) * times << symbol.count("_") <= _SAFE_RESULT:  # as each reference ends in "_"
        return False
    added, lengths = 0, dict[str, int]()
    for reference in _BACK_REFERENCE[symbol[:2]].finditer(symbol):
        added += lengths.setdefault(reference[0], reference.start() + added)
    parameters = _PARAMETER.findall(symbol)
    times *= prod([parameters.count(each) + 1 for each in set(parameters)])
    return (len(symbol) + added) * times > _SAFE_RESULT


def _demangled(symbol: str) -> str:
    demangle = pycxxfilt.itanium_demangle if symbol[1] == "Z" else pycxxfilt.rust_demangle
    try:
        name = demangle(symbol)
    except ValueError:
        return symbol
    return name if name and len(name) <= limits.DEMANGLED_NAME.most else symbol


def _demangled_in_child(symbol: str) -> str:
    try:
        return _isolated_demangler()(symbol) or symbol
    except OSError:
        mangled_by_mishap.add(symbol)
        return symbol


@cache
def _isolated_demangler() -> Callable[[str], str | None]:
    """The demangler cannot be told to stop, but a process can be."""
    from unspool.isolation import Isolated

    return Isolated(_demangled, _SECONDS, _MEMORY)


def _unescape(match: re.Match[str]) -> str:
    code, sign = match.groups()
    if code:
        return chr(int(code, 16)).encode(errors="backslashreplace").decode()
    return _RUST_SIGNS.get(sign, match[0]) if sign else "::"
