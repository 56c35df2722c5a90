/* An extension module that calls back into Python. */
#include <Python.h>

__attribute__((noinline)) static PyObject *step2(PyObject *function, long seed) {
    PyObject *result = PyObject_CallFunction(function, "l", seed);
    Py_XDECREF(result);
    return result ? Py_NewRef(Py_None) : NULL;
}

static PyObject *step1(PyObject *module, PyObject *function) {
    for (long seed = 1; seed < 4; seed++)
        if (!step2(function, seed)) return NULL;
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {{"call", step1, METH_O}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "extension", .m_methods = methods};

PyMODINIT_FUNC PyInit_extension(void) { return PyModule_Create(&definition); }
