#include "startup.h"

#include <stddef.h>

#include "native.h"

static py_object *startup_globals;

bool startup_run(void)
{
    if (startup_globals) {
        return true;
    }
    py_object *globals = py.Py_BuildValue("{sssOsN}", "__name__", "aimaster", "__builtins__",
                                          py.PyEval_GetBuiltins(), "native", native_module());
    py_object *code = globals ? native_compile("startup.py") : NULL;
    py_object *result = code ? py.PyEval_EvalCode(code, globals, globals) : NULL;
    py.Py_DecRef(code);
    py.Py_DecRef(result);
    if (result && !startup_globals) { /* another thread may have run it meanwhile */
        startup_globals = globals;
    } else {
        py.Py_DecRef(globals);
    }
    return result != NULL;
}

py_object *startup_call(const char *function, py_object *args)
{
    if (!args || !startup_run()) {
        return NULL;
    }
    return py.PyObject_Call(py.PyDict_GetItemString(startup_globals, function), args, NULL);
}
