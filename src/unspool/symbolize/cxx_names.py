"""The name of a C++ function from its DWARF, spelled as the demangler would.

GCC states no mangled name for a function that is local to its file: a static one, a lambda, one in
an anonymous namespace, or a template over any of these. Where such a function is inlined it has no
symbol either, and its own name is only `run` or `operator()`.
"""

import re

from unspool import limits
from unspool.symbolize.demangle import function_name
from unspool.symbolize.dwarf import At, Tag
from unspool.symbolize.entries import Entry, Unit

_MOST_DECLARATIONS = 8
_MOST_PARTS = 2000  # of one name: its types refer to each other, and can do so without end
_CLASSES = Tag.CLASS, Tag.STRUCTURE, Tag.UNION
_PARAMETERS = Tag.PARAMETER, Tag.PARAMETER_PACK, Tag.ELLIPSIS
_SUFFIXES: dict[int, str] = {
    Tag.POINTER: "*",
    Tag.REFERENCE: "&",
    Tag.RVALUE_REFERENCE: "&&",
    Tag.CONST: " const",
    Tag.VOLATILE: " volatile",
    Tag.RESTRICT: " restrict",
    Tag.ARRAY: " []",
    Tag.TYPEDEF: "",
}
_NOT_IN_SIGNATURE = Tag.CONST, Tag.VOLATILE, Tag.RESTRICT, Tag.TYPEDEF
_INTEGER = re.compile(r"\b(short|long long|long)( unsigned)? int\b")  # as GCC spells them


def declarations(entry: Entry) -> list[Entry]:
    """The entry, and those that it completes. The last lies in the scope that it belongs to."""
    found = [entry]
    while earlier := found[-1].referred_to(At.ABSTRACT_ORIGIN, At.SPECIFICATION):
        found.append(earlier)
        if len(found) > _MOST_DECLARATIONS:
            raise LookupError("they refer to each other")
    return found


def stated(entries: list[Entry], *names: At) -> str | None:
    return next(filter(None, (entry.string(*names) for entry in entries)), None)


def mangled_name(entries: list[Entry]) -> str | None:
    return stated(entries, At.LINKAGE_NAME, At.MIPS_LINKAGE_NAME)


def spelled(function: Entry) -> str:
    """Raises LookupError if its entries are damaged, or the name is past the limit."""
    name = _Speller().function(function).replace("> >", ">>").replace("> >", ">>")
    return _INTEGER.sub(lambda found: "unsigned " * bool(found[2]) + found[1], name)


def _describes_types(unit: Unit) -> bool:
    """With -g1 it has none, and no parameters either, whatever its functions take."""
    return any(unit.root.children(Tag.BASE_TYPE, Tag.NAMESPACE, Tag.IMPORTED_UNIT, *_CLASSES))


def _call_operator(closure: Entry) -> Entry | None:
    """None if the class is not a lambda's."""
    if closure.string(At.NAME) or closure.referred_to(At.SPECIFICATION):
        return None
    members = closure.children(Tag.FUNCTION)
    return next((m for m in members if (m.string(At.NAME) or "").startswith("operator()")), None)


def _position(entry: Entry) -> tuple[int, int, int]:
    return entry.number_of(At.DECL_LINE) or 0, entry.number_of(At.DECL_COLUMN) or 0, entry.offset


def _without(tags: tuple[Tag, ...], kind: Entry | None) -> Entry | None:
    return _without(tags, kind.referred_to(At.TYPE)) if kind and kind.tag in tags else kind


