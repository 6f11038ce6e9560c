#include "base/self.h"

#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/proc/file.h"

static char *title;
static size_t title_size;

char **self_adopt_arguments(int argc, char **argv)
{
    static char **copy;
    copy = alloc(((size_t)argc + 1) * sizeof *copy);
    for (int i = 0; i < argc; i++) {
        copy[i] = alloc_copy(argv[i]);
        title_size += strlen(argv[i]) + 1;
    }
    title = argv[0];
    return copy;
}

void self_retitle(const char *name, const char *detail)
{
    prctl(PR_SET_NAME, name);
    if (title) {
        memset(title, 0, title_size);
        snprintf(title, title_size, "%s %s", name, detail);
    }
}

const char *self_node(void)
{
    static struct utsname names;
    uname(&names);
    return names.nodename;
}

/* Unlike realpath, readlink still works after an upgrade has replaced the program. */
char *self_program(void)
{
    char path[PATH_MAX] = "";
    return readlink(proc_path("self/exe").text, path, sizeof path - 1) > 0 ? alloc_copy(path)
                                                                           : NULL;
}

char *self_file(const char *relative)
{
    char *program = self_program();
    char *path = alloc_printf("%s/%s", program ? dirname(dirname(program)) : "..", relative);
    free(program);
    return path;
}

char *self_library(void)
{
    return self_file("lib/libaimaster.so");
}
