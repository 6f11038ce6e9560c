/* The kernel's counters: bytes read and written, and kills for lack of memory. */
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/proc.h"
#include "base/proc/file.h"

void proc_add_traffic(pid_t pid, struct traffic *sum)
{
    char text[512];
    if (proc_text(text, sizeof text, "%d/io", pid)) {
        sum->bytes += proc_number_after(text, "rchar:") + proc_number_after(text, "wchar:");
        sum->device_bytes += proc_number_after(text, "read_bytes:");
    }
}

uint64_t proc_written(pid_t pid)
{
    char text[512];
    return proc_text(text, sizeof text, "%d/io", pid) ? proc_number_after(text, "wchar:") : 0;
}

uint64_t proc_thread_written(pid_t pid, pid_t thread)
{
    char text[512];
    return proc_text(text, sizeof text, "%d/task/%d/io", pid, thread)
               ? proc_number_after(text, "wchar:")
               : 0;
}

uint64_t proc_oom_kills(void)
{
    /* A container may have its own cgroup mounted at the root, whatever path /proc gives for it. */
    static const struct {
        const char *label, *mount, *file;
        bool at_root;
    } places[] = {
        {":memory:", "/sys/fs/cgroup/memory", "memory.oom_control", false},
        {":memory:", "/sys/fs/cgroup/memory", "memory.oom_control", true},
        {"0::", "/sys/fs/cgroup", "memory.events", false},
        {"0::", "/sys/fs/cgroup", "memory.events", true},
    };
    char groups[4096];
    if (!proc_text(groups, sizeof groups, "self/cgroup")) {
        return 0;
    }
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        const char *group = strstr(groups, places[i].label);
        if (!group) {
            continue;
        }
        group += strlen(places[i].label);
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s%.*s/%s", places[i].mount,
                 places[i].at_root ? 0 : (int)strcspn(group, "\n"), group, places[i].file);
        char text[512];
        if (proc_text_at(text, sizeof text, path)) {
            return proc_number_after(text, "\noom_kill ");
        }
    }
    return 0;
}
