/* Whether the job in a run directory still has processes. Its locks say so, but some shared file
 * systems show a lock only on the host that took it, so the coordinator also touches job.lock. */
#pragma once

#include "rundir/run_dir.h"

/* `report` is the directory's. On another host than its coordinator's, this may take seconds. */
bool run_dir_coordinator_lives(const char *path, const json_t *report);

/* For a directory whose coordinator is not running. Returns its report, with the status Lost if the
 * job has not ended and has no agent here either. The file is not changed. */
json_t *run_dir_read_last_report(const char *path, char **error);
