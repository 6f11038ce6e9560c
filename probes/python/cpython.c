#include "cpython.h"

#include <dlfcn.h>
#include <stddef.h>
#include <string.h>

struct cpython py;

bool cpython_find(void)
{
    static const struct {
        const char *name;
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
            dlerror(); /* Our failed lookup is not the host's to read. */
            return false;
        }
        memcpy((char *)&py + symbols[i].offset, &address, sizeof address);
    }
    return true;
}
