"""Where CPython keeps what we read. A field is named after its struct: `code_name` is co_name."""

from typing import NamedTuple

from unspool.arch import Arch

COOKIE = b"xdebugpy"  # opens _PyRuntime from 3.13 on, before a table of offsets
TABLE_SIZE = 1024  # of that table, as far as we read it
_LARGEST_OFFSET = 1 << 16


class Release(NamedTuple):
    major: int
    minor: int

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


OLDEST, NEWEST = Release(3, 11), Release(3, 14)


class Layout(NamedTuple):
    """Offsets in bytes. None is for a field that the release or the build lacks."""

    runtime_interpreters: int
    interpreter_next: int
    interpreter_threads: int
    thread_next: int
    thread_interpreter: int
    thread_tid: int
    thread_current: int  # its innermost frame, or until 3.12 its innermost _PyCFrame
    frame_code: int
    frame_previous: int
    frame_instruction: int
    frame_owner: int
    code_file: int
    code_name: int
    code_first_line: int
    code_lines: int
    code_bytecode: int
    object_type: int
    bytes_data: int
    str_length: int
    str_state: int
    str_ascii_data: int
    str_other_data: int
    str_kind_bit: int = 2  # in the bit field `state`: `kind`, `compact` and `ascii` start here
    cframe_current: int | None = None
    cframe_previous: int | None = None
    frame_is_entry: int | None = None
    # In free-threaded 3.14 each thread runs a copy of the bytecode: which, and where they are.
    frame_copy: int | None = None
    code_copies: int | None = None


class _Struct(dict[str, int]):
    """The offsets of a C struct's fields, each written as `name:size`, or `name` for a pointer."""

    def __init__(self, arch: Arch, fields: str) -> None:
        at = 0
        for field in fields.split():
            name, _, stated = field.partition(":")
            size = int(stated or arch.word)
            at += -at % min(size, arch.abi.widest_alignment)
            self[name] = at
            at += size


# Each is as long as it need be. No patch release has changed these parts.
_RUNTIME = (
    "_initialized:4 preinitializing:4 preinitialized:4 core_initialized:4 initialized:4 "
    "_finalizing mutex head"
)
_DECLARED = {
    Release(3, 11): {
        "interpreter": "next next_unique_id:8 head",
        "thread": "prev next interp _initialized:4 _static:4 recursion_remaining:4 "
        "recursion_limit:4 recursion_headroom:4 tracing:4 tracing_what:4 cframe c_profilefunc "
        "c_tracefunc c_profileobj c_traceobj curexc_type curexc_value curexc_traceback exc_info "
        "dict gilstate_counter:4 async_exc thread_id native_thread_id",
        "cframe": "use_tracing:1 current_frame previous",
        "frame": "f_func f_globals f_builtins f_locals f_code frame_obj previous prev_instr "
        "stacktop:4 is_entry:1 owner:1",
        "code": "refcnt type size consts names exceptiontable flags:4 warmup:2 "
        "linearray_entry_size:2 argcount:4 posonlyargcount:4 kwonlyargcount:4 stacksize:4 "
        "firstlineno:4 nlocalsplus:4 nlocals:4 nplaincellvars:4 ncellvars:4 nfreevars:4 "
        "localsplusnames localspluskinds filename name qualname linetable weakreflist code "
        "linearray firsttraceable:4 extra code_adaptive:1",
        "str": "refcnt type length hash state:4 wstr utf8_length utf8 wstr_length data",
    },
    Release(3, 12): {
        "interpreter": "next id:8 id_refcount:8 requires_idref:4 id_mutex _initialized:4 "
        "finalizing:4 monitoring_version:8 last_restart_version:8 next_unique_id:8 head",
        "thread": "prev next interp _status:4 py_recursion_remaining:4 py_recursion_limit:4 "
        "c_recursion_remaining:4 recursion_headroom:4 tracing:4 what_event:4 cframe "
        "c_profilefunc c_tracefunc c_profileobj c_traceobj current_exception exc_info dict "
        "gilstate_counter:4 async_exc thread_id native_thread_id",
        "cframe": "current_frame previous",
        "frame": "f_code previous f_funcobj f_globals f_builtins f_locals frame_obj prev_instr "
        "stacktop:4 return_offset:2 owner:1",
        "code": "refcnt type size consts names exceptiontable flags:4 argcount:4 "
        "posonlyargcount:4 kwonlyargcount:4 stacksize:4 firstlineno:4 nlocalsplus:4 framesize:4 "
        "nlocals:4 ncellvars:4 nfreevars:4 version:4 localsplusnames localspluskinds filename "
        "name qualname linetable weakreflist cached instrumentation_version:8 monitoring "
        "firsttraceable:4 extra code_adaptive:1",
        "str": "refcnt type length hash state:4 utf8_length utf8 data",
    },
}


