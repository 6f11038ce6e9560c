/* Starts a job's one process, `aimaster run` or sbatch, at most once, whenever the service dies.
 *
 * The process itself locks DIR.lock and marks it as used before it does anything else, and
 * exits if either has been done. So a launch whose fate is unknown is simply made again. The kernel
 * tells whose the lock is, so no pid is stored, and none can be mistaken once it is reused. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

enum launch_state { LAUNCH_NOT_BEGUN, LAUNCH_ALIVE, LAUNCH_OVER };

/* When in doubt, as with no descriptor left, it is alive. */
enum launch_state launch_state(const char *dir);

/* Takes the command. A failure leaves the launch not begun. */
void launch_begin(const char *dir, json_t *command);

/* If the launch has not begun, it now never will. */
bool launch_cancel(const char *dir);

/* For a job whose directory has been deleted. */
void launch_forget(const char *dir);

bool launch_signal(const char *dir, int signal);

/* The last lines of its standard error that are not a pod's. A new string. */
char *launch_last_errors(const char *dir);

#define LAUNCH_CONSOLE "console.log"
