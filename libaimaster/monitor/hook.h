/* --on-event: a separate process runs the command for each event, in order. When our socket closes,
 * even through a SIGKILL of the coordinator, that process ends all that the command started. */
#pragma once

#include <stdint.h>

#define HOOK_LOG "on-event.log"

struct hook;

/* NULL, with errno, if no process can be started. */
struct hook *hook_start(const char *command, const char *run_dir);

/* Never blocks. */
void hook_send(struct hook *hook, const char *line);

/* The events so far for which the command failed, timed out, or was too far behind to run. */
uint64_t hook_failures(struct hook *hook);

/* Waits a few seconds at most for the last events. */
void hook_finish(struct hook *hook);
