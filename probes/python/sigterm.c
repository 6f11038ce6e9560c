#include "sigterm.h"

#include "worker/rank.h"

#include <signal.h>

static py_object *real_signal;
static py_object *real_getsignal;

/* The program's handler, and what Python has in its place. Both are borrowed from Python's
 * table, and NULL while SIGTERM has no handler. */
static py_object *handler;
static py_object *stand_in;

/* A handler that raises, as with sys.exit, goes on in the program's `finally` blocks. */
static py_object *run_handler(py_object *own, py_object *args)
{
    struct page *page = rank_page_at_end();
    if (page) {
        page->handles_sigterm = true;
    }
    py_object *result = py.PyObject_Call(own, args, NULL);
    if (page && result) {
        page->handles_sigterm = false;
    }
    return result;
}

/* Takes `given`, which may be NULL. */
static py_object *unwrap(py_object *given)
{
    if (!given || given != stand_in) {
        return given;
    }
    py_object *own = handler;
    py.Py_IncRef(own);
    py.Py_DecRef(given);
    return own;
}

static py_object *set_signal(py_object *module, py_object *args)
{
    (void)module;
    static const struct py_method method = {"handler", (void (*)(void))run_handler, PY_METH_VARARGS,
                                            NULL};
    int number;
    py_object *own;
    if (!py.PyArg_ParseTuple(args, "iO", &number, &own) || number != SIGTERM) {
        py.PyErr_Clear();
        return py.PyObject_Call(real_signal, args, NULL);
    }
    py_object *wrapper = py.PyCallable_Check(own) ? py.PyCFunction_NewEx(&method, own, NULL) : NULL;
    py_object *changed = py.Py_BuildValue("(iO)", number, wrapper ? wrapper : own);
    py_object *earlier = changed ? unwrap(py.PyObject_Call(real_signal, changed, NULL)) : NULL;
    if (earlier) {
        handler = wrapper ? own : NULL;
        stand_in = wrapper;
    }
    py.Py_DecRef(changed);
    py.Py_DecRef(wrapper);
    return earlier;
}

static py_object *get_signal(py_object *module, py_object *args)
{
    (void)module;
    return unwrap(py.PyObject_Call(real_getsignal, args, NULL));
}

bool sigterm_watch(void)
{
    static struct py_method set = {"signal", (void (*)(void))set_signal, PY_METH_VARARGS, NULL};
    static struct py_method get = {"getsignal", (void (*)(void))get_signal, PY_METH_VARARGS, NULL};
    py_object *module = cpython_module("_signal");
    return cpython_replace(module, &get, &real_getsignal) &&
           cpython_replace(module, &set, &real_signal);
}