class _Speller:
    def __init__(self) -> None:
        self._parts = 0

    def _counted(self, part: str) -> str:
        self._parts += 1
        if self._parts > _MOST_PARTS or len(part) > limits.DEMANGLED_NAME.most:
            raise LookupError("the name is too long")
        return part

    def function(self, entry: Entry) -> str:
        entries = declarations(entry)
        if symbol := mangled_name(entries):
            return function_name(symbol)
        declared, name = entries[-1], stated(entries, At.NAME) or ""
        if not declared.parent and declared.number_of(At.EXTERNAL):
            return name  # main, or one that is extern "C"
        # With -fdebug-types-section, a method's declaration lists no parameters.
        listing = next((e for e in reversed(entries) if any(e.children(*_PARAMETERS))), None)
        if not listing and not _describes_types(declared.unit):
            return name
        signature = (
            self._signature(listing) + " const" * self._is_const(listing) if listing else "()"
        )
        return self._counted(f"{self._scope(declared)}{name}{signature}")

    def _is_const(self, method: Entry) -> bool:
        this = next(iter(method.children(Tag.PARAMETER)), None)
        if not this or not this.number_of(At.ARTIFICIAL):
            return False
        pointer = _without(_NOT_IN_SIGNATURE, this.referred_to(At.TYPE))
        own = pointer and pointer.referred_to(At.TYPE)
        return own is not None and own.tag == Tag.CONST

    def _signature(self, function: Entry) -> str:
        return f"({', '.join(self._parameters(function))})"

    def _parameters(self, function: Entry) -> list[str]:
        found = []
        for child in function.children(*_PARAMETERS):
            if child.tag == Tag.PARAMETER_PACK:
                found += self._parameters(child)
            elif child.tag == Tag.ELLIPSIS:
                found.append("...")
            elif not child.number_of(At.ARTIFICIAL):
                found.append(self._type(_without(_NOT_IN_SIGNATURE, child.referred_to(At.TYPE))))
        return found

    def _scope(self, entry: Entry) -> str:
        """What goes before its name."""
        if not (parent := entry.parent):
            return ""
        if parent.tag == Tag.BLOCK:
            return self._scope(parent)
        return f"{self.function(parent) if parent.tag == Tag.FUNCTION else self._named(parent)}::"

    def _named(self, entry: Entry) -> str:
        """A namespace or a type."""
        entries = declarations(entry)
        if not (name := stated(entries, At.NAME)):
            name = "(anonymous namespace)" if entry.tag == Tag.NAMESPACE else self._unnamed(entry)
        return self._counted(self._scope(entries[-1]) + name)

    def _unnamed(self, kind: Entry) -> str:
        """The lambdas of a function are 'lambda', 'lambda0', 'lambda1' and so on."""
        if not (operator := _call_operator(kind)):
            return "'unnamed'"
        home = kind.parent
        while home and home.tag == Tag.BLOCK:
            home = home.parent
        earlier = (
            other
            for other in (home or kind.unit.root).children(*_CLASSES)
            if _position(other) < _position(kind)
        )
        count = sum(_call_operator(other) is not None for other in earlier)
        # A generic lambda has an operator for each use, and may be given itself.
        is_generic = operator.string(At.NAME) != "operator()"
        signature = "(auto)" if is_generic else self._signature(operator)
        return f"'lambda{count - 1 if count else ''}'{signature}"

    def _type(self, kind: Entry | None) -> str:
        if not kind:
            return "void"
        if kind.tag not in (*_SUFFIXES, Tag.FUNCTION_TYPE, Tag.MEMBER_POINTER):
            return self._named(kind)
        inner, suffix = kind.referred_to(At.TYPE), _SUFFIXES.get(kind.tag, "")
        if kind.tag == Tag.MEMBER_POINTER:
            suffix = f"{self._type(kind.referred_to(At.CONTAINING_TYPE))}::*"
        if kind.tag == Tag.FUNCTION_TYPE:
            return self._counted(f"{self._type(inner)} {self._signature(kind)}")
        called = _without((Tag.TYPEDEF,), inner)
        if suffix and called and called.tag == Tag.FUNCTION_TYPE:
            result = self._type(called.referred_to(At.TYPE))
            return self._counted(f"{result} ({suffix}){self._signature(called)}")
        return self._counted(self._type(inner) + " " * (kind.tag == Tag.MEMBER_POINTER) + suffix)
