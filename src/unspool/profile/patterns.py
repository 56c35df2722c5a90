"""Names as a user gives them."""

import re
from collections.abc import Iterable


class Pattern:
    """A whole name, in which * stands for any text. A function's parameters may be left out."""

    def __init__(self, text: str) -> None:
        self.text = text
        first, *others = map(re.escape, text.split("*"))
        middle = "".join(f"(?>.*?{piece})" for piece in others[:-1])  # atomic, so never slow
        last = f".*{others[-1]}" if others else ""
        self.matches = re.compile(rf"{first}{middle}{last}(\(.*)?", re.DOTALL).fullmatch


def hint(text: str, names: Iterable[str]) -> str:
    """What to tell a user whose pattern matches none of the names."""
    from difflib import get_close_matches

    known = sorted(set(filter(None, names)))
    close = [name for name in known if text.strip("*").lower() in name.lower()]
    close = sorted(close, key=len)[:3] or get_close_matches(text, known)
    if close:
        return f"did you mean {' or '.join(close)}?"
    if not known:
        return "it records none, so leave the option out"
    return f"it has {', '.join(known)}" if len(known) <= 8 else "`unspool report --top 0` lists all"
