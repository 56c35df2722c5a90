"""DWARF's numbers for tags and attributes, as far as Python code uses them."""

from enum import IntEnum


class Tag(IntEnum):
    ARRAY = 0x01
    CLASS = 0x02
    PARAMETER = 0x05
    BLOCK = 0x0B
    POINTER = 0x0F
    REFERENCE = 0x10
    STRUCTURE = 0x13
    FUNCTION_TYPE = 0x15
    TYPEDEF = 0x16
    UNION = 0x17
    ELLIPSIS = 0x18
    MEMBER_POINTER = 0x1F
    BASE_TYPE = 0x24
    CONST = 0x26
    FUNCTION = 0x2E
    VOLATILE = 0x35
    RESTRICT = 0x37
    NAMESPACE = 0x39
    IMPORTED_UNIT = 0x3D
    RVALUE_REFERENCE = 0x42
    PARAMETER_PACK = 0x4108


class At(IntEnum):
    NAME = 0x03
    STMT_LIST = 0x10
    LANGUAGE = 0x13
    COMP_DIR = 0x1B
    CONTAINING_TYPE = 0x1D
    PRODUCER = 0x25
    ABSTRACT_ORIGIN = 0x31
    ARTIFICIAL = 0x34
    DECL_COLUMN = 0x39
    DECL_LINE = 0x3B
    EXTERNAL = 0x3F
    SPECIFICATION = 0x47
    TYPE = 0x49
    CALL_FILE = 0x58
    CALL_LINE = 0x59
    LINKAGE_NAME = 0x6E
    DWO_NAME = 0x76
    MIPS_LINKAGE_NAME = 0x2007
    GNU_DWO_NAME = 0x2130


CXX_LANGUAGES = frozenset((0x04, 0x19, 0x1A, 0x21, 0x2A, 0x2B))  # C++, and 03 to 20
