"""The numbered frames in Android's tombstones and in the sanitizers' reports."""

import re
from typing import NamedTuple

_HEX = "[0-9a-f]{1,16}"
_BUILD_ID = re.compile(r"\(BuildId: ([0-9a-f]{2,128})\)")

# "#01 pc 000011a9  PATH (offset 0x5000) (f+12) (BuildId: ab12)". All after the path is optional.
_TOMBSTONE = re.compile(
    rf"#(?P<number>\d{{1,9}}) +pc +(?:0x)?(?P<offset>{_HEX}) +"
    r"(?P<path>\[[^\]]{1,256}\]\S*|[/\[<]\S+|[^\s#]{1,256}\.(?:so|apk)(?!\S))(?: \(deleted\))?"
    rf"(?: \(offset (?:0x)?(?P<image>{_HEX})\))?"
)
_FUNCTION = re.compile(r" \((?P<name>.+?)(?:\+(?P<offset>\d{1,9}))?\)")

# "#1 0x55d0 in f FILE:LINE (PATH+0x11a9)", with any of the parts. ThreadSanitizer gives no address,
# no "in" and no folder, and a summary has the part in parentheses alone.
_SANITIZER = re.compile(rf"(?<!\S)\((?P<path>[^()\s][^()]*)\+0x(?P<offset>{_HEX})\)")
_SANITIZER_FRAME = re.compile(rf"#(?P<number>\d{{1,9}}) +(?P<address>0x{_HEX}\b)?")
_SOURCE = re.compile(r"(?P<file>.+?):(?P<line>\d{1,9})(?::\d{1,9})?")
_UNKNOWN = "", "??", "???", "<null>", "(<unknown module>)"
_LONGEST_NAME = 1 << 14


class Said(NamedTuple):
    """What the line itself calls its frame."""

    function: str | None = None
    function_offset: int | None = None
    file: str | None = None
    line: int | None = None


class ReportedFrame(NamedTuple):
    """For a caller, both print an address inside the call, not the one after it."""

    number: int | None  # a summary has none
    path: str | None  # or only the file's name
    build_id: str | None
    module_address: int
    address: int  # at run time if the line has that, and otherwise the same
    said: Said
    is_pc: bool = False  # for certain: a sanitizer's first frame may be a call to its runtime
    image_offset: int = 0  # where the library is in an APK

    @property
    def is_caller(self) -> bool:
        """Of the frame on the line before."""
        return bool(self.number)


def reported_frame(text: str) -> ReportedFrame | None:
    if "#" not in text and "+0x" not in text:
        return None
    return _of_android(text) or _of_sanitizer(text)


def _build_id(text: str, start: int) -> str | None:
    return found[1] if (found := _BUILD_ID.search(text, start)) else None


def _of_android(text: str) -> ReportedFrame | None:
    if not (found := _TOMBSTONE.search(text)):
        return None
    number, pc, said = int(found["number"]), int(found["offset"], 16), Said()
    rest = text[found.end() :][:_LONGEST_NAME].partition(" (BuildId: ")[0].rstrip()
    if (function := _FUNCTION.fullmatch(rest)) and function["name"] not in _UNKNOWN:
        said = Said(function["name"], int(function["offset"]) if function["offset"] else None)
    return ReportedFrame(
        number,
        None if found["path"].startswith("<") else found["path"],  # <unknown>, <anonymous:7f00>
        _build_id(text, found.end()),
        module_address=pc,
        address=pc,
        said=said,
        is_pc=number == 0,
        image_offset=int(found["image"] or "0", 16),
    )


def _of_sanitizer(text: str) -> ReportedFrame | None:
    place = _SANITIZER.search(text) if "+0x" in text else None
    end = place.start() if place else len(text)
    frame = _SANITIZER_FRAME.search(text, 0, end)
    address = int(frame["address"], 16) if frame and frame["address"] else None
    number = int(frame["number"]) if frame else None
    said = _said(text[frame.end() : end][:_LONGEST_NAME].strip()) if frame else Said()
    if not place:
        return None if address is None else ReportedFrame(number, None, None, 0, address, said)
    if not (frame or "/" in place["path"] or "Sanitizer: " in text):
        return None  # gdb and others write (function+0x1a)
    offset, build_id = int(place["offset"], 16), _build_id(text, place.end())
    return ReportedFrame(number, place["path"], build_id, offset, address or offset, said)


def _said(words: str) -> Said:
    """Of `in parse(char const*) /src/a.cc:7:2`. A name and a path can both have spaces."""
    words = words.removeprefix("in ")
    function, _, source = words.rpartition(" ")
    if " /" in words:
        function, _, rest = words.partition(" /")
        source = f"/{rest}"
    elif not re.search(r"\.\w{1,8}$|:\d+$|^<null>$", source) or not function:
        function, source = words, ""
    name = None if function in _UNKNOWN else function
    if found := _SOURCE.fullmatch(source):
        return Said(name, file=found["file"], line=int(found["line"]))
    return Said(name, file=None if source in _UNKNOWN else source)
