#include "agent/proc.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool read_text(const char *path, char *text, size_t capacity)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        return false;
    }
    ssize_t size = read(fd, text, capacity - 1);
    close(fd);
    text[size > 0 ? size : 0] = '\0';
    return size > 0;
}

static bool read_entry(pid_t pid, const char *name, char *text, size_t capacity)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    return read_text(path, text, capacity);
}

static uint64_t number_after(const char *text, const char *label)
{
    const char *at = strstr(text, label);
    return at ? strtoull(at + strlen(label), NULL, 10) : 0;
}

bool proc_read(pid_t pid, struct process *out)
{
    /* The fields of proc_pid_stat(5). The name before them may hold anything. */
    enum {
        PPID = 4,
        UTIME = 14,
        STIME,
        CUTIME,
        CSTIME,
        START = 22,
        RSS = 24,
        IGNORED = 33,
        CAUGHT,
        FIELDS
    };
    char text[1024];
    char *at = read_entry(pid, "stat", text, sizeof text) ? strrchr(text, ')') : NULL;
    if (!at || strlen(at) < 4) {
        return false;
    }
    char state = at[2];
    at += 3;
    uint64_t fields[FIELDS] = {0};
    for (int field = PPID; field < FIELDS; field++) {
        fields[field] = strtoull(at, &at, 10);
    }
    uint64_t ticks = fields[UTIME] + fields[STIME] + fields[CUTIME] + fields[CSTIME];
    *out = (struct process){.pid = pid,
                            .parent = (pid_t)fields[PPID],
                            .state = state,
                            .start = fields[START],
                            .cpu_ms = ticks * 1000 / (uint64_t)sysconf(_SC_CLK_TCK),
                            .resident_bytes = fields[RSS] * (uint64_t)sysconf(_SC_PAGESIZE),
                            .caught = fields[CAUGHT],
                            .ignored = fields[IGNORED]};
    return true;
}

bool proc_is_alive(const struct process *process)
{
    struct process now;
    return proc_read(process->pid, &now) && now.start == process->start && now.state != 'Z' &&
           now.state != 'X';
}

bool proc_handles(const struct process *process, int signal)
{
    return (process->caught | process->ignored) >> (signal - 1) & 1;
}

bool proc_ignores(const struct process *process, int signal)
{
    return process->ignored >> (signal - 1) & 1;
}

static bool stat_entry(pid_t pid, const char *name, struct stat *out)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    return stat(path, out) == 0;
}

bool proc_same_program(pid_t one, pid_t other)
{
    struct stat a;
    struct stat b;
    return stat_entry(one, "exe", &a) && stat_entry(other, "exe", &b) && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

bool proc_is_shell(pid_t pid)
{
    static const char *const shells[] = {"sh",   "bash", "dash", "zsh",  "ksh",  "ksh93",
                                         "mksh", "ash",  "csh",  "tcsh", "fish", "busybox"};
    char link[64];
    char path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/%d/exe", pid);
    const char *name = readlink(link, path, sizeof path - 1) > 0 ? basename(path) : "";
    for (size_t i = 0; i < COUNT_OF(shells); i++) {
        if (strcmp(name, shells[i]) == 0) {
            return true;
        }
    }
    return false;
}

bool proc_reads_pipe(pid_t pid)
{
    struct stat input;
    return stat_entry(pid, "fd/0", &input) && S_ISFIFO(input.st_mode);
}

bool proc_descends_from(pid_t pid, pid_t ancestor)
{
    struct process process = {.parent = pid};
    while (process.parent > 1 && proc_read(process.parent, &process)) {
        if (process.parent == ancestor) {
            return true;
        }
    }
    return false;
}

static int by_parent(const void *one, const void *other)
{
    const struct process *a = one;
    const struct process *b = other;
    return a->parent != b->parent ? a->parent - b->parent : a->pid - b->pid;
}

static int by_pid(const void *pid, const void *elder)
{
    return *(const pid_t *)pid - ((const struct elder *)elder)->pid;
}

/* /proc lists processes in the order of their pids. */
static const struct elder *find_elder(const struct elders *elders, pid_t pid, ino_t inode)
{
    const struct elder *elder =
        elders->items ? bsearch(&pid, elders->items, elders->count, sizeof *elder, by_pid) : NULL;
    return elder && elder->inode == inode ? elder : NULL;
}

/* Not every kernel has /proc/PID/task/TID/children, and it may miss some. */
struct processes proc_scan_since(uint64_t start, struct elders *elders)
{
    struct processes scan = {0};
    DIR *directory = opendir("/proc");
    if (!directory) {
        return scan;
    }
    struct elders known = *elders;
    *elders = (struct elders){0};
    for (const struct dirent *entry; (entry = readdir(directory));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        const struct elder *elder = find_elder(&known, pid, entry->d_ino);
        struct process process = {.start = elder ? elder->start : start};
        if (pid <= 0 || (process.start >= start && !proc_read(pid, &process))) {
            continue;
        }
        if (process.start < start) {
            ARRAY_PUSH(*elders, ((struct elder){pid, entry->d_ino, process.start}));
        } else {
            ARRAY_PUSH(scan, process);
        }
    }
    closedir(directory);
    free(known.items);
    if (scan.items) {
        qsort(scan.items, scan.count, sizeof *scan.items, by_parent);
    }
    return scan;
}

struct processes proc_scan(void)
{
    struct elders none = {0};
    return proc_scan_since(0, &none);
}

static void add_children(const struct processes *scan, pid_t parent, struct processes *tree)
{
    size_t low = 0;
    for (size_t high = scan->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (scan->items[middle].parent < parent) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    for (; low < scan->count && scan->items[low].parent == parent; low++) {
        ARRAY_PUSH(*tree, scan->items[low]);
    }
}

struct processes proc_tree(const struct processes *scan, pid_t root)
{
    struct processes tree = {0};
    if (root > 0) {
        add_children(scan, root, &tree);
    }
    /* A scan is not atomic, so reused pids could make a cycle. */
    for (size_t i = 0; i < tree.count && tree.count <= scan->count; i++) {
        add_children(scan, tree.items[i].pid, &tree);
    }
    return tree;
}

void proc_signal_descendants(pid_t root, int signal)
{
    struct processes scan = proc_scan();
    struct processes tree = proc_tree(&scan, root);
    ARRAY_EACH (process, tree) {
        kill(process->pid, signal);
    }
    free(tree.items);
    free(scan.items);
}

void proc_add_traffic(pid_t pid, struct traffic *sum)
{
    char text[512];
    if (read_entry(pid, "io", text, sizeof text)) {
        sum->bytes += number_after(text, "rchar:") + number_after(text, "wchar:");
        sum->device_bytes += number_after(text, "read_bytes:");
    }
}

uint64_t proc_oom_kills(void)
{
    /* A container may see its own cgroup at the root, whatever path it is told. */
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
    if (!read_text("/proc/self/cgroup", groups, sizeof groups)) {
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
        if (read_text(path, text, sizeof text)) {
            return number_after(text, "\noom_kill ");
        }
    }
    return 0;
}
