/* Starts a job's one process, `aimaster run` or sbatch, at most once, even if the service is
 * killed.
 *
 * The new process locks DIR.lock and marks it as used before it does anything else, and exits if
 * either has already been done. So a launch that may or may not have happened is simply repeated.
 * The kernel reports who holds the lock, so no pid is stored, and a reused pid cannot mislead
 * us. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

enum launch_state { LAUNCH_NOT_BEGUN, LAUNCH_ALIVE, LAUNCH_OVER };

/* If the state cannot be read, as when no descriptor is left, this returns LAUNCH_ALIVE. */
enum launch_state launch_state(const char *dir);

/* Takes the command. A failure leaves the launch not begun. */
void launch_begin(const char *dir, json_t *command);

/* Makes sure that a launch which has not begun never will. Returns false if it has begun. */
bool launch_cancel(const char *dir);

/* For a job whose directory has been deleted. */
void launch_forget(const char *dir);

bool launch_signal(const char *dir, int signal);

/* The last lines of its standard error that are not a pod's. A new string. */
char *launch_last_errors(const char *dir);

#define LAUNCH_CONSOLE "console.log"
