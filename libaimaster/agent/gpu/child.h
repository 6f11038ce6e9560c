/* One run of libexec/aimaster/gpu, whose lines of JSON the agent reads without ever waiting. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* A zeroed struct stands for a program that has not been started. */
struct gpu_child {
    pid_t pid; /* 0 once it has been reaped */
    int output;
    struct evbuffer *unread; /* NULL unless `output` is open */
};

/* `arguments` starts with a slot for the program's path. Returns 0 or an errno. */
int gpu_child_start(struct gpu_child *child, char **arguments);

/* The next line of its output, or NULL if no whole line has arrived yet. */
json_t *gpu_child_read(struct gpu_child *child);

/* Kills it, and leaves it to the agent to reap. */
void gpu_child_end(struct gpu_child *child);

/* The program's path, as a new string. */
char *gpu_program(void);

/* The arguments for a check, as gpu_child_start takes them. */
struct gpu_check_line {
    char expected[16];
    char timeout_ms[24];
    char *arguments[6];
};

void gpu_check_line(struct gpu_check_line *line, int expected, uint64_t timeout_ms, bool json);
