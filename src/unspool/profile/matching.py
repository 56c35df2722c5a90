"""Which frames of several recordings are in the same function, whatever their builds."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from unspool.frames import Frame, Kind

_UNNAMED = re.compile(r"(?P<module>.*)\+0x[0-9a-f]+")
_MODULES_NAMED = 2


def unnamed_in(label: str) -> str | None:
    """The module, if the label is only an address in one."""
    match = _UNNAMED.fullmatch(label) if "+0x" in label else None
    return match["module"] if match else None


def any_code_in(module: str) -> str:
    """The label of code with no name where addresses cannot be compared."""
    return f"[{module.strip('[]')}]"


class _Name(NamedTuple):
    function: str
    in_kernel: bool

    @classmethod
    def of(cls, frame: Frame) -> "_Name":
        return cls(frame.label, frame.kind is Kind.KERNEL)


class Matching:
    """A name is one function, even if its file is called otherwise in another build.

    Only where one recording has the name in two files does the file tell them apart. Code with no
    name keeps its address if all the recordings that have any are of one build of its file.
    """

    def __init__(self) -> None:
        self._modules = defaultdict[_Name, set[str]](set)
        self._ambiguous = set[_Name]()
        self._builds: dict[str, set[str | None]] = {}  # by module, in the first that has it
        self.mixed = set[str]()  # modules with nameless code of several builds, or of unknown ones

    def note(self, frames: Iterable[Frame]) -> None:
        """Those of one recording."""
        modules = defaultdict[_Name, set[str]](set)
        builds = defaultdict[str, set[str | None]](set)
        for frame in frames:
            name = _Name.of(frame)
            if (module := unnamed_in(name.function)) is not None:
                builds[module].add(frame.build_id)
            elif frame.function:
                modules[name].add(frame.module_name)
        for name, found in modules.items():
            self._modules[name] |= found
            if len(found) > 1:
                self._ambiguous.add(name)
        for module, ids in builds.items():
            known = self._builds.get(module)
            if len(ids) > 1 or (known and (known != ids or None in ids)):
                self.mixed.add(module)
            self._builds.setdefault(module, ids)

    def shown(self, frame: Frame) -> Frame:
        """The frame, changed so that every output takes those of one function for one."""
        name = _Name.of(frame)
        if (module := unnamed_in(name.function)) in self.mixed:
            label = any_code_in(module or "")
            return Frame(0, frame.kind, frame.method, label, module=frame.module)
        modules = self._modules.get(name, ())
        if len(modules) < 2 or name in self._ambiguous or not frame.function:
            return frame
        named = sorted(filter(None, modules))
        joined = ",".join(named[:_MODULES_NAMED]) + ",…" * (len(named) > _MODULES_NAMED)
        return frame._replace(
            module=joined, build_id=None, module_address=None, function_address=None
        )
