/* The few CPython functions that the probe needs, found at run time. Their
 * signatures are the same from 3.8 on, and no object's layout is assumed. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

typedef struct py_object py_object;
typedef int py_audit_hook(const char *event, py_object *args, void *data);

/* PyMethodDef. */
struct py_method {
    const char *name;
    void (*function)(void);
    int flags;
    const char *doc;
};

/* PyMemAllocatorEx. */
struct py_allocator {
    void *context;
    void *(*malloc)(void *context, size_t size);
    void *(*calloc)(void *context, size_t count, size_t size);
    void *(*realloc)(void *context, void *block, size_t size);
    void (*free)(void *context, void *block);
};

enum { PY_MEM_DOMAIN_RAW = 0, PY_FILE_INPUT = 257 };
enum { PY_METH_VARARGS = 1, PY_METH_KEYWORDS = 2, PY_METH_NOARGS = 4, PY_METH_O = 8 };

#define CPYTHON_FUNCTIONS(X)                                                                       \
    X(int, PyArg_ParseTuple, (py_object *, const char *, ...))                                     \
    X(int, PyBytes_AsStringAndSize, (py_object *, char **, ssize_t *))                             \
    X(int, PyCallable_Check, (py_object *))                                                        \
    X(py_object *, PyCFunction_NewEx, (const struct py_method *, py_object *, py_object *))        \
    X(py_object *, PyDict_GetItemString, (py_object *, const char *))                              \
    X(int, PyDict_SetItemString, (py_object *, const char *, py_object *))                         \
    X(void, PyErr_Clear, (void))                                                                   \
    X(int, PyErr_ExceptionMatches, (py_object *))                                                  \
    X(void, PyErr_Fetch, (py_object **, py_object **, py_object **))                               \
    X(void, PyErr_NormalizeException, (py_object **, py_object **, py_object **))                  \
    X(void, PyErr_Restore, (py_object *, py_object *, py_object *))                                \
    X(py_object *, PyEval_EvalCode, (py_object *, py_object *, py_object *))                       \
    X(py_object *, PyEval_GetBuiltins, (void))                                                     \
    X(py_object *, PyEval_GetFrame, (void))                                                        \
    X(py_object *, PyImport_GetModuleDict, (void))                                                 \
    X(void, PyMem_GetAllocator, (int, struct py_allocator *))                                      \
    X(void, PyMem_SetAllocator, (int, struct py_allocator *))                                      \
    X(int, PyModule_AddFunctions, (py_object *, const struct py_method *))                         \
    X(py_object *, PyModule_GetDict, (py_object *))                                                \
    X(py_object *, PyModule_New, (const char *))                                                   \
    X(py_object *, PyObject_Call, (py_object *, py_object *, py_object *))                         \
    X(py_object *, PyObject_CallFunctionObjArgs, (py_object *, ...))                               \
    X(py_object *, PyObject_GetAttrString, (py_object *, const char *))                            \
    X(int, PyObject_IsTrue, (py_object *))                                                         \
    X(int, PyObject_SetAttrString, (py_object *, const char *, py_object *))                       \
    X(int, PySys_AddAuditHook, (py_audit_hook *, void *))                                          \
    X(py_object *, PyTuple_GetItem, (py_object *, ssize_t))                                        \
    X(const char *, PyUnicode_AsUTF8, (py_object *))                                               \
    X(py_object *, PyUnicode_FromFormat, (const char *, ...))                                      \
    X(py_object *, Py_BuildValue, (const char *, ...))                                             \
    X(py_object *, Py_CompileString, (const char *, const char *, int))                            \
    X(void, Py_DecRef, (py_object *))                                                              \
    X(void, Py_IncRef, (py_object *))                                                              \
    X(int, Py_IsInitialized, (void))

extern struct cpython {
// NOLINTNEXTLINE(bugprone-macro-parentheses): these are parts of a declaration.
#define X(result, name, parameters) result(*name) parameters;
    CPYTHON_FUNCTIONS(X)
#undef X
    py_object *none;
    py_object **exception;
} py;

/* Whether this process is CPython 3.8 or later. */
bool cpython_is_host(void);

/* Fills `py`. False if something is missing. */
bool cpython_find(void);

/* A borrowed reference to a module that is loaded, or NULL. */
py_object *cpython_module(const char *name);

/* Replaces the module's built-in function of that name with `method`, and stores the original in
 * *real. The replacement has the original's name, module and documentation. A NULL module is left
 * alone. Returns false with an exception set. */
bool cpython_replace(py_object *module, struct py_method *method, py_object **real);
