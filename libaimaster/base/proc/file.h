/* Raw access to the files below /proc. Each `format` gives a path relative to it, as "%d/maps".
 * base/proc.h has what is parsed from them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/types.h>

#define PROC_FORMAT(index) __attribute__((format(printf, index, (index) + 1)))

struct proc_path {
    char text[64];
};

/* The absolute path, for a system call that has no wrapper here. */
struct proc_path proc_path(const char *format, ...) PROC_FORMAT(1);

/* Reads the start of a file with one call, and ends it with a NUL. Returns its size, or 0. */
size_t proc_text(char *text, size_t capacity, const char *format, ...) PROC_FORMAT(3);

/* The whole file as a new string, or NULL with errno. `size` may be NULL. */
char *proc_contents(size_t *size, const char *format, ...) PROC_FORMAT(2);

/* stat(2), which follows links such as "self/exe". */
bool proc_stat(struct stat *out, const char *format, ...) PROC_FORMAT(2);

struct proc_numbers {
    int *items;
    size_t count;
};

/* The entries of a directory that are numbers: pids, thread ids or descriptors. Empty if it cannot
 * be read. free() the items. */
struct proc_numbers proc_list(const char *format, ...) PROC_FORMAT(1);

/* The decimal number that follows `label` in `text`, or 0. */
uint64_t proc_number_after(const char *text, const char *label);

/* As proc_text, for a file that is not below /proc, such as a cgroup's. */
size_t proc_text_at(char *text, size_t capacity, const char *path);
