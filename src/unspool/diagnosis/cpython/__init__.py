"""Python's frames among the native ones. The rest is imported only once an interpreter is seen."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING

from unspool.diagnosis.process import Process
from unspool.frames import End
from unspool.modules.module import Module
from unspool.stacks import Stack
from unspool.walk.mappings import Mapping, overlapping

if TYPE_CHECKING:
    from unspool.diagnosis.cpython.runtime import Runtime

RUNTIME_SECTION, RUNTIME_VARIABLE = ".PyRuntime", "_PyRuntime"
EVALUATION_LOOP = "_PyEval_EvalFrameDefault"  # it is exported, so stripping leaves its name


def with_python_frames(process: Process, stacks: Iterator[Stack]) -> Iterator[Stack]:
    """A thread that runs on may be stopped again, and then has a new snapshot."""
    search = _Search(process)
    for stack in stacks:
        if runtime := search.runtime_for(stack):
            from unspool.diagnosis.cpython.interpreter import with_frames

            yield from with_frames(process, runtime, chain([stack], stacks))
            return
        yield stack


def is_named_like_python(path: str) -> bool:
    name = path.rpartition("/")[2]
    return "python" in name and bool(re.match(r"(lib)?python\d", name))


def has_interpreter(module: Module) -> bool:
    """Before 3.10, and in a file with no section table, only the variable tells."""
    if not (binary := module.binary):
        return False
    if binary.elf.section(RUNTIME_SECTION):
        return True
    worth_a_search = not binary.elf.listed_sections or is_named_like_python(module.path)
    return worth_a_search and bool(binary.variables.named(RUNTIME_VARIABLE))


class _Search:
    """Looks at each file once, and opens no new one for a process with no sign of Python."""

    def __init__(self, process: Process) -> None:
        self._process, self._code = process, process.space.addresses.mappings
        self._tried = set[str]()
        self._likely = [each for each in self._code if "python" in each.path]
        if self._likely:  # such as an extension module: a program of any name may embed the rest
            named = (each for each in self._likely if is_named_like_python(each.path))
            self._likely = [*named, self._code[0]]

    def runtime_for(self, stack: Stack) -> "Runtime | None":
        for code in self._suspects(stack):
            if code.path in self._tried:
                continue
            self._tried.add(code.path)
            module = self._process.space.module_of(code)
            if has_interpreter(module) or (module.problem and code in self._likely):
                from unspool.diagnosis.cpython.runtime import runtime_in

                if runtime := runtime_in(self._process, code):
                    return runtime
        return None

    def _suspects(self, stack: Stack) -> Iterator[Mapping]:
        """Where its frames lie. If it is not whole, it may have ended before the interpreter."""
        steps = dict.fromkeys(stack.snapshot._walk.steps if stack.snapshot else ())
        real = (self._process.space.unwinder.frames_of[step][-1] for step in steps)
        places = {frame.module: frame.address for frame in real}
        for address in places.values():
            yield from self._code[overlapping(self._code, address, address + 1)]
        if stack.end is not End.OUTERMOST:
            yield from self._likely
