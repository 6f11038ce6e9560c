#include "interpose.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <link.h>
#include <stdbool.h>
#include <stdio.h>

struct nth_library {
    size_t skip;
    char path[PATH_MAX];
};

static int copy_nth_path(struct dl_phdr_info *library, size_t size, void *argument)
{
    (void)size;
    struct nth_library *wanted = argument;
    if (wanted->skip-- > 0) {
        return 0;
    }
    snprintf(wanted->path, sizeof wanted->path, "%s", library->dlpi_name);
    return 1;
}

bool interpose_is_ours(const void *address)
{
    static const char marker;
    Dl_info ours;
    Dl_info theirs;
    return dladdr(&marker, &ours) && dladdr(address, &theirs) && ours.dli_fbase == theirs.dli_fbase;
}

/* One library at a time, because dlopen inside dl_iterate_phdr takes the
 * loader's two locks in the wrong order. */
static void *find_in_local_libraries(const char *name)
{
    struct nth_library library;
    for (size_t index = 1; library.skip = index, dl_iterate_phdr(copy_nth_path, &library);
         index++) {
        void *handle = dlopen(library.path, RTLD_LAZY | RTLD_NOLOAD);
        if (!handle) {
            continue;
        }
        void *function = dlsym(handle, name);
        if (function && !interpose_is_ours(function)) {
            return function; /* The handle stays open, so that the address stays good. */
        }
        dlclose(handle);
    }
    return NULL;
}

void *interpose_find(const char *name)
{
    int saved_errno = errno;
    void *function = dlsym(RTLD_NEXT, name);
    if (!function) {
        function = find_in_local_libraries(name);
        dlerror(); /* Our failed lookups are not the host's to read. */
    }
    errno = saved_errno;
    return function;
}
