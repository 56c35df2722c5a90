"""The output of nm and llvm-nm, and so a System.map.

0000000000001139 T parse                          the default; -A puts `app:` first
0000000000001139 000000000000002a T parse(int)    -S -C; -l adds a tab and `file:line`
parse T 1139 2a                                   -P
parse  |0000000000001139|  T  |  FUNC|000000000000002a|  |.text      -f sysv
"""

import re
from collections.abc import Iterable

from unspool.binary.listings.model import Listing, Name, Scope, as_symbol

_ADDRESS, _SIZE = (rf"(?P<{field}>[0-9a-fA-F]{{1,16}})" for field in ("address", "size"))
_LETTER = r"(?P<letter>[A-Za-z])"
# A name can look like a number, as `add` does, so the default form asks for a padded address.
_DEFAULT = re.compile(
    r"(?:[^:\t]+:)?\s*(?P<address>[0-9a-fA-F]{6,16})\s+(?:(?P<size>[0-9a-fA-F]{2,16})\s+)?"
    rf"{_LETTER}\s+(?P<name>[^\t]+)"
)
_POSIX = re.compile(rf"(?:\S+: )?(?P<name>\S[^\t]*) {_LETTER} {_ADDRESS}(?: {_SIZE})? ?(?:\t|$)")
_SYSV = re.compile(rf"(?P<name>\S.*)\|{_ADDRESS}\| +{_LETTER} +\|[ \w]*\|(?:{_SIZE}| *)\|")
_UNDEFINED = re.compile(r" {8,}[Uvw] \S")
_SCOPES = {"W": Scope.WEAK, "i": Scope.RESOLVER}
_IS_CODE = {"T": True, "t": True, "i": True, "W": None}  # a weak symbol may be either
_UNPLACED = "AaNnUvw"  # absolute, for debuggers, or undefined


def read_nm(lines: Iterable[str]) -> Listing | None:
    """None if no line is one of nm's. Other lines, such as titles, are passed over."""
    names, has_undefined = [], False
    for line in lines:
        found = _DEFAULT.match(line) or _POSIX.match(line) or _SYSV.match(line)
        has_undefined = has_undefined or (not found and _UNDEFINED.match(line) is not None)
        if found and (letter := found["letter"]) not in _UNPLACED:
            names.append(
                Name(
                    as_symbol(found["name"].rstrip()),
                    int(found["address"], 16),
                    int(found["size"] or "0", 16),
                    _SCOPES.get(letter, Scope.LOCAL if letter.islower() else Scope.GLOBAL),
                    _IS_CODE.get(letter, False),
                )
            )
    has_statics = any(name.scope is Scope.LOCAL and name.is_code for name in names)
    return Listing(names, [], has_statics) if names or has_undefined else None
