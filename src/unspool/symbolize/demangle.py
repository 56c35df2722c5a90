"""From a symbol to the name that people know a function by, the same in every build."""

import re
from functools import cache

import pycxxfilt

# What compilers append to the parts and clones of a function, and the linker its version.
_SUFFIX = re.compile(
    r"(?:\.(?:cold|part|isra|constprop|lto_priv|localalias|clone|llvm|__uniq|specialized|\d+)"
    r"(?:\.\w+)*)?(?:@.*)?$"
)
_RUST_HASH = re.compile(r"::h[0-9a-f]{16}$")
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


@cache
def function_name(symbol: str) -> str:
    name = _SUFFIX.sub("", symbol, count=1) or symbol
    if not name.startswith(("_Z", "_R")):
        return name
    demangle = pycxxfilt.itanium_demangle if name[1] == "Z" else pycxxfilt.rust_demangle
    try:
        name = demangle(name) or name
    except ValueError:
        return name
    if legacy_rust := _RUST_HASH.search(name):
        return _RUST_ESCAPE.sub(_unescape, name[: legacy_rust.start()])
    return name


def _unescape(match: re.Match[str]) -> str:
    code, sign = match.groups()
    if code:
        return chr(int(code, 16)).encode(errors="backslashreplace").decode()
    return _RUST_SIGNS.get(sign, match[0]) if sign else "::"
