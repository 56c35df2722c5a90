"""Finds the named function that holds an address."""

import re
from bisect import bisect_right
from functools import lru_cache

from .elf import Elf, Function

_COLD = re.compile(r"\.cold(\.\d+)?$")
# Code that has a function's symbol but only passes control on: linker veneers and stubs, the lazy
# binder, and shared prologues and epilogues.
_GLUE = re.compile(
    r"_veneer$|_from_(arm|thumb)$|\.(plt_\w+|long_branch\w*)\.|^__glink|^_dl_runtime_resolve"
    r"|^_(save|rest)(gpr|fpr|vr)|^__riscv_(save|restore)_"
    # MIPS16's floating-point stubs are glue too, but for those that call and then move a result.
    r"|^\.pic\.|^__fn_stub_|^__call_stub_(?!fp_)|^__mips16_call_stub_\d+$"
)


class Symbols:
    """One file's functions, in the file's own addresses."""

    def __init__(self, functions: list[Function]) -> None:
        self._functions = sorted(functions)
        self._starts = [function.address for function in self._functions]
        self._by_name = {function.name: function for function in functions}

    def at(self, address: int) -> Function | None:
        if index := bisect_right(self._starts, address):
            function = self._functions[index - 1]
            if address < function.address + function.size:
                return function
        return None

    def owner(self, address: int) -> int | None:
        """The start of the function that address belongs to, even from its .cold part."""
        function = self.at(address)
        if function is None or _GLUE.search(function.name):
            return None
        if _COLD.search(function.name):
            function = self._by_name.get(_COLD.sub("", function.name), function)
        return function.address


@lru_cache(maxsize=48)
def symbols_of(data: bytes) -> Symbols:
    """Of an ELF file. Most programs of a row run with the same libraries."""
    return Symbols(Elf(data).functions())
