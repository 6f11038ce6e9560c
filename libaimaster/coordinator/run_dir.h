/* A job's directory: report.json, logs/, incidents/, and the lock that its
 * coordinator holds. Each function that fails leaves a new string in *error. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

struct run_dir {
    char *path;       /* absolute */
    int lock;         /* -1 if not held */
    json_t *previous; /* the report of an unfinished job that was here, or NULL */
};

/* Makes the directory if need be; NULL makes a new one. A coordinator gives
 * `exclusive`, and is refused a live job's directory too; a finished job's is
 * refused to all. */
bool run_dir_open(const char *path, bool exclusive, struct run_dir *out, char **error);
void run_dir_close(struct run_dir *dir);

/* Replaces the file at once or not at all. Returns 0 or an errno. */
int run_dir_write(const struct run_dir *dir, const char *name, const char *text);

/* Frees the disk space that was set aside for the last report. */
void run_dir_release_reserve(const struct run_dir *dir);

bool run_dir_has_coordinator(const char *path);
json_t *run_dir_read_report(const char *path, char **error);
