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
    char name[16];
    uint64_t start;  /* with the pid, names it for good */
    uint64_t cpu_ms; /* with that of the children it has reaped */
    uint64_t resident_bytes;
    uint64_t caught; /* bit N-1 stands for signal N */
    uint64_t ignored;
    uint64_t blocked; /* by its main thread */
};

struct processes {
    struct process *items;
    size_t count;
};

/* Reads the start of a file below /proc, and ends it with a NUL. Returns its size, or 0. */
size_t proc_text(char *text, size_t capacity, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
uint64_t proc_number_after(const char *text, const char *label);

bool proc_read(pid_t pid, struct process *out);
bool proc_read_thread(pid_t pid, pid_t thread, struct process *out);

/* The present, as `start` would give it. */
uint64_t proc_now(void);

/* NULL if it is not among them. */
const struct process *proc_find(const struct processes *processes, pid_t pid);

/* Whether that very process is still running. */
bool proc_is_alive(const struct process *process);

/* Signals that very process, and no other that has its pid by now. */
void proc_signal(const struct process *process, int signal);

bool proc_catches(const struct process *process, int signal);
bool proc_ignores(const struct process *process, int signal);
bool proc_handles(const struct process *process, int signal); /* either */
bool proc_blocks(const struct process *process, int signal);

bool proc_same_program(pid_t one, pid_t other);
bool proc_same_output(pid_t one, pid_t other); /* standard output and error */
bool proc_is_shell(pid_t pid);
bool proc_is_our_helper(pid_t pid); /* a program of libexec/aimaster */
bool proc_is_filter(pid_t pid);     /* it reads from a pipe, and not from our own standard input */
bool proc_descends_from(pid_t pid, pid_t ancestor);

/* All of this machine's. free() the items. */
struct processes proc_scan(void);

/* The processes that a scan has passed over. All zeros is none; free() the items. */
struct older_processes {
    struct older_process {
        pid_t pid;
        ino_t inode; /* of its directory: a process that reuses the pid has another */
        uint64_t start;
    } * items;
    size_t count;
};

/* Those that started at `start` or later, which is enough for the tree of a process that did.
 * The rest are read only once, since a large machine has thousands. */
struct processes proc_scan_since(uint64_t start, struct older_processes *older);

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

/* With each thread's id as its `pid`. free() the items. */
struct processes proc_threads(pid_t pid);

/* Bytes through write calls. A process's include those of the children it has reaped. */
uint64_t proc_written(pid_t pid);
uint64_t proc_thread_written(pid_t pid, pid_t thread);

bool proc_waits_for_child(pid_t pid, pid_t thread);

/* In a read, or on any lock with no timeout, as a pool's idle worker is. */
bool proc_waits_for_input(pid_t pid, pid_t thread);

/* For a signal, or for a lock that no other process shares. */
bool proc_waits_without_timeout(pid_t pid, pid_t thread);

struct arguments {
    char **items;
    size_t count;
    char *text;
};

struct arguments proc_arguments(pid_t pid);
void arguments_free(struct arguments *arguments);

/* Of the file that it has open as `fd`: the flags of open(2), and its text as a new string, or
 * NULL unless it is a small regular file. */
int proc_file_flags(pid_t pid, int fd);
char *proc_file_text(pid_t pid, int fd);
