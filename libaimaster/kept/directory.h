/* The folder `kept-state` of a run directory. Each node has a folder in it, with the command that
 * the state belongs to and the snapshots of its ranks. */
#pragma once

#include <stddef.h>
#include <sys/uio.h>

#define KEPT_DIRECTORY "kept-state"
#define KEPT_FILE_SUFFIX ".snapshot"

/* A new string. */
char *directory_of_node(const char *run_dir, int node_rank);

/* Makes it if need be, and waits until no other store uses it. Returns a descriptor to close when
 * done, or -1 with errno. */
int directory_lock(const char *directory);

struct kept_paths {
    char **items;
    size_t count;
};

struct kept_paths directory_snapshots(const char *directory);
void directory_free_paths(struct kept_paths *paths);

/* Writes both parts, at once or not at all, for the owner alone. Returns 0 or an errno. */
int directory_write(const char *path, const struct iovec parts[2]);
int directory_sync(const char *directory);

/* `command` ends with NULL. Its first word describes the job's topology. Returns 0 or an errno. */
int directory_write_command(const char *directory, char *const *command);

/* A new string that says how `command` differs from the one there, or NULL if it does not. */
char *directory_compare_command(const char *directory, char *const *command);

/* Removes every node's folder. A file that is not ours stays, with the folders above it. */
void directory_remove_all(const char *run_dir);
