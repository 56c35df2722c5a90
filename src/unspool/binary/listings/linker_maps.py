"""The maps that linkers write with -Map. Each nests symbols in input sections in output sections.

GNU ld and gold list only global symbols, and wrap the line after a long name:

    .text           0x0000000000001060      0x170
     .text.parse_header
                    0x0000000000001180       0x18 parse.o
                    0x0000000000001180                parse_header

lld and mold write a table of all symbols, whose last column is indented. mold has no LMA, and its
sizes are decimal:

     VMA      LMA     Size Align Out     In      Symbol
    17c0     17c0       18    16         parse.o:(.text.parse_header)
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from unspool.binary.listings.model import Listing, Name, OutputSection, Scope, as_symbol

_HEX = r"0x([0-9a-fA-F]{1,16})"
_GNU_TITLES = "Linker script and memory map", "Memory map"  # discarded sections come before
_GNU_OUTPUT = re.compile(r"OUTPUT\((.+) \S+\)")
_GNU_SECTION = re.compile(rf"( ?)([^\s*]\S*)?\s+{_HEX}\s+{_HEX}(?:\s+(.*))?$")
_GNU_WRAPPED = re.compile(r" ?[^\s*]\S*$")
_GNU_SYMBOL = re.compile(rf"\s+{_HEX}\s+(?!0x)(\S.*)")
_TABLE_TITLE = re.compile(r"\s*(?:VMA|Address)\s+(LMA\s+)?Size\s+Align\s+Out\s+In\s+Symbol")
_TABLE_ROW = r"\s*(0x)?([0-9a-f]{1,16}) +%s([0-9a-f]{1,16}) +\d+( +)(\S.*)"
_TABLE_INDENT = 8
_TABLE_INPUT = re.compile(r"(.*):\((.*)\)$")
_SCRIPT = re.compile(r" [-+*/&|]?= |^(?:PROVIDE|ASSERT)\w* ?\(")  # a statement, and no symbol
_FUNCTION_SECTION = re.compile(r"\.text\.(?:(startup|exit|hot|unlikely|split)(?:\.|$))?(.*)")
_COLD = "unlikely", "split"


class _Input(NamedTuple):
    name: str
    file: str
    address: int
    size: int
    output: OutputSection
    symbols: list[Name]

    def add(self, text: str, address: int, size: int, scope: Scope) -> None:
        end = self.address + self.size
        if address != end and not _SCRIPT.search(text):
            # mold puts a descriptor here, and gold gives no address to a section that has stubs.
            limit = end if self.address <= address < end else None
            self.symbols.append(Name(as_symbol(text), address, size, scope, limit=limit))


def read_map(lines: Sequence[str]) -> Listing | None:
    """None if it is no map."""
    sections = list[OutputSection]()
    for number, line in enumerate(lines):
        if line in _GNU_TITLES:
            inputs = list(_gnu_inputs(lines[number + 1 :], sections))
            _name_static_functions(inputs)
            output = next(filter(None, map(_GNU_OUTPUT.match, reversed(lines))), None)
            return _listing(sections, inputs, has_statics=False, output=output and output[1])
        if title := _TABLE_TITLE.match(line):
            inputs = list(_table_inputs(lines[number + 1 :], sections, has_lma=bool(title[1])))
            return _listing(sections, inputs, has_statics=True)
    return None


def _listing(
    sections: list[OutputSection],
    inputs: list[_Input],
    has_statics: bool,
    output: str | None = None,
) -> Listing:
    for each in inputs:
        each.output.names.extend(each.symbols)
    return Listing([], sections, has_statics, output)


def _gnu_inputs(lines: Sequence[str], sections: list[OutputSection]) -> Iterator[_Input]:
    """It adds to `sections` as it goes."""
    current, wrapped = None, ""
    for line in lines:
        if _GNU_WRAPPED.match(line):
            wrapped = line
            continue
        line, wrapped = wrapped + line if line.startswith("  ") else line, ""
        if section := _GNU_SECTION.match(line):
            indent, name, file = section[1], section[2], section[5] or ""
            address, size, current = int(section[3], 16), int(section[4], 16), None
            if name and not indent:
                sections.append(OutputSection(name, address, size, []))
            elif name and sections and size:
                yield (current := _Input(name, file, address, size, sections[-1], []))
        elif current and (symbol := _GNU_SYMBOL.match(line)):
            current.add(symbol[2], int(symbol[1], 16), 0, Scope.GLOBAL)


def _table_inputs(
    lines: Sequence[str], sections: list[OutputSection], has_lma: bool
) -> Iterator[_Input]:
    """It adds to `sections` as it goes."""
    current = None
    for row in filter(None, map(re.compile(_TABLE_ROW % ("[0-9a-f]+ +" * has_lma)).match, lines)):
        is_mold, address, indent, text = row[1], int(row[2], 16), len(row[4]), row[5]
        size = int(row[3], 10 if is_mold and row[3].isdecimal() else 16)
        if indent > 2 * _TABLE_INDENT:
            if current:
                current.add(text, address, size, Scope.LOCAL)  # it does not tell
        elif indent > _TABLE_INDENT:
            if sections and (source := _TABLE_INPUT.match(text)):
                yield (current := _Input(source[2], source[1], address, size, sections[-1], []))
        elif not _SCRIPT.search(text):
            sections.append(OutputSection(text, address, size, []))


def _name_static_functions(inputs: list[_Input]) -> None:
    """With -ffunction-sections, `parse` lies at the start of `.text.parse`.

    But glibc's `.text.avx2` is not named after a function. So a name counts only if it is mangled,
    or if its object file shows that it was compiled in that way.
    """
    by_file = defaultdict[str, list[_Input]](list)
    for each in inputs:
        by_file[each.file].append(each)
    for in_file in by_file.values():
        defined = {symbol.text for each in in_file for symbol in each.symbols}
        found = ((each, _FUNCTION_SECTION.match(each.name)) for each in in_file)
        named = [(each, parts[1], parts[2]) for each, parts in found if parts and parts[2]]
        is_split = any(function in defined for _, _, function in named) or (
            len(named) > 1 and not any(each.name == ".text" for each in in_file)
        )
        hot = {function for _, group, function in named if group not in _COLD}
        for each, group, function in named:
            is_mangled = function.startswith(("_Z", "_R"))
            if any(symbol.address & ~1 != each.address for symbol in each.symbols):
                continue
            function += ".cold" * (group in _COLD and function in hot)
            if each.symbols and is_mangled:  # the map has demangled it, and not quite as we do
                each.symbols[:] = [each.symbols[0]._replace(text=function)]
            elif not each.symbols and (is_mangled or is_split):
                end = each.address + each.size
                each.symbols.append(Name(function, each.address, scope=Scope.LOCAL, limit=end))
