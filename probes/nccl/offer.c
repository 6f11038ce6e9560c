/* Unless NCCL_PROFILER_PLUGIN is set, NCCL opens "libnccl-profiler.so". That is our plugin's
 * SONAME, so once we have loaded the plugin, NCCL's dlopen finds it. We change no variable, so one
 * that the user sets, at any time and in any way, still wins. */
#include "offer.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The plugins that ours could displace. With no profiler plugin, NCCL uses the network plugin's
 * profiler, if it has one. An environment plugin can select either of those. */
static const char *const plugin_files[] = {"libnccl-profiler.so", "libnccl-net.so",
                                           "libnccl-env.so"};
static const char *const variables[] = {"NCCL_PROFILER_PLUGIN", "NCCL_NET_PLUGIN",
                                        "NCCL_ENV_PLUGIN"};

enum { PLUGIN_KINDS = sizeof plugin_files / sizeof *plugin_files };

static bool path_beside(char path[PATH_MAX], const void *address, const char *folder,
                        const char *name)
{
    Dl_info library;
    char real[PATH_MAX];
    if (!dladdr(address, &library) || !realpath(library.dli_fname, real)) {
        return false;
    }
    *strrchr(real, '/') = '\0';
    return snprintf(path, PATH_MAX, "%s/%s%s", real, folder, name) < PATH_MAX;
}

/* RTLD_NOLOAD searches, runs nothing, and leaves an error only if there is no such file. */
static bool can_be_found(const char *name, const void *nccl)
{
    void *loaded = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
    if (loaded) {
        dlclose(loaded);
    }
    char path[PATH_MAX];
    return !dlerror() || (path_beside(path, nccl, "", name) && access(path, F_OK) == 0);
}

static bool file_names_a_plugin(const char *path)
{
    FILE *file = path ? fopen(path, "re") : NULL;
    bool found = false;
    for (char line[256]; file && fgets(line, sizeof line, file);) {
        for (size_t i = 0; i < PLUGIN_KINDS; i++) {
            found |= strncmp(line, variables[i], strlen(variables[i])) == 0;
        }
    }
    if (file) {
        fclose(file);
    }
    return found;
}

static bool may_have_another(const void *nccl)
{
    for (size_t i = 0; i < PLUGIN_KINDS; i++) {
        const char *name = getenv(variables[i]);
        bool is_default = !name || !*name;
        if (is_default ? can_be_found(plugin_files[i], nccl) : strcasecmp(name, "none") != 0) {
            return true;
        }
    }
    const char *home = getenv("HOME");
    char own[PATH_MAX];
    snprintf(own, sizeof own, "%s/.nccl.conf", home ? home : "");
    return file_names_a_plugin(getenv("NCCL_CONF_FILE")) || file_names_a_plugin(own) ||
           file_names_a_plugin("/etc/nccl.conf");
}

void nccl_offer_plugin(const void *nccl)
{
    static atomic_flag offered = ATOMIC_FLAG_INIT;
    if (atomic_flag_test_and_set(&offered)) {
        return;
    }
    int saved_errno = errno;
    char path[PATH_MAX];
    if (!may_have_another(nccl) && path_beside(path, plugin_files, "aimaster/", plugin_files[0])) {
        dlopen(path, RTLD_NOW | RTLD_LOCAL);
    }
    dlerror();
    errno = saved_errno;
}
