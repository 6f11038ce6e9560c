/* Turns the calls that a training loop makes at every step into built-in
 * functions of Python, which cost a fraction of a call through ctypes.
 *
 * This is not an extension module: it assumes no object's layout, so one build
 * serves every CPython. Nor does it link the library, since which copy to call
 * is for _library.py to choose. */
#include "../../probes/python/cpython.h"

#include <stddef.h>
#include <stdint.h>

/* From CPython's stable ABI. The loader finds them in the interpreter. */
extern py_object _Py_NoneStruct;
extern py_object *PyExc_ValueError;
py_object *PyBool_FromLong(long value);
py_object *PyCFunction_NewEx(const struct py_method *method, py_object *self, py_object *module);
py_object *PyErr_Format(py_object *type, const char *format, ...);
py_object *PyErr_Occurred(void);
long long PyLong_AsLongLong(py_object *number);
py_object *Py_BuildValue(const char *format, ...);
void Py_IncRef(py_object *object);

static struct {
    void (*step)(uint64_t step);
    void (*heartbeat)(void);
    int (*should_stop)(void);
} library;

static py_object *none(void)
{
    Py_IncRef(&_Py_NoneStruct);
    return &_Py_NoneStruct;
}

static py_object *call_step(py_object *self, py_object *number)
{
    (void)self;
    long long step = PyLong_AsLongLong(number);
    if (step < 0) {
        return PyErr_Occurred()
                   ? NULL
                   : PyErr_Format(PyExc_ValueError, "a step must be 0 or more, not %lld", step);
    }
    library.step((uint64_t)step);
    return none();
}

static py_object *call_heartbeat(py_object *self, py_object *unused)
{
    (void)self;
    (void)unused;
    library.heartbeat();
    return none();
}

static py_object *call_should_stop(py_object *self, py_object *unused)
{
    (void)self;
    (void)unused;
    return PyBool_FromLong(library.should_stop());
}

static const struct py_method methods[] = {
    {"step", (void (*)(void))call_step, PY_METH_O,
     "step(step, /)\n--\n\nRecords that a step has finished, and turns automatic counting off."},
    {"heartbeat", (void (*)(void))call_heartbeat, PY_METH_NOARGS,
     "heartbeat()\n--\n\nRecords progress that is not a step."},
    {"should_stop", (void (*)(void))call_should_stop, PY_METH_NOARGS,
     "should_stop()\n--\n\nWhether this process has been asked to save a checkpoint and exit."},
};

/* Returns the tuple (step, heartbeat, should_stop), as functions of the module
 * with that name. The caller holds the interpreter's lock. */
py_object *make_builtins(py_object *module_name, void (*step)(uint64_t), void (*heartbeat)(void),
                         int (*should_stop)(void));

py_object *make_builtins(py_object *module_name, void (*step)(uint64_t), void (*heartbeat)(void),
                         int (*should_stop)(void))
{
    library.step = step;
    library.heartbeat = heartbeat;
    library.should_stop = should_stop;
    return Py_BuildValue("NNN", PyCFunction_NewEx(&methods[0], NULL, module_name),
                         PyCFunction_NewEx(&methods[1], NULL, module_name),
                         PyCFunction_NewEx(&methods[2], NULL, module_name));
}
