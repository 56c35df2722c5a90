"""DWARF's numbers for tags, attributes and forms, as far as we use them."""

from enum import IntEnum


class Tag(IntEnum):
    ARRAY = 0x01
    CLASS = 0x02
    ENUMERATION = 0x04
    PARAMETER = 0x05
    BLOCK = 0x0B
    POINTER = 0x0F
    REFERENCE = 0x10
    STRUCTURE = 0x13
    FUNCTION_TYPE = 0x15
    TYPEDEF = 0x16
    UNION = 0x17
    ELLIPSIS = 0x18
    INLINED = 0x1D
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
    LOW_PC = 0x11
    HIGH_PC = 0x12
    LANGUAGE = 0x13
    COMP_DIR = 0x1B
    CONTAINING_TYPE = 0x1D
    ABSTRACT_ORIGIN = 0x31
    ARTIFICIAL = 0x34
    DECL_COLUMN = 0x39
    DECL_LINE = 0x3B
    EXTERNAL = 0x3F
    SPECIFICATION = 0x47
    TYPE = 0x49
    RANGES = 0x55
    CALL_FILE = 0x58
    CALL_LINE = 0x59
    LINKAGE_NAME = 0x6E
    STR_OFFSETS_BASE = 0x72
    ADDR_BASE = 0x73
    RNGLISTS_BASE = 0x74
    DWO_NAME = 0x76
    MIPS_LINKAGE_NAME = 0x2007
    GNU_DWO_NAME = 0x2130
    GNU_DWO_ID = 0x2131
    GNU_RANGES_BASE = 0x2132
    GNU_ADDR_BASE = 0x2133


class Form(IntEnum):
    ADDR = 0x01
    DATA2 = 0x05
    DATA4 = 0x06
    DATA8 = 0x07
    STRING = 0x08
    DATA1 = 0x0B
    STRP = 0x0E
    UDATA = 0x0F
    REF_ADDR = 0x10
    SEC_OFFSET = 0x17
    LINE_STRP = 0x1F
    RNGLISTX = 0x23


UNIT_REFERENCES = frozenset(range(0x11, 0x16))  # ref1 to ref_udata
SHARED_REFERENCES = frozenset((0x1C, 0x24, 0x1F20))  # ref_sup4, ref_sup8, GNU_ref_alt
SHARED_STRINGS = frozenset((0x1D, 0x1F21))  # strp_sup, GNU_strp_alt
INDEXED_STRINGS = frozenset((0x1A, 0x25, 0x26, 0x27, 0x28, 0x1F02))  # strx*, GNU_str_index
INDEXED_ADDRESSES = frozenset((0x1B, 0x29, 0x2A, 0x2B, 0x2C, 0x1F01))  # addrx*, GNU_addr_index
CXX_LANGUAGES = frozenset((0x04, 0x19, 0x1A, 0x21, 0x2A, 0x2B))  # C++, and 03 to 20
