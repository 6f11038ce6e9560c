#include "helpers/stacks/proc.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/launchers.h"

enum { MAX_FILE = 16 * 1024 * 1024, MAX_THREADS = 4096 };

char *proc_read(size_t *size, const char *format, ...)
{
    char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path, sizeof path, format, arguments);
    va_end(arguments);

    static char buffer[MAX_FILE];
    FILE *file = fopen(path, "re");
    if (!file) {
        return NULL;
    }
    size_t length = fread(buffer, 1, sizeof buffer, file);
    int error = ferror(file) ? errno : 0;
    fclose(file);
    if (error) {
        errno = error;
        return NULL;
    }
    if (size) {
        *size = length;
    }
    return memcpy(alloc(length + 1), buffer, length);
}

static enum task_state state_of(char letter)
{
    switch (letter) {
    case 'R':
        return TASK_RUNNING;
    case 'D':
        return TASK_UNINTERRUPTIBLE;
    case 'T':
    case 't':
        return TASK_STOPPED;
    case 'Z':
    case 'X':
        return TASK_GONE;
    default:
        return TASK_SLEEPING;
    }
}

static void add_thread(struct evidence_process *process, int32_t id)
{
    char *stat = proc_read(NULL, "/proc/%d/task/%d/stat", process->pid, id);
    /* "ID (NAME) STATE PARENT", where the name may hold anything. */
    char *name = stat ? strchr(stat, '(') : NULL;
    char *end = name ? strrchr(name, ')') : NULL;
    if (end && strlen(end) > 4) {
        *end = '\0';
        struct evidence_thread thread = {
            .id = id, .name = alloc_copy(name + 1), .state = state_of(end[2])};
        thread.wchan = proc_read(NULL, "/proc/%d/task/%d/wchan", process->pid, id);
        if (thread.wchan && strcmp(thread.wchan, "0") == 0) {
            thread.wchan[0] = '\0';
        }
        process->parent = (int32_t)strtol(end + 4, NULL, 10);
        ARRAY_PUSH(process->threads, thread);
    }
    free(stat);
}

void proc_describe(struct evidence_process *process)
{
    process->state = TASK_GONE;
    add_thread(process, process->pid);
    char *path = alloc_printf("/proc/%d/task", process->pid);
    DIR *tasks = process->threads.count ? opendir(path) : NULL;
    free(path);
    if (!tasks) {
        return;
    }
    for (struct dirent *entry; (entry = readdir(tasks)) && process->threads.count < MAX_THREADS;) {
        int32_t id = (int32_t)strtol(entry->d_name, NULL, 10);
        if (id > 0 && id != process->pid) {
            add_thread(process, id);
        }
    }
    closedir(tasks);
    process->name = alloc_copy(process->threads.items[0].name);

    /* The main thread may have ended while others live on. */
    ARRAY_EACH (thread, process->threads) {
        if (process->state == TASK_GONE) {
            process->state = thread->state;
        }
    }
}

char *proc_variable(int32_t pid, const char *name)
{
    size_t size = 0;
    size_t length = strlen(name);
    char *all = proc_read(&size, "/proc/%d/environ", pid);
    char *value = NULL;
    for (size_t at = 0; all && !value && at < size; at += strlen(all + at) + 1) {
        if (strncmp(all + at, name, length) == 0 && all[at + length] == '=') {
            value = alloc_copy(all + at + length + 1);
        }
    }
    free(all);
    return value;
}

static bool has_value(int32_t pid, const char *name, const char *value)
{
    char *own = proc_variable(pid, name);
    bool same = own && strcmp(own, value) == 0;
    free(own);
    return same;
}

static int32_t parent_of(int32_t pid)
{
    struct evidence_process process = {.pid = pid};
    add_thread(&process, pid);
    int32_t parent = process.parent;
    evidence_process_free(&process);
    return parent;
}

/* The process that the agent started, which has the instance's own variables. 0 if none did. */
static int32_t instance_root(int32_t pid)
{
    char *instance = proc_variable(pid, "AIMASTER_INSTANCE");
    int32_t root = 0;
    for (; instance && has_value(pid, "AIMASTER_INSTANCE", instance); pid = parent_of(pid)) {
        root = pid;
    }
    free(instance);
    return root;
}

/* As the agent does for a rank that attaches: what the instance inherited does not count. */
char *proc_launcher_rank(int32_t pid)
{
    int32_t root = instance_root(pid);
    char *rank = NULL;
    for (size_t i = 0; !rank && i < COUNT_OF(launchers); i++) {
        char *mark = proc_variable(pid, launchers[i].mark);
        if (mark && !has_value(root, launchers[i].mark, mark)) {
            rank = proc_variable(pid, launchers[i].rank);
        }
        free(mark);
    }
    return rank ? rank : proc_variable(pid, "RANK");
}
