"""The frames of a location: as the profile names them, or else as its binary does."""

import re

from unspool import limits
from unspool.frames import End, Frame, Kind, Method
from unspool.memo import Memo
from unspool.modules.analysed import AnalysedBinary
from unspool.modules.locate import NotFound
from unspool.rule import Place
from unspool.sources.pprof.events import has_file_addresses
from unspool.sources.pprof.message import Function, Location, Mapping
from unspool.sources.unwinding import Unwinding
from unspool.symbolize.lines import NOWHERE
from unspool.walk.known_frames import frames_in_file

_ENDS = {f"[{end}]": end for end in End}
_KERNEL = re.compile(r"^\[(guest\.)?kernel\b|\.ko(\.\w+)?$")
_BUILD_ID = re.compile(r"(?:[0-9a-f]{2}){4,64}")
_UNNAMED = re.compile(r"(?P<module>.*)\+0x(?P<start>[0-9a-f]{1,16})")
_NO_MAPPING = Mapping(0, 0, 0, "", "")
_LAST_LINE = (1 << 31) - 1
_ALL_BITS = (1 << 64) - 1


def end_of(location: Location) -> End | None:
    """If it is no code, but the reason that unspool hangs a cut stack under."""
    if location.mapping or len(location.lines) != 1:
        return None
    return _ENDS.get(location.lines[0].function.name)


def _name(function: Function) -> str:
    """As pprof, it demangles a name unless the producer has given it two forms."""
    name = function.name or function.system_name
    if name == function.system_name and name.startswith(("_Z", "_R")):
        from unspool.symbolize.demangle import function_name

        return function_name(name)
    return name


def _named(frame: Frame, name: str) -> Frame:
    """unspool calls a nameless function `app+0x1a0`, which means the same only in one build."""
    unnamed = _UNNAMED.fullmatch(name) if "+0x" in name else None
    if unnamed and unnamed["module"] == frame.module_name:
        return frame._replace(function=None, function_address=int(unnamed["start"], 16))
    return frame


class Locations:
    def __init__(self, unwinding: Unwinding) -> None:
        self._unwinding = unwinding
        self._names = Memo(_name)
        self._kinds = Memo[str, Kind](lambda p: Kind.KERNEL if _KERNEL.search(p) else Kind.CALL)
        self._binaries = Memo[tuple[str, str], AnalysedBinary | None](lambda key: self._find(*key))
        self._text = 0  # characters, in all frames so far
        self.unnamed: dict[str, None] = {}  # the paths of mappings whose code has no names

    def frames(self, location: Location) -> tuple[Frame, ...]:
        """Innermost first."""
        mapping, address = location.mapping or _NO_MAPPING, location.address
        self._count_text(mapping, location)
        kind = self._kinds[mapping.path]
        module, build_id = mapping.path or None, mapping.build_id or None
        is_in_file = kind is Kind.CALL and has_file_addresses(mapping)
        frames = []
        for depth, (function, line) in enumerate(location.lines, 1):
            name = self._names[function]
            frame = Frame(
                address,
                kind if depth == len(location.lines) else Kind.INLINE,
                Method.CALLCHAIN,
                name or None,
                file=function.file or None,
                line=line if 0 < line <= _LAST_LINE else None,
                module=module,
                build_id=build_id,
                module_address=address if is_in_file and address else None,
            )
            frames.append(_named(frame, name))
        if any(self._names[line.function] for line in location.lines):
            return tuple(frames)
        return self._unsymbolized(mapping, address, kind)

    def _count_text(self, mapping: Mapping, location: Location) -> None:
        """A long string is in the file once, but an output handles it for each frame."""
        self._text += (len(mapping.path) + len(mapping.build_id)) * (len(location.lines) or 1)
        for function, _ in location.lines:
            self._text += len(function.name or function.system_name) + len(function.file)
        limits.PPROF_TEXT.check(self._text)

    def _unsymbolized(self, mapping: Mapping, address: int, kind: Kind) -> tuple[Frame, ...]:
        """With no binary, the offset in the file stands for the file's own address."""
        offset = address
        if mapping.start <= address < mapping.limit:
            offset = (address - mapping.start + mapping.offset) & _ALL_BITS
        binary = self._binaries[mapping.path, mapping.build_id] if kind is Kind.CALL else None
        in_file = _address_in(binary, offset, has_file_addresses(mapping)) if binary else None
        module, build_id = mapping.path or None, mapping.build_id or None
        if binary is None or in_file is None:
            self.unnamed[mapping.path] = None
            frame = Frame(address, kind, Method.CALLCHAIN, module=module, build_id=build_id)
            return (frame._replace(module_address=offset),)
        # A caller's address lies in its call instruction, so it is looked up as it is.
        function = binary.names.function_at(Place(in_file, interrupted=True))
        sources = binary.names.sources_at(in_file) if self._unwinding.lines else NOWHERE
        return frames_in_file(
            address, kind, Method.CALLCHAIN, mapping.path, build_id, in_file, function, sources
        )

    def _find(self, path: str, build_id: str) -> AnalysedBinary | None:
        """Only a build-id can tell the right file, as a profile does not name its architecture."""
        limits.MODULES.check(len(self._binaries) + 1)
        if not _BUILD_ID.fullmatch(build_id) or "\0" in path:
            return None
        locator = self._unwinding.locator
        arch = next(locator.arches_of(path, build_id), None)
        try:
            return locator.find(path, build_id, arch) if arch else None
        except NotFound:
            return None


def _address_in(binary: AnalysedBinary, offset: int, is_address: bool) -> int | None:
    for segment in binary.elf.loads:
        start = segment.address if is_address else segment.offset
        if segment.executable and 0 <= offset - start < segment.file_size:
            return segment.address + offset - start
    return None