def declared_layout(release: Release, arch: Arch) -> Layout | None:
    """For the releases that do not describe themselves."""
    if release not in _DECLARED:
        return None
    of = {name: _Struct(arch, fields) for name, fields in _DECLARED[release].items()}
    thread, frame, code, text = of["thread"], of["frame"], of["code"], of["str"]
    return Layout(
        runtime_interpreters=_Struct(arch, _RUNTIME)["head"],
        interpreter_next=of["interpreter"]["next"],
        interpreter_threads=of["interpreter"]["head"],
        thread_next=thread["next"],
        thread_interpreter=thread["interp"],
        thread_tid=thread["native_thread_id"],
        thread_current=thread["cframe"],
        cframe_current=of["cframe"]["current_frame"],
        cframe_previous=of["cframe"]["previous"],
        frame_code=frame["f_code"],
        frame_previous=frame["previous"],
        frame_instruction=frame["prev_instr"],
        frame_owner=frame["owner"],
        frame_is_entry=frame.get("is_entry"),
        code_file=code["filename"],
        code_name=code["name"],
        code_first_line=code["firstlineno"],
        code_lines=code["linetable"],
        code_bytecode=code["code_adaptive"],
        object_type=text["type"],
        bytes_data=_Struct(arch, "refcnt type size hash data:1")["data"],
        str_length=text["length"],
        str_state=text["state"],
        str_ascii_data=text["utf8_length"],
        str_other_data=text["data"],
    )


# _Py_DebugOffsets, in which each entry has 8 bytes. `+` marks those that 3.14 added.
_TABLE = {
    "header": "cookie version free_threaded",
    "runtime": "size finalizing interpreters_head",
    "interpreter": "size id next threads_head +threads_main gc imports_modules sysdict builtins "
    "ceval_gil gil_runtime_state gil_enabled gil_locked gil_holder +code_generation "
    "+tlbc_generation",
    "thread": "size prev next interp current_frame thread_id native_thread_id datastack_chunk "
    "status",
    "frame": "size previous executable instr_ptr localsplus owner +stackpointer +tlbc_index",
    "code": "size filename name qualname linetable firstlineno argcount localsplusnames "
    "localspluskinds code_adaptive +tlbc",
    "object": "size type",
    "type": "size name repr flags",
    "tuple": "size item count",
    "list": "size item count",
    "set": "+size +used +table +mask",
    "dict": "size keys values",
    "float": "size value",
    "long": "size tag digit",
    "bytes": "size count data",
    "str": "size state length asciiobject_size",
}


def entries_of_table(release: Release) -> list[str]:
    return [
        f"{struct}.{field.lstrip('+')}"
        for struct, fields in _TABLE.items()
        for field in fields.split()
        if release >= Release(3, 14) or field[0] != "+"
    ]


def stated_layout(release: Release, arch: Arch, table: bytes) -> Layout | None:
    """From the start of _PyRuntime. None if that is damaged."""
    names = entries_of_table(release)
    if not table.startswith(COOKIE) or len(table) < 8 * len(names):
        return None
    at = {
        name: int.from_bytes(table[8 * n : 8 * n + 8], arch.order) for n, name in enumerate(names)
    }
    has_copies = "code.tlbc" in at and bool(at["header.free_threaded"])
    layout = Layout(
        runtime_interpreters=at["runtime.interpreters_head"],
        interpreter_next=at["interpreter.next"],
        interpreter_threads=at["interpreter.threads_head"],
        thread_next=at["thread.next"],
        thread_interpreter=at["thread.interp"],
        thread_tid=at["thread.native_thread_id"],
        thread_current=at["thread.current_frame"],
        frame_code=at["frame.executable"],
        frame_previous=at["frame.previous"],
        frame_instruction=at["frame.instr_ptr"],
        frame_owner=at["frame.owner"],
        frame_copy=at["frame.tlbc_index"] if has_copies else None,
        code_file=at["code.filename"],
        code_name=at["code.name"],
        code_first_line=at["code.firstlineno"],
        code_lines=at["code.linetable"],
        code_bytecode=at["code.code_adaptive"],
        code_copies=at["code.tlbc"] if has_copies else None,
        object_type=at["object.type"],
        bytes_data=at["bytes.data"],
        str_length=at["str.length"],
        str_state=at["str.state"],
        str_ascii_data=at["str.asciiobject_size"],
        str_other_data=at["str.asciiobject_size"] + 2 * arch.word,
        str_kind_bit=8 if has_copies else 2,  # that build gives `interned` a whole byte
    )
    return layout if max(filter(None, layout), default=0) < _LARGEST_OFFSET else None
