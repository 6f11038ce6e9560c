/* A job's directory: report.json, logs/, incidents/, and the lock that its
 * processes hold. Each function that fails leaves a new string in *error. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* Each locks a byte of its own, since either may outlive the other. */
enum run_dir_user { USER_COORDINATOR, USER_AGENT, USERS };

struct run_dir {
    char *path;       /* absolute */
    int locks[USERS]; /* -1 if not held */
    json_t *previous; /* the report of an unfinished job that was here, or NULL */
};

/* Makes the directory if need be; NULL makes a new one. Refuses one that holds
 * a finished job, or a live coordinator or agent where we are to be that. */
bool run_dir_open(const char *path, bool coordinator, bool agent, struct run_dir *out,
                  char **error);
void run_dir_unlock(struct run_dir *dir, enum run_dir_user user);
void run_dir_close(struct run_dir *dir);

/* Replaces the file at once or not at all. Returns 0 or an errno. */
int run_dir_write(const struct run_dir *dir, const char *name, const char *text);

/* Frees the disk space that was set aside for the last report. */
void run_dir_release_reserve(const struct run_dir *dir);

bool run_dir_has_coordinator(const char *path);
json_t *run_dir_read_report(const char *path, char **error);
