#include "cpython.h"

#include "worker/interpose.h"

#include <dlfcn.h>
#include <stddef.h>
#include <string.h>

SET_AT_LOAD struct cpython py;

/* The loader leaves a weak symbol NULL at no cost. A failed dlsym would initialise the heap and the
 * locale in every process, to format its error message. */
extern __attribute__((weak)) int PySys_AddAuditHook(py_audit_hook *hook, void *data);

bool cpython_is_host(void)
{
    return PySys_AddAuditHook != NULL;
}

bool cpython_find(void)
{
    static const struct {
        char name[32]; /* a pointer would need a relocation */
        size_t offset;
    } symbols[] = {
#define X(result, name, parameters) {#name, offsetof(struct cpython, name)},
        CPYTHON_FUNCTIONS(X)
#undef X
            {"_Py_NoneStruct", offsetof(struct cpython, none)},
        {"PyExc_Exception", offsetof(struct cpython, exception)},
    };
    for (size_t i = 0; i < sizeof symbols / sizeof *symbols; i++) {
        void *address = dlsym(RTLD_DEFAULT, symbols[i].name);
        if (!address) {
            dlerror(); /* Or the host's next dlerror would see our failure. */
            return false;
        }
        memcpy((char *)&py + symbols[i].offset, &address, sizeof address);
    }
    return true;
}

py_object *cpython_module(const char *name)
{
    return py.PyDict_GetItemString(py.PyImport_GetModuleDict(), name);
}

/* The function's docstring in the form that a built-in stores it: after the signature, which
 * `inspect` reads. */
static py_object *whole_doc(py_object *function, const char *name)
{
    py_object *signature = py.PyObject_GetAttrString(function, "__text_signature__");
    py_object *text = signature ? py.PyObject_GetAttrString(function, "__doc__") : NULL;
    py_object *doc = text ? py.PyUnicode_FromFormat("%s%S\n--\n\n%S", name, signature, text) : NULL;
    py.Py_DecRef(signature);
    py.Py_DecRef(text);
    return doc;
}

bool cpython_replace(py_object *module, struct py_method *method, py_object **real)
{
    if (!module || *real) {
        return true;
    }
    *real = py.PyObject_GetAttrString(module, method->name);
    py_object *name = *real ? py.PyObject_GetAttrString(module, "__name__") : NULL;
    py_object *doc = name ? whole_doc(*real, method->name) : NULL;
    method->doc = doc ? py.PyUnicode_AsUTF8(doc) : NULL; /* so `doc` is kept */
    py_object *function = doc ? py.PyCFunction_NewEx(method, module, name) : NULL;
    bool done = function && py.PyObject_SetAttrString(module, method->name, function) == 0;
    py.Py_DecRef(name);
    py.Py_DecRef(function);
    return done;
}
