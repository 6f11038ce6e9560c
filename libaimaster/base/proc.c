#include "base/proc.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/text.h"

static size_t read_text(const char *path, char *text, size_t capacity)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t got = fd < 0 ? 0 : read(fd, text, capacity - 1);
    size_t size = got > 0 ? (size_t)got : 0;
    if (fd >= 0) {
        close(fd);
    }
    text[size] = '\0';
    return size;
}

size_t proc_text(char *text, size_t capacity, const char *format, ...)
{
    char path[64] = "/proc/";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path + strlen(path), sizeof path - strlen(path), format, arguments);
    va_end(arguments);
    return read_text(path, text, capacity);
}

uint64_t proc_number_after(const char *text, const char *label)
{
    const char *at = strstr(text, label);
    return at ? strtoull(at + strlen(label), NULL, 10) : 0;
}

static bool parse_stat(char *text, pid_t pid, struct process *out)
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
        BLOCKED = 32,
        IGNORED,
        CAUGHT,
        FIELDS
    };
    const char *name = strchr(text, '(');
    char *at = strrchr(text, ')');
    if (!name || !at || strlen(at) < 4) {
        return false;
    }
    *at = '\0';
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
                            .ignored = fields[IGNORED],
                            .blocked = fields[BLOCKED]};
    TEXT_COPY(out->name, name + 1);
    return true;
}

bool proc_read(pid_t pid, struct process *out)
{
    char text[1024];
    return proc_text(text, sizeof text, "%d/stat", pid) && parse_stat(text, pid, out);
}

bool proc_read_thread(pid_t pid, pid_t thread, struct process *out)
{
    char text[1024];
    return proc_text(text, sizeof text, "%d/task/%d/stat", pid, thread) &&
           parse_stat(text, thread, out);
}

uint64_t proc_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    uint64_t per_second = (uint64_t)sysconf(_SC_CLK_TCK);
    return (uint64_t)now.tv_sec * per_second + (uint64_t)now.tv_nsec * per_second / 1000000000;
}

const struct process *proc_find(const struct processes *processes, pid_t pid)
{
    ARRAY_EACH (process, *processes) {
        if (process->pid == pid) {
            return process;
        }
    }
    return NULL;
}

bool proc_is_alive(const struct process *process)
{
    struct process now;
    return proc_read(process->pid, &now) && now.start == process->start && now.state != 'Z' &&
           now.state != 'X';
}

void proc_signal(const struct process *process, int signal)
{
    struct process now;
    if (proc_read(process->pid, &now) && now.start == process->start) {
        kill(process->pid, signal);
    }
}

bool proc_handles(const struct process *process, int signal)
{
    return proc_catches(process, signal) || proc_ignores(process, signal);
}

bool proc_catches(const struct process *process, int signal)
{
    return process->caught >> (signal - 1) & 1;
}

bool proc_blocks(const struct process *process, int signal)
{
    return process->blocked >> (signal - 1) & 1;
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

static bool same_entry(pid_t one, pid_t other, const char *name)
{
    struct stat a;
    struct stat b;
    return stat_entry(one, name, &a) && stat_entry(other, name, &b) && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

bool proc_same_program(pid_t one, pid_t other)
{
    return same_entry(one, other, "exe");
}

bool proc_same_output(pid_t one, pid_t other)
{
    return same_entry(one, other, "fd/1") && same_entry(one, other, "fd/2");
}

static bool program_matches(pid_t pid, const char *pattern)
{
    char link[64];
    char path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/%d/exe", pid);
    return readlink(link, path, sizeof path - 1) > 0 && fnmatch(pattern, path, FNM_EXTMATCH) == 0;
}

bool proc_is_shell(pid_t pid)
{
    return program_matches(pid, "*/@(sh|bash|dash|zsh|ksh|ksh93|mksh|ash|csh|tcsh|fish|busybox)");
}

bool proc_is_our_helper(pid_t pid)
{
    return program_matches(pid, "*/libexec/aimaster/*");
}

bool proc_is_filter(pid_t pid)
{
    struct stat input;
    struct stat ours = {0};
    fstat(STDIN_FILENO, &ours);
    return stat_entry(pid, "fd/0", &input) && S_ISFIFO(input.st_mode) &&
           (input.st_ino != ours.st_ino || input.st_dev != ours.st_dev);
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

static int by_pid(const void *pid, const void *entry)
{
    return *(const pid_t *)pid - ((const struct older_process *)entry)->pid;
}

/* /proc lists processes in the order of their pids. */
static const struct older_process *find_older(const struct older_processes *older, pid_t pid,
                                              ino_t inode)
{
    const struct older_process *entry =
        older->items ? bsearch(&pid, older->items, older->count, sizeof *entry, by_pid) : NULL;
    return entry && entry->inode == inode ? entry : NULL;
}

/* Not every kernel has /proc/PID/task/TID/children, and it may miss some. */
struct processes proc_scan_since(uint64_t start, struct older_processes *older)
{
    struct processes scan = {0};
    DIR *directory = opendir("/proc");
    if (!directory) {
        return scan;
    }
    struct older_processes known = *older;
    *older = (struct older_processes){0};
    for (const struct dirent *entry; (entry = readdir(directory));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        const struct older_process *old = find_older(&known, pid, entry->d_ino);
        struct process process = {.start = old ? old->start : start};
        if (pid <= 0 || (process.start >= start && !proc_read(pid, &process))) {
            continue;
        }
        if (process.start < start) {
            ARRAY_PUSH(*older, ((struct older_process){pid, entry->d_ino, process.start}));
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
    struct older_processes none = {0};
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
    if (proc_text(text, sizeof text, "%d/io", pid)) {
        sum->bytes += proc_number_after(text, "rchar:") + proc_number_after(text, "wchar:");
        sum->device_bytes += proc_number_after(text, "read_bytes:");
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
            return proc_number_after(text, "\noom_kill ");
        }
    }
    return 0;
}
