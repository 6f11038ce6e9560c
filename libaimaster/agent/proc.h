/* Processes, as /proc shows them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/alloc.h"

struct process {
    pid_t pid;
    pid_t parent;
    char state;
    uint64_t start;  /* with the pid, names it for good */
    uint64_t cpu_ms; /* with that of the children it has reaped */
    uint64_t resident_bytes;
    uint64_t caught; /* bit N-1 stands for signal N */
    uint64_t ignored;
};

struct processes {
    struct process *items;
    size_t count;
};

bool proc_read(pid_t pid, struct process *out);

/* Whether that very process is still running. */
bool proc_is_alive(const struct process *process);

/* Whether it catches or ignores the signal. */
bool proc_handles(const struct process *process, int signal);
bool proc_ignores(const struct process *process, int signal);

bool proc_same_program(pid_t one, pid_t other);
bool proc_is_shell(pid_t pid);
bool proc_reads_pipe(pid_t pid);
bool proc_descends_from(pid_t pid, pid_t ancestor);

/* All of this machine's. free() the items. */
struct processes proc_scan(void);

/* The processes that a scan has passed over. All zeros is none; free() the items. */
struct elders {
    struct elder {
        pid_t pid;
        ino_t inode; /* of its directory: a process that reuses the pid has another */
        uint64_t start;
    } * items;
    size_t count;
};

/* Those that started at `start` or later, which is enough for the tree of a process that did.
 * The rest are read only once, since a large machine has thousands. */
struct processes proc_scan_since(uint64_t start, struct elders *elders);

/* The descendants of `root` in a scan, parents before children. free() the items. */
struct processes proc_tree(const struct processes *scan, pid_t root);

void proc_signal_descendants(pid_t root, int signal);

struct traffic {
    uint64_t bytes;        /* through read and write calls */
    uint64_t device_bytes; /* fetched from storage, which includes mapped files */
};

/* Adds what the process, and the children it has reaped, have moved. */
void proc_add_traffic(pid_t pid, struct traffic *sum);

/* How many processes the kernel has killed in our cgroup for lack of memory. */
uint64_t proc_oom_kills(void);
