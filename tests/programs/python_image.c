/* The memory of a Python that runs `inner` from `outer`, laid out by CPython's own headers.
 * It is only compiled: the section .image is read as if it lay at BASE. */
#define Py_BUILD_CORE 1
#include <Python.h>
#include <internal/pycore_frame.h>
#include <internal/pycore_runtime.h>
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe.h>
#endif

#define BASE 0x10000
#define ADDRESS(field) (BASE + offsetof(struct image, field))
#define AT(field) ((void *)ADDRESS(field))

struct image {
    _PyRuntimeState runtime;
    PyInterpreterState interpreter;
    PyThreadState thread;
#if PY_MINOR_VERSION < 13
    _PyCFrame cframe;
#endif
    _PyInterpreterFrame inner_frame, outer_frame, entry_frame;
    PyTypeObject code_type, str_type, bytes_type;
    PyCodeObject inner, outer;
    struct { PyASCIIObject head; char text[8]; } file;
    struct { PyCompactUnicodeObject head; Py_UCS2 text[2]; } inner_name;
    struct { PyCompactUnicodeObject head; Py_UCS4 text[2]; } outer_name;
    PyBytesObject lines;
};

#define STR(width, is_ascii, count) \
    {.ob_base.ob_type = AT(str_type), .length = count, \
     .state = {.interned = 1, .kind = width, .compact = 1, .ascii = is_ascii}}
#define CODE(name, line) \
    {.ob_base = {.ob_base.ob_type = AT(code_type), .ob_size = 1}, .co_name = AT(name), \
     .co_filename = AT(file), .co_firstlineno = line, .co_linetable = AT(lines)}
#if PY_MINOR_VERSION < 13
#define RUNS(code) .f_code = AT(code), .prev_instr = AT(code.co_code_adaptive)
#elif PY_MINOR_VERSION == 13
#define RUNS(code) .f_executable = AT(code), .instr_ptr = AT(code.co_code_adaptive)
#else
#define RUNS(code) .f_executable.bits = ADDRESS(code) + 1, .instr_ptr = AT(code.co_code_adaptive)
#endif

__attribute__((section(".image"))) struct image image = {
#if PY_MINOR_VERSION >= 14
    .runtime.debug_offsets = _Py_DebugOffsets_INIT(_Py_Debug_Cookie),
#endif
    .runtime.interpreters.head = AT(interpreter),
    .interpreter.threads.head = AT(thread),
    .thread.interp = AT(interpreter),
    .thread.native_thread_id = 4321,
#if PY_MINOR_VERSION < 13
    .thread.cframe = AT(cframe),
    .cframe.current_frame = AT(inner_frame),
#else
    .thread.current_frame = AT(inner_frame),
#endif
    .inner_frame = {RUNS(inner), .previous = AT(outer_frame)},
#if PY_MINOR_VERSION == 11
    .outer_frame = {RUNS(outer), .is_entry = 1},
#else
    .outer_frame = {RUNS(outer), .previous = AT(entry_frame)},
    .entry_frame.owner = FRAME_OWNED_BY_CSTACK,
#endif
    .code_type = {.tp_basicsize = offsetof(PyCodeObject, co_code_adaptive), .tp_itemsize = 2},
    .str_type.tp_flags = Py_TPFLAGS_UNICODE_SUBCLASS,
    .bytes_type.tp_flags = Py_TPFLAGS_BYTES_SUBCLASS,
    .inner = CODE(inner_name, 10),
    .outer = CODE(outer_name, 70000),
    .file = {STR(1, 1, 6), "app.py"},
    .inner_name = {{STR(2, 0, 2)}, {0x51fd, 0x6570}},
    .outer_name = {{STR(4, 0, 2)}, {0x20000, 'x'}},
    /* One instruction, two lines after the `def`. */
    .lines = {.ob_base = {.ob_base.ob_type = AT(bytes_type), .ob_size = 1}, .ob_sval = {0xe0}},
};
